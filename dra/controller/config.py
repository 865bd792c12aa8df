"""The controller's config file, and the checks that an allocator passes before it runs."""

import inspect
from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, Field

from dra.api.errors import InputError
from dra.controller.allocator import Allocator
from dra.controller.names import is_subdomain
from dra.runtime.config import Section
from dra.runtime.extensions import apply_settings

Seconds = Annotated[float, Field(gt=0, le=24 * 3600)]

# `start` and `close` may be plain functions too.
_ASYNC_HOOKS = ("restore", "unsuitable_nodes", "allocate", "deallocate", "make_room", "reconcile")


class AllocatorConfig(Section):
    timeout_seconds: Seconds | None = None
    concurrency: Annotated[int, Field(ge=1, strict=True)] | None = None
    settings: dict[str, Any] | None = None


class ControllerConfig(Section):
    # By driver name.
    allocators: dict[str, AllocatorConfig] = {}
    recheck_seconds: Seconds = 60.0


def configure(
    allocators: Sequence[Allocator], config: ControllerConfig, source: str = "The config"
) -> None:
    """Check the allocators and give them their settings. `source` names the config file."""
    by_driver: dict[str, Allocator] = {}
    for allocator in allocators:
        _check(allocator)
        if other := by_driver.get(allocator.driver):
            raise InputError(
                f"{type(other).__name__} and {type(allocator).__name__} both allocate for "
                f"{allocator.driver}. Run one allocator for each driver."
            )
        by_driver[allocator.driver] = allocator
    for driver in sorted(config.allocators.keys() - by_driver.keys()):
        raise InputError(
            f"{source}: allocators.{driver}: no allocator has this driver name. "
            f"Use one of {', '.join(by_driver)}, or add an --allocator."
        )
    for driver, allocator in by_driver.items():
        section = config.allocators.get(driver, AllocatorConfig())
        apply_settings(allocator, section.settings, f"{source}: allocators.{driver}.settings")
        if section.timeout_seconds:
            allocator.timeout = section.timeout_seconds
        if section.concurrency:
            allocator.concurrency = section.concurrency


def _check(allocator: Allocator) -> None:
    if isinstance(allocator, type):
        raise InputError(f"{allocator.__name__} is a class. Pass an instance of it.")
    name = type(allocator).__name__
    if not is_subdomain(getattr(allocator, "driver", None), longest=63):
        raise InputError(
            f"{name}.driver must be a lower-case DNS name of at most 63 characters. "
            'Set it like this: driver = "fabric.example.com".'
        )
    for hook in _ASYNC_HOOKS:
        method = getattr(allocator, hook)
        if not any(map(inspect.iscoroutinefunction, (method, inspect.unwrap(method)))):
            raise InputError(f"{name}.{hook} is not a coroutine. Define it with `async def`.")
    for attribute in ("Settings", "Parameters", "ClassParameters"):
        model = getattr(allocator, attribute)
        if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise InputError(f"{name}.{attribute} must be a subclass of pydantic.BaseModel.")
    if not (isinstance(allocator.timeout, int | float) and allocator.timeout > 0):
        raise InputError(f"{name}.timeout must be a positive number of seconds.")
    if not (type(allocator.concurrency) is int and allocator.concurrency >= 1):
        raise InputError(f"{name}.concurrency must be a whole number of at least 1.")
