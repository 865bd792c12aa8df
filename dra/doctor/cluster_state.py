"""All that the checks look at. What the user may not read is None, or is in `hidden`."""

import asyncio
import time
from collections.abc import Awaitable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from dra.api import kinds
from dra.api.base import Object, parse_time
from dra.api.kinds import Kind, kind_of
from dra.devices.cel.selector import DeviceFacts
from dra.devices.inventory.inventory import Inventory
from dra.devices.inventory.node_index import NodeIndex
from dra.devices.inventory.slices import read_slice
from dra.doctor import permissions
from dra.kube import ApiError, Client, installation, workloads
from dra.kube.fence import Fences, read_fences
from dra.kube.installation import ChartDeployment, ListedLease, Right
from dra.kube.listing import list_cluster, unusable
from dra.kube.pod_routing import PodRouting, read_pod_routing
from dra.kube.served import Served

T = TypeVar("T")
Listed = TypeVar("Listed", bound=Object)

# How long something may take before it counts as stuck. It also absorbs a wrong clock.
PATIENCE_SECONDS = 60

_KINDS = (
    *(kinds.POD, kinds.CLAIM, kinds.CONTEXT),
    *(kinds.SLICE, kinds.DEVICE_CLASS, kinds.RESOURCE_CLASS, kinds.QUOTA),
)


# Python 3.11's asyncio.run takes the repr of its result twice, which would cost seconds.
@dataclass(repr=False)
class ClusterState:
    """One reading of the cluster, which every check is given."""

    served: Served
    now: float
    # Finished pods are left out.
    objects: dict[Kind[Any], dict[str, Any]] = field(default_factory=dict)
    hidden: set[Kind[Any]] = field(default_factory=set)
    programs: list[ChartDeployment] | None = None
    leases: list[ListedLease] | None = None
    fences: Fences | None = None
    routing: PodRouting | None = None
    # By the program's key: the rights that it lacks, and those that it should not have.
    missing_rights: dict[str, list[Right]] = field(default_factory=dict)
    excess_rights: dict[str, list[Right]] = field(default_factory=dict)
    # The installed CRDs whose versions are not this release's.
    outdated_crds: list[str] = field(default_factory=list)
    # Read only before an uninstall: the profiles of the chart's scheduler, and the schedulerName
    # in each workload's template.
    scheduler_names: set[str] = field(default_factory=set)
    workloads: dict[str, str] = field(default_factory=dict)
    # Each ends the sentence "You may not ...".
    refused: list[str] = field(default_factory=list)

    @property
    def fenced(self) -> frozenset[str]:
        return self.fences.drivers if self.fences else frozenset()

    def all(self, kind: Kind[Listed]) -> Mapping[str, Listed]:
        return self.objects.get(kind, {})

    def sees(self, *wanted: Kind[Any]) -> bool:
        return self.hidden.isdisjoint(wanted)

    def running(self, command: str) -> list[ChartDeployment]:
        return [each for each in self.programs or () if each.command == command]

    def is_overdue(self, since: str | None) -> bool:
        return self.now - (parse_time(since) or self.now) > PATIENCE_SECONDS

    def has_leader(self, lease: str, namespace: str = "") -> bool:
        return any(
            each.name == lease
            and namespace in ("", each.namespace)
            and each.is_held_at(self.now - PATIENCE_SECONDS)
            for each in self.leases or ()
        )

    @cached_property
    def device_facts(self) -> list[DeviceFacts]:
        slices = map(read_slice, self.all(kinds.SLICE).values())
        return [device.facts for each in slices for device in each.devices]

    @cached_property
    def devices(self) -> Inventory:
        inventory = Inventory(NodeIndex())
        for resource_slice in self.all(kinds.SLICE).values():
            inventory.set_slice(resource_slice)
        for claim in self.all(kinds.CLAIM).values():
            inventory.hold(claim)
        return inventory


async def read_state(
    client: Client, crds: Iterable[Mapping[str, Any]], *, uninstall: bool = False
) -> ClusterState:
    """`crds` are this release's. It changes nothing in the cluster. Raises InputError."""
    state = ClusterState(client.served, time.time())

    async def unless_refused(action: str, reading: Awaitable[T]) -> T | None:
        try:
            return await reading
        except ApiError as error:
            if error.status != 403:
                raise unusable(action, error) from error
            if action not in state.refused:
                state.refused.append(action)
            return None

    listing = await list_cluster(client, _KINDS)
    for obj in listing.objects:
        state.objects.setdefault(kind_of(obj), {})[obj.key] = obj
    state.hidden = set(listing.hidden)
    state.refused += (f"list {kind.plural}" for kind in listing.hidden)
    state.programs = await unless_refused("list deployments", installation.programs(client))
    state.leases = await unless_refused("list leases", installation.leases(client))
    action = "list validatingadmissionpolicies and their bindings"
    fences = await unless_refused(action, read_fences(client))
    if fences and not fences.unreadable:
        state.fences = fences
    else:
        state.refused.append(action)
    action = "list mutatingadmissionpolicies and their bindings"
    state.routing = await unless_refused(action, read_pod_routing(client))
    for program in state.programs or ():
        await unless_refused("create subjectaccessreviews", _review(client, state, program))
    for crd in crds:
        name = crd["metadata"]["name"]
        reading = installation.definition(client, name)
        installed = await unless_refused("get customresourcedefinitions", reading)
        if installed and installed["spec"]["versions"] != crd["spec"]["versions"]:
            state.outdated_crds.append(name)
    if uninstall:
        for program in state.running("scheduler"):
            names = installation.scheduler_names(client, program)
            state.scheduler_names |= await unless_refused("get configmaps", names) or set()
        for kind in workloads.WORKLOAD_KINDS:
            templates = workloads.scheduler_names_of(client, kind)
            state.workloads |= await unless_refused(f"list {kind.plural}", templates) or {}
    return state


async def _review(client: Client, state: ClusterState, program: ChartDeployment) -> None:
    needed = list(permissions.needed(program, client.served))
    dangerous = list(permissions.dangerous(program))
    asked = needed + dangerous
    answers = await asyncio.gather(
        *(installation.may(client, program, right) for right in asked), return_exceptions=True
    )
    for answer in answers:
        if isinstance(answer, BaseException):
            raise answer
    allowed = dict(zip(asked, answers, strict=True))
    state.missing_rights[program.key] = [right for right in needed if not allowed[right]]
    state.excess_rights[program.key] = [right for right in dangerous if allowed[right]]
