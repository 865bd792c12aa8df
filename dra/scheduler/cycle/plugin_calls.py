"""Calling plugins, so that whatever one does wrong fails one attempt and names the plugin."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from dra.api.extension import HookTimeout
from dra.kube.errors import ApiError
from dra.runtime.extensions import describe_exception
from dra.runtime.time_limits import TimeLimit
from dra.scheduler.framework import ClusterEvent, Code, Plugin, Status

log = logging.getLogger(__name__)

R = TypeVar("R")

REJECTING = frozenset({Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.PENDING})
_PASSING = (Code.SUCCESS, Code.SKIP)
# How long an async hook may wait, as multiples of `hookSeconds`. PreBind may attach hardware.
_WAIT, _PRE_BIND_WAIT = 30, 300


class HookFailed(Exception):
    def __init__(self, status: Status) -> None:
        super().__init__(status.reason)
        self.status = status


def implementing(plugins: Sequence[Plugin], *hooks: str) -> list[Plugin]:
    return [plugin for plugin in plugins if any(_implements(plugin, hook) for hook in hooks)]


def _implements(plugin: Plugin, hook: str) -> bool:
    own: type = type(plugin)
    if hook in Plugin._internal_hooks:
        own = next(base for base in own.__mro__ if base.__module__.startswith("dra."))
    return getattr(own, hook) is not getattr(Plugin, hook) and hook not in plugin.unused_hooks


def guarded(plugin: Plugin, hook: str, call: Callable[..., R], *arguments: Any) -> R:
    """Raises HookFailed."""
    try:
        if isinstance(limit := plugin._hook_timer, TimeLimit):
            return limit.call(hook, call, *arguments)
        return call(*arguments)
    except HookFailed:
        raise
    except (Exception, SystemExit) as error:
        raise HookFailed(_failure(plugin, hook, error)) from error


def ask(plugin: Plugin, hook: str, *arguments: Any) -> Status:
    """The answer of a plain hook that returns a Status. Never raises."""
    try:
        return checked(plugin, hook, guarded(plugin, hook, getattr(plugin, hook), *arguments))
    except HookFailed as failure:
        return failure.status


async def ask_async(plugin: Plugin, hook: str, *arguments: Any) -> Status:
    """The same for an async hook, which may also be written as a plain function."""
    return await settle(plugin, hook, getattr(plugin, hook), *arguments)


async def settle(plugin: Plugin, hook: str, call: Callable[..., Any], *arguments: Any) -> Status:
    try:
        return checked(plugin, hook, await awaited(plugin, hook, call, *arguments))
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return _failure(plugin, hook, error)
    except (Exception, SystemExit) as error:
        return _failure(plugin, hook, error)


async def awaited(plugin: Plugin, hook: str, call: Callable[..., Any], *arguments: Any) -> Any:
    """Raises whatever the hook does, or HookTimeout."""
    if isinstance(limit := plugin._hook_timer, TimeLimit):
        seconds = limit.seconds * (_PRE_BIND_WAIT if hook == "pre_bind" else _WAIT)
        return await limit.wait(hook, seconds, call, *arguments)
    answer = call(*arguments)
    return await answer if inspect.isawaitable(answer) else answer


def with_time_limit(plugin: Plugin, event: ClusterEvent) -> ClusterEvent:
    """A `hint` or an `affects` that does not return lets the event wake the pod."""
    if not isinstance(limit := plugin._hook_timer, TimeLimit):
        return event

    def call(hook: str, default: object, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return limit.call(hook, function, *arguments)
        except HookTimeout:
            return default

    return replace(
        event,
        hint=event.hint and partial(call, "hint", True, event.hint),
        affects=event.affects and partial(call, "affects", None, partial(_keys, event.affects)),
    )


def _keys(affects: Callable[..., Any], old: object, new: object) -> list[str] | None:
    """A generator must run within the limit too."""
    keys = affects(old, new)
    return None if keys is None else list(keys)


def checked(plugin: Plugin, hook: str, answer: object) -> Status:
    if answer is None:
        return Status.success()
    if not isinstance(answer, Status) or not isinstance(answer.reason, str):
        if inspect.iscoroutine(answer):
            answer.close()
        return misbehaved(plugin, hook, f"it returned {type(answer).__name__}, not a Status")
    if answer.code in _PASSING:
        return answer
    if answer.seconds is not None and not (
        isinstance(answer.seconds, int | float) and answer.seconds >= 0
    ):
        return misbehaved(plugin, hook, "its status's seconds is not a duration")
    if answer.code in REJECTING or (answer.code is Code.WAIT and hook == "permit"):
        return answer.by(plugin.name)
    return misbehaved(plugin, hook, answer.reason or f"it may not return {answer.code}")


def passed(status: Status) -> bool:
    return status.code in _PASSING


def misbehaved(plugin: Plugin, hook: str, problem: str) -> Status:
    return Status.error(f"plugin {plugin.name} failed in {hook}: {problem}").by(plugin.name)


def _failure(plugin: Plugin, hook: str, error: BaseException) -> Status:
    if isinstance(error, ApiError | HookTimeout):
        return misbehaved(plugin, hook, str(error))
    log.error("Plugin %s raised in %s", plugin.name, hook, exc_info=error)
    return misbehaved(plugin, hook, describe_exception(error))
