"""Give every object a UID, and every reference the UID of the object that it names."""

import uuid
from collections.abc import Iterator, Sequence
from typing import TypeVar

from dra.api.base import Object
from dra.api.claims import ResourceClaim
from dra.api.kinds import kind_of
from dra.manifests.report import LoadReport

_Id = tuple[str, str, str]  # kind, namespace, name
T = TypeVar("T", bound=Object)


def made_up_uid(kind: str, namespace: str, name: str) -> str:
    """The same on every run."""
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"dra/{kind}/{namespace}/{name}"))


def with_uids(objects: Sequence[Object], report: LoadReport) -> list[Object]:
    # A manifest has no UID, but a dump of its claims may know the one that it was given.
    known = {target: uid for obj in objects for target, uid in _references(obj) if uid}
    given = {obj.uid for obj in objects}
    used: set[str] = set()
    for obj in objects:
        target = _id(obj)
        uid = obj.uid or ("" if known.get(target) in given else known.get(target, ""))
        if uid in used:
            report.note("a UID that an earlier object has was replaced", f"{target[0]} {obj.key}")
        known[target] = uid if uid and uid not in used else made_up_uid(*target)
        used.add(known[target])
    return [_linked(obj, known) for obj in objects]


def with_owner_uids(owners: Sequence[T], kind: str, objects: Sequence[Object]) -> list[T]:
    """Each owner that lacks a UID gets the one by which the objects refer to it."""
    known = dict(each for obj in objects for each in _references(obj)) if owners else {}

    def identified(owner: T) -> T:
        target = kind, owner.namespace, owner.name
        uid = owner.uid or known.get(target) or made_up_uid(*target)
        return owner.replace(metadata=owner.metadata.replace(uid=uid))

    return [*map(identified, owners)]


def _id(obj: Object) -> _Id:
    return kind_of(obj).name, obj.namespace, obj.name


def _references(obj: Object) -> Iterator[tuple[_Id, str]]:
    for owner in obj.metadata.owner_references:
        yield (owner.kind, obj.namespace, owner.name), owner.uid
    if isinstance(obj, ResourceClaim):
        for consumer in obj.status.reserved_for:
            if consumer.is_pod:
                yield ("Pod", obj.namespace, consumer.name), consumer.uid


def _linked(obj: Object, known: dict[_Id, str]) -> Object:
    def uid(kind: str, name: str) -> str:
        return known.get((kind, obj.namespace, name)) or made_up_uid(kind, obj.namespace, name)

    owners = tuple(
        owner if owner.uid else owner.replace(uid=uid(owner.kind, owner.name))
        for owner in obj.metadata.owner_references
    )
    obj = obj.replace(metadata=obj.metadata.replace(uid=known[_id(obj)], owner_references=owners))
    if isinstance(obj, ResourceClaim) and not all(each.uid for each in obj.status.reserved_for):
        consumers = tuple(
            each.replace(uid=each.uid or uid("Pod" if each.is_pod else each.resource, each.name))
            for each in obj.status.reserved_for
        )
        return obj.replace(status=obj.status.replace(reserved_for=consumers))
    return obj
