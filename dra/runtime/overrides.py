"""Finding, at start, the slips in a subclass's hooks that would show only once a pod comes."""

import difflib
import inspect
import logging
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dra.api.errors import InputError

log = logging.getLogger(__name__)

# Close enough for `prefilter` and `chose`, but not for `filter_by`.
_ALIKE = 0.88


def check_overrides(instance: object, base: type, *, strictly_async: bool = False) -> None:
    """Raises InputError. Unless `strictly_async`, a plain function may stand for an async one."""
    for name, hook in _hooks(base).items():
        if getattr(type(instance), name) is hook:
            continue
        method = getattr(instance, name)
        parameters = list(inspect.signature(hook).parameters)
        wants_async = inspect.iscoroutinefunction(hook)
        if not _takes(method, len(parameters) - 1):
            problem = "does not take the arguments that it will get"
        elif _is_async(method) and not wants_async:
            problem = "must not be async"
        elif wants_async and strictly_async and not _may_be_awaited(method):
            problem = "is not a coroutine"
        else:
            continue
        raise InputError(
            f"{type(instance).__name__}.{name} {problem}. Define it as "
            f"`{'async ' * wants_async}def {name}({', '.join(parameters)})`."
        )
    own: type = type(instance)
    _warn_of_misspellings(own, base)


def _hooks(base: type) -> dict[str, Callable[..., Any]]:
    members = inspect.getmembers(base, inspect.isfunction)
    internal = getattr(base, "_internal_hooks", ())
    return {name: hook for name, hook in members if name[0] != "_" and name not in internal}


def _takes(method: Any, count: int) -> bool:
    try:
        # A decorator may supply arguments, so only its own signature counts.
        inspect.signature(method, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Compiled code may have no signature.
        pass
    return True


def _is_async(method: Any) -> bool:
    return inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)


def _may_be_awaited(method: Any) -> bool:
    return any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method))))


@lru_cache(maxsize=64)  # A class is loaded for each profile, and once more for the check.
def _warn_of_misspellings(own: type, base: type) -> None:
    hooks = _hooks(base)
    unused = [name for name, hook in hooks.items() if getattr(own, name) is hook]
    for name in sorted(_hooks(own).keys() - hooks.keys()):
        for meant in difflib.get_close_matches(name, unused, 1, _ALIKE):
            log.warning(
                "%s.%s is not a hook. Rename it to %s, or to _%s if it is a helper.",
                *(own.__name__, name, meant, name),
            )
