"""What one member's failure means for the others."""

from dataclasses import replace

from dra.api.pods import Pod
from dra.api.text import printable
from dra.scheduler.framework import Code, Status
from dra.scheduler.snapshot.gangs import Gang
from dra.scheduler.snapshot.snapshot import Snapshot

_MOMENT_SECONDS = 0.5


class _Failed:
    """In a member's memory: it has had a node, and failed to be bound there."""


def note_failure(snapshot: Snapshot, pod: Pod) -> None:
    if (info := snapshot.pods.get(pod.uid)) and info.membership:
        info.memory.put(_Failed())


def has_failed(snapshot: Snapshot, pod: Pod) -> bool:
    info = snapshot.pods.get(pod.uid)
    return bool(info and info.memory.get(_Failed))


def is_momentary(failure: Status) -> bool:
    """Whether the next attempt follows at once, as after a driver's answer."""
    seconds = failure.seconds
    return failure.code is Code.PENDING and seconds is not None and seconds < _MOMENT_SECONDS


def held_up_by(gang: Gang, member: Pod, failure: Status) -> Status:
    reason = f"gang {printable(gang.name)} is held up by its member {member.name}: {failure.reason}"
    return replace(failure, reason=reason)
