"""What allocators, policies and scheduler plugins have in common."""

from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel

R = TypeVar("R")


class HookTimeout(Exception):
    """The message completes "failed in HOOK: "."""


class HookTimer:
    """Calls hooks with no time limit, which suits those of dra's own extensions."""

    def call(self, hook: str, function: Callable[..., R], *arguments: Any) -> R:
        return function(*arguments)


class Unsuitable(Exception):
    """The claims do not fit on this node now. The reason is shown to the pod's owner."""

    def __init__(self, reason: str = "") -> None:
        super().__init__(reason)


class Extension:
    # A model for the extension's section of the config file.
    Settings: ClassVar[type[BaseModel] | None] = None
    # An instance of `Settings`, set before any hook is called.
    settings: Any = None
    # Internal: replaced by a TimeLimit in a user's plugin or policy.
    _hook_timer = HookTimer()
