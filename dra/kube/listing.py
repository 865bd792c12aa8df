"""Reading a cluster once, as far as the user's rights go."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dra.api import kinds
from dra.api.base import Object
from dra.api.errors import InputError
from dra.api.gang_forms import membership_of
from dra.api.kinds import Kind
from dra.kube.client import Client
from dra.kube.errors import ApiError, NotFound

_FORBIDDEN = 403
_UNFINISHED = {"fieldSelector": "status.phase!=Succeeded,status.phase!=Failed"}
_SUCCEEDED = {"fieldSelector": "status.phase=Succeeded"}


@dataclass
class Listing:
    """The objects that one reading of a cluster found, and the kinds that it could not see."""

    # Oldest first within each kind. Finished pods are left out, unless they count for a gang.
    objects: list[Object] = field(default_factory=list)
    # The kinds that the user may not list everywhere: each with the one namespace in which it
    # could be listed, or with "".
    hidden: dict[Kind[Any], str] = field(default_factory=dict)


async def list_cluster(
    client: Client, wanted: Iterable[Kind[Any]] = kinds.ALL, namespace: str = ""
) -> Listing:
    """Kinds that are not served are skipped. Raises InputError.

    A kind that may not be listed in all namespaces is listed in `namespace`.
    """
    served = [kind for kind in wanted if kind in client.served]
    results = await asyncio.gather(
        *(_list(client, kind, namespace) for kind in served), return_exceptions=True
    )
    listing = Listing()
    for kind, result in zip(served, results, strict=True):
        if isinstance(result, ApiError):
            raise unusable(f"list {kind.plural}", result) from result
        if isinstance(result, BaseException):
            raise result
        objects, only_in = result
        listing.objects += sorted(objects, key=lambda obj: obj.metadata.creation_timestamp or "")
        if only_in is not None:
            listing.hidden[kind] = only_in
    return listing


def unusable(action: str, error: ApiError) -> InputError:
    remedies = {401: "Renew your credentials", _FORBIDDEN: "Ask for that right"}
    remedy = remedies.get(error.status, "Check the cluster with `kubectl cluster-info`")
    return InputError(f"Cannot {action}: {error}. {remedy}.")


async def _list(client: Client, kind: Kind[Any], namespace: str) -> tuple[list[Object], str | None]:
    for scope in ("", namespace) if namespace and kind.namespaced else ("",):
        try:
            objects, _ = await client.list(kind, scope, _UNFINISHED if kind is kinds.POD else None)
            if kind is kinds.POD and any(map(membership_of, objects)):
                keys = {pod.key for pod in objects}
                done, _ = await client.list(kinds.POD, scope, _SUCCEEDED)
                objects += [pod for pod in done if pod.key not in keys and membership_of(pod)]
        except NotFound:
            return [], None
        except ApiError as error:
            if error.status != _FORBIDDEN:
                raise
        else:
            return objects, scope or None
    return [], ""
