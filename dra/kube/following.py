"""Keeping a copy of a cluster current, as far as the user's rights go."""

import asyncio
from http import HTTPStatus
from typing import Any

from dra.api import kinds
from dra.api.kinds import Kind
from dra.kube.client import Client
from dra.kube.errors import ApiError, NotFound
from dra.kube.informer import Informer
from dra.kube.listing import Listing, unusable

_RETRY_SECONDS = 2.0
# For a kind that may be listed but not watched; and for one that is hidden or not served.
_RELIST_SECONDS, _RECHECK_SECONDS = 5.0, 30.0
_NOT_FAILED = {"fieldSelector": "status.phase!=Failed"}


class ClusterFollower:
    """What `list_cluster` reads once. While the cluster does not answer, it keeps what it had."""

    def __init__(self, client: Client, namespace: str) -> None:
        """A kind that may not be listed in all namespaces is followed in `namespace`."""
        # Grows with each change.
        self.version = 0
        self._client = client
        self._namespace = namespace
        self._informers: dict[Kind[Any], Informer[Any]] = {}
        self._hidden: dict[Kind[Any], str] = {}
        self._problems: dict[Kind[Any], str] = {}

    @property
    def ready(self) -> bool:
        return len(self._informers) == len(kinds.ALL)

    @property
    def problem(self) -> str:
        """Why the copy may be out of date, with a remedy. Empty if it is current."""
        return next((self._problems[kind] for kind in kinds.ALL if kind in self._problems), "")

    def listing(self) -> Listing:
        """Once it is ready. Pods that have succeeded are in it, since they count for gangs."""
        listing = Listing(hidden={k: self._hidden[k] for k in kinds.ALL if k in self._hidden})
        for kind in kinds.ALL:
            objects = self._informers[kind].objects.values()
            listing.objects += sorted(objects, key=lambda o: o.metadata.creation_timestamp or "")
        return listing

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for kind in kinds.ALL:
                group.create_task(self._follow(kind))

    async def _follow(self, kind: Kind[Any]) -> None:
        scopes = ("", self._namespace) if kind.namespaced and self._namespace else ("",)
        while True:
            for scope in scopes:
                if pause := await self._follow_in(kind, scope):
                    break
            else:
                self._adopt(Informer(self._client, kind), "")
                pause = _RECHECK_SECONDS
            await asyncio.sleep(pause)

    async def _follow_in(self, kind: Kind[Any], scope: str) -> float:
        """Until it fails. Returns how long to wait then, or 0 if it may not be listed there."""
        params = dict(_NOT_FAILED) if kind is kinds.POD else None
        informer = Informer(self._client, kind, namespace=scope, params=params, optional=True)

        async def adopt_when_listed() -> None:
            await informer.synced.wait()
            self._adopt(informer, scope or None)

        adopting = asyncio.create_task(adopt_when_listed())
        try:
            await informer.run_until_failure()
        except NotFound:
            self._adopt(Informer(self._client, kind), None)
            return _RECHECK_SECONDS
        except ApiError as error:
            forbidden = error.status == HTTPStatus.FORBIDDEN
            if informer.synced.is_set():
                await adopting
                return _RELIST_SECONDS if forbidden else _RETRY_SECONDS
            if forbidden:
                return 0
            self._problems[kind] = str(unusable(f"list {kind.plural}", error))
        finally:
            adopting.cancel()
        return _RETRY_SECONDS

    def _adopt(self, informer: Informer[Any], only_in: str | None) -> None:
        kind, former = informer.kind, self._informers.get(informer.kind)
        if not former or (_versions(former), self._hidden.get(kind)) != (
            _versions(informer),
            only_in,
        ):
            self.version += 1
        self._informers[kind] = informer
        self._problems.pop(kind, None)
        self._hidden.pop(kind, None)
        if only_in is not None:
            self._hidden[kind] = only_in
        informer.subscribe(self._note_change)

    def _note_change(self, old: object, new: object) -> None:
        self.version += 1


def _versions(informer: Informer[Any]) -> dict[str, int]:
    return {key: obj.revision for key, obj in informer.objects.items()}
