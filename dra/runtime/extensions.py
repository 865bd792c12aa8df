"""Loading other people's classes by `module:Class` or by entry-point name."""

import importlib
import inspect
import sys
from collections.abc import Mapping
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from dra.api.errors import InputError, describe_invalid, exception_text
from dra.api.extension import Extension
from dra.runtime.overrides import check_overrides

E = TypeVar("E", bound=Extension)

_FORM = (
    "Give module:Class, such as mine:Mine for a file mine.py in the working directory or on "
    "PYTHONPATH."
)


def load_extension(reference: str, base: type[E], group: str) -> E:
    """An instance of the class that `reference` names. `group` is its entry-point group."""
    what = f"the {base.__name__} {reference}"
    found = _import(_resolve(reference, group, what), base, what)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise InputError(f"Cannot load {what}: it is not a subclass of {base.__name__}.")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(getattr(found, "__abstractmethods__", ())))
        raise InputError(f"Cannot load {what}: it must define {missing}.")
    try:
        extension = found()
    except Exception as error:
        raise InputError(
            f"Cannot create {what}: {describe_exception(error)}. "
            "Its constructor must work without arguments."
        ) from error
    check_overrides(extension, base)
    return extension


def apply_settings(extension: Extension, values: Mapping[str, Any] | None, where: str) -> None:
    """Check `values` against the extension's `Settings`. `where` names their file and field."""
    name = type(extension).__name__
    if extension.Settings is None:
        if values:
            raise InputError(f"{where}: {name} takes no settings. Remove them.")
    elif values is not None or extension.settings is None:
        try:
            extension.settings = extension.Settings.model_validate(values or {})
        except ValidationError as error:
            raise InputError(
                f"{where}: {describe_invalid(error)}. Correct the settings of {name}."
            ) from error


def describe_exception(error: BaseException) -> str:
    """The type and the text of whatever an extension raised. Never raises."""
    name, text = type(error).__name__, exception_text(error)
    if isinstance(error, ValidationError):
        return text
    return f"{name}: {text}" if text else name


def _resolve(reference: str, group: str, what: str) -> str:
    if ":" in reference:
        return reference
    installed = {point.name: point.value for point in entry_points(group=group)}
    if reference not in installed:
        raise InputError(
            f"Cannot find {what}. Give module:Class, or the name of an entry point in {group} "
            f"(installed: {', '.join(sorted(installed)) or 'none'})."
        )
    return installed[reference]


def _import(reference: str, base: type, what: str) -> object:
    name, _, attributes = reference.partition(":")
    if not (name and attributes) or "/" in name:
        raise InputError(f"Cannot import {what}. {_FORM}")
    # Last, so that a file beside the user is found but cannot shadow an installed package.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        absent = isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}.")
        remedy = _FORM if absent else f"Check that `python -c 'import {name}'` works here."
        raise InputError(f"Cannot import {what}: {describe_exception(error)}. {remedy}") from error
    try:
        return attrgetter(attributes)(module)
    except (Exception, SystemExit) as error:
        classes = inspect.getmembers(module, inspect.isclass)
        fitting = [each for each, found in classes if base in found.__mro__[1:]]
        # The file shows when an installed module has the name that the user gave to theirs.
        raise InputError(
            f"Cannot import {what}: {describe_exception(error)}. Name a subclass of "
            f"{base.__name__}; {getattr(module, '__file__', None) or name} has "
            f"{', '.join(fitting) or 'none'}."
        ) from error
