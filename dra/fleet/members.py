"""Reading member clusters. Each is read by itself, so one that hangs holds up no other."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from dra.api import kinds
from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.gang_forms import membership_of
from dra.api.pods import Pod
from dra.fleet.fit import Fit
from dra.kube import connect
from dra.kube.listing import list_cluster
from dra.manifests.workload_kinds import SOURCE_KINDS
from dra.scheduler.framework import Status

log = logging.getLogger(__name__)

WANTED = (
    *(kind for kind in kinds.ALL if kind is not kinds.DISRUPTION_BUDGET),
    SOURCE_KINDS["LimitRange"],
    SOURCE_KINDS["RuntimeClass"],
)

NOT_READ = Fit(Status.pending("unknown: it has not been read yet"))
# The cause may quote addresses and credential plugins, which are not for every Placement's author.
UNREADABLE = Fit.unknown("it cannot be read; the log of dra fleet says why")

# How long a choice waits for a new member, so that the quickest is not taken for the best.
_GRACE_SECONDS = 2.0


async def read_member(kubeconfig: Path | None, context: str, timeout: float) -> list[Object]:
    """Everything that planning needs, or InputError: a part could make held devices look free."""
    try:
        async with (
            asyncio.timeout(timeout),
            connect(kubeconfig, context, timeout=timeout, attempts=2) as client,
        ):
            listing = await list_cluster(client, WANTED)
    except TimeoutError:
        raise InputError(f"It did not answer within {timeout:g} s. See --timeout.") from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise InputError("Its answer is not that of a Kubernetes API server.") from error
    waiting = (o for o in listing.objects if isinstance(o, Pod) and not o.spec.node_name)
    named = {member.form.kind for member in map(membership_of, waiting) if member}
    if hidden := [kind for kind in listing.hidden if kind in named or kind not in kinds.POD_GROUPS]:
        plurals = ", ".join(dict.fromkeys(kind.plural for kind in hidden))
        raise InputError(f"You may not list {plurals} in all namespaces. Ask for that right.")
    return listing.objects


class Member:
    """The last reading of one member cluster."""

    def __init__(self) -> None:
        # Its objects, or why there are none. The list is replaced only when it has changed.
        self.view: Sequence[Object] | Fit = NOT_READ
        # Grows with each change of `view`.
        self.version = 0
        self.tried = asyncio.Event()
        self.due = asyncio.get_running_loop().time() + _GRACE_SECONDS


class Members:
    """Reads each member periodically, through the kubeconfig context of its name."""

    def __init__(
        self, kubeconfig: Path | None, interval: float, timeout: float, changed: Callable[[], None]
    ) -> None:
        self.by_name: dict[str, Member] = {}
        self._kubeconfig = kubeconfig
        self._interval = interval
        self._timeout = timeout
        self._changed = changed
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def join(self, name: str) -> None:
        if name not in self.by_name:
            member = self.by_name[name] = Member()
            self._tasks[name] = asyncio.create_task(self._follow(name, member))

    def leave(self, name: str) -> None:
        if self.by_name.pop(name, None):
            self._tasks.pop(name).cancel()

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        for name in list(self.by_name):
            self.leave(name)
        await asyncio.gather(*tasks, return_exceptions=True)

    async def await_newcomers(self) -> None:
        for member in list(self.by_name.values()):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(member.due):
                    await member.tried.wait()

    async def _follow(self, name: str, member: Member) -> None:
        seen: object = None
        while True:
            view: Sequence[Object] | Fit
            state: object
            try:
                view = await read_member(self._kubeconfig, name, self._timeout)
                state = _versions(view)
            except Exception as error:  # Or the last view would pass for the present for ever.
                view, state = UNREADABLE, str(error)
                if state != seen:
                    log.warning("Cannot read the member %s: %s", name, error)
            member.tried.set()
            if state != seen:
                seen, member.view = state, view
                member.version += 1
                self._changed()
            await asyncio.sleep(self._interval)


def _versions(objects: Iterable[Object]) -> set[tuple[str, str]]:
    return {(obj.uid, obj.metadata.resource_version) for obj in objects}
