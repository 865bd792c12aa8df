"""The hub's objects, and every write to them.

A write can land after its sender has died, and after the next process has promised the same room.
So only a write with a version precondition makes a promise, and a process begins by changing the
version of every binding. A create has no precondition, so it makes an empty binding.
"""

import asyncio
import logging
import math
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from dra.api.base import VERSION_BUMP_ANNOTATION, Object
from dra.api.errors import InputError
from dra.api.kinds import Kind
from dra.fleet.desired_state import in_full, owned_by
from dra.fleet.resources import (
    BINDING,
    DECISION,
    PLACEMENT,
    PLACEMENT_LABEL,
    PROFILE,
    BindingSpec,
    Placement,
    PlacementBinding,
    PlacementStatus,
    ProfileReference,
    PublishedCluster,
    digest,
)
from dra.kube import ApiError, Client, Informer, NotFound
from dra.kube.client import MERGE_PATCH
from dra.kube.listing import unusable

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

# Twice as long as an API server works on a request by default.
_DOUBT_SECONDS = 120.0
_CLUSTERS_IN_A_SLICE = 100
_STANDARD = "multicluster.x-k8s.io"


class Hub:
    """Caches and writes the Placements, bindings and ClusterProfiles of the hub cluster."""

    def __init__(self, client: Client, inventory: str) -> None:
        self.placements = Informer(client, PLACEMENT)
        self.bindings = Informer(client, BINDING)
        self.profiles = Informer(client, PROFILE, namespace=inventory)
        self.informers: list[Informer[Any]] = [self.placements, self.bindings, self.profiles]
        self._client = client
        self._inventory = inventory
        # By key and workload: bindings whose write is under way or may yet land, and until when.
        self._unconfirmed: dict[tuple[str, str], tuple[PlacementBinding, float]] = {}
        self.next_sequence = 1
        self.bindings.subscribe(self._binding_changed)

    async def require_apis(self) -> None:
        ours = "Set the chart's fleet.enabled, or apply manifests/chart/fleet-crds/."
        theirs = "Install the CRD of kubernetes-sigs/cluster-inventory-api."
        remedies: dict[Kind[Any], str] = {PLACEMENT: ours, BINDING: ours, PROFILE: theirs}
        for kind, remedy in remedies.items():
            try:
                path = self._client.path(kind, self._inventory)
                await self._client.request("GET", path, None, {"limit": 1})
            except NotFound:
                raise InputError(f"The hub does not serve {kind.name}. {remedy}") from None
            except ApiError as error:
                raise unusable(f"list {kind.plural}", error) from error

    async def void_earlier_writes(self) -> None:
        """Before the informers start. Raises InputError."""
        try:
            listed, _ = await self._client.list(BINDING)
            await asyncio.gather(*map(self._bump_version, listed))
        except ApiError as error:
            raise unusable(f"take over the {BINDING.plural}", error) from error

    def bindings_of(self, placement: Placement) -> list[PlacementBinding]:
        return [
            binding
            for binding in self.bindings.objects.values()
            if binding.namespace == placement.namespace and binding.controlled_by(placement)
        ]

    def promised_to_others(self, placement: Placement, cluster: str) -> list[PlacementBinding]:
        """Oldest first. A binding that is being changed counts as it was and as it will be."""
        now = time.monotonic()
        self._unconfirmed = {k: each for k, each in self._unconfirmed.items() if each[1] > now}
        bindings = [*self.bindings.objects.values(), *(b for b, _ in self._unconfirmed.values())]
        bindings = [each for each in bindings if each.spec.cluster == cluster and not each.empty]
        others = (b for b in bindings if not b.controlled_by(placement) and self._has_owner(b))
        return sorted(others, key=lambda binding: binding.seniority)

    async def store(self, binding: PlacementBinding) -> PlacementBinding:
        """It counts as a promise from the moment of this call."""
        self.next_sequence = max(self.next_sequence, binding.spec.sequence + 1)
        write = binding.key, binding.spec.workload
        earlier, known = self._unconfirmed.get(write), self.bindings.objects.get(binding.key)
        if not (known and known.spec.workload == binding.spec.workload):
            self._unconfirmed[write] = binding, math.inf
        body = {"spec": binding.spec.wire(), "status": in_full(binding.status)}
        target = binding if binding.uid else None
        try:
            if target is None:
                body["metadata"] = {"labels": binding.labels}
                target = known if known and known.empty else await self._create_empty(binding)
            stored = await self._patch(BINDING, target, body)
        except ApiError as error:
            # This refusal says nothing of an earlier attempt, which may still be on its way.
            until = earlier[1] if earlier else 0.0
            if target and error.maybe_applied:
                until = time.monotonic() + _DOUBT_SECONDS
            if write in self._unconfirmed:
                self._unconfirmed[write] = binding, until
            raise
        self.bindings.observe(stored)
        self._unconfirmed.pop(write, None)
        return stored

    async def withdraw(self, binding: PlacementBinding) -> None:
        await self._delete(BINDING, binding)

    async def report(self, placement: Placement, status: PlacementStatus) -> None:
        if status != placement.status:
            body = {"status": in_full(status)}
            self.placements.observe(await self._patch(PLACEMENT, placement, body, "status"))

    async def publish(self, placement: Placement, bindings: Sequence[PlacementBinding]) -> None:
        """As PlacementDecisions, if the hub has that API."""
        selector = {"labelSelector": f"{PLACEMENT_LABEL}={placement.name}"}
        try:
            listed, _ = await self._client.list(DECISION, placement.namespace, selector)
        except NotFound:
            return
        stored = {each.name: each for each in listed if each.controlled_by(placement)}
        clusters = [
            PublishedCluster(
                cluster_profile_ref=ProfileReference(
                    name=b.spec.cluster, namespace=self._inventory
                ),
                reason=b.status.reason,
            )
            for b in sorted(bindings, key=lambda binding: binding.spec.cluster)
        ]
        for index, start in enumerate(range(0, len(clusters) or 1, _CLUSTERS_IN_A_SLICE)):
            part = tuple(clusters[start : start + _CLUSTERS_IN_A_SLICE])
            body = {"decisions": [each.wire() for each in part], "schedulerName": "dra-fleet"}
            name = f"{placement.name}-{digest(placement.uid)}-{index}"
            if (old := stored.pop(name, None)) is None:
                labels = {
                    f"{_STANDARD}/placement-key": placement.name,
                    f"{_STANDARD}/decision-key": placement.uid,
                    f"{_STANDARD}/decision-index": str(index),
                }
                metadata = owned_by(placement, name, labels).wire()
                await self._client.create(DECISION, body | {"metadata": metadata})
            elif old.decisions != part:
                await self._patch(DECISION, old, body)
        for surplus in stored.values():
            await self._delete(DECISION, surplus)

    def _binding_changed(self, old: PlacementBinding | None, new: PlacementBinding | None) -> None:
        if new:
            self.next_sequence = max(self.next_sequence, new.spec.sequence + 1)
            self._unconfirmed.pop((new.key, new.spec.workload), None)

    async def _create_empty(self, binding: PlacementBinding) -> PlacementBinding:
        """Without the label, so that whoever selects bindings by it sees only promises."""
        spec = BindingSpec(cluster=binding.spec.cluster, workload="", policy_hash="")
        empty = PlacementBinding(metadata=binding.metadata.replace(labels={}), spec=spec)
        return await self._client.create(BINDING, empty.wire())

    async def _bump_version(self, binding: PlacementBinding) -> None:
        path = self._client.path(BINDING, binding.namespace, binding.name)
        body = {"metadata": {"annotations": {VERSION_BUMP_ANNOTATION: uuid.uuid4().hex}}}
        try:
            await self._client.request("PATCH", path, body, None, MERGE_PATCH)
        except NotFound:
            pass
        except ApiError as error:
            if error.transient or error.status == 401:
                raise
            # What refuses this write refuses a late one too, and must not stop other Placements.
            log.warning("Cannot write the PlacementBinding %s: %s", binding.key, error)

    def _has_owner(self, binding: PlacementBinding) -> bool:
        keys = (f"{binding.namespace}/{ref.name}" for ref in binding.metadata.owner_references)
        owners = (self.placements.objects.get(key) for key in keys)
        return any(owner and binding.controlled_by(owner) for owner in owners)

    async def _patch(self, kind: Kind[T], obj: T, body: Mapping[str, Any], part: str = "") -> T:
        path = self._client.path(kind, obj.namespace, obj.name, part)
        unchanged = {"resourceVersion": obj.metadata.resource_version}
        body = {**body, "metadata": body.get("metadata", {}) | unchanged}
        answer = await self._client.request("PATCH", path, body, None, MERGE_PATCH)
        return self._client.decode(kind, answer)

    async def _delete(self, kind: Kind[T], obj: T) -> None:
        unchanged = {"uid": obj.uid, "resourceVersion": obj.metadata.resource_version}
        with suppress(NotFound):
            path = self._client.path(kind, obj.namespace, obj.name)
            await self._client.request("DELETE", path, {"preconditions": unchanged})
