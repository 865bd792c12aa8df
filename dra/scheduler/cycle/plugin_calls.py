"""Calling plugins, so that whatever one does wrong fails one attempt and names the plugin."""

import asyncio
import inspect
import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from dra.kube.errors import ApiError
from dra.runtime.extensions import describe_exception
from dra.scheduler.framework import Code, Plugin, Status

log = logging.getLogger(__name__)

R = TypeVar("R")

REJECTING = frozenset({Code.UNSCHEDULABLE, Code.UNRESOLVABLE, Code.PENDING})
_PASSING = (Code.SUCCESS, Code.SKIP)


class HookFailed(Exception):
    def __init__(self, status: Status) -> None:
        super().__init__(status.reason)
        self.status = status


def implementing(plugins: Sequence[Plugin], *hooks: str) -> list[Plugin]:
    return [
        plugin
        for plugin in plugins
        if any(
            getattr(type(plugin), hook) is not getattr(Plugin, hook)
            and hook not in plugin.unused_hooks
            for hook in hooks
        )
    ]


def guarded(plugin: Plugin, hook: str, call: Callable[..., R], *arguments: Any) -> R:
    """Raises HookFailed."""
    try:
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
        answer = call(*arguments)
        return checked(plugin, hook, await answer if inspect.isawaitable(answer) else answer)
    except asyncio.CancelledError as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        return _failure(plugin, hook, error)
    except (Exception, SystemExit) as error:
        return _failure(plugin, hook, error)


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
    if isinstance(error, ApiError):
        return misbehaved(plugin, hook, str(error))
    log.error("Plugin %s raised in %s", plugin.name, hook, exc_info=error)
    return misbehaved(plugin, hook, describe_exception(error))
