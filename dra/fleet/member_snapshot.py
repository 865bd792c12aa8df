"""Adding a workload to a cluster's snapshot, where some or all of it may run already.

A stored pod is one of its replicas if it has the right name or controller, and asks for the same.
Each counts for one workload only. A Deployment or StatefulSet replaces its other pods. Whatever
else has one of the workload's names stays, and keeps its devices.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from dra.api import kinds
from dra.api.base import Object, ObjectMeta
from dra.api.claims import ClaimSpec, ResourceClaim, ResourceClaimTemplate
from dra.api.cluster import Namespace
from dra.api.pods import Pod
from dra.api.storage import PersistentVolumeClaim
from dra.fleet.workload import Workload
from dra.manifests import implied_objects
from dra.manifests.admission import Admission
from dra.manifests.pod_claims import with_claims
from dra.manifests.report import LoadReport
from dra.manifests.uids import made_up_uid
from dra.manifests.workload_kinds import LimitRange, RuntimeClass
from dra.scheduler.offline import simulation

T = TypeVar("T", bound=Object)
_Family = tuple[str, str, str]  # kind, namespace, name
_Templates = dict[str, ResourceClaimTemplate]

_REPLACE_THEIR_PODS = ("Deployment", "StatefulSet")


@dataclass
class WorkloadPods:
    """Where each of a workload's pods stands, once it has been added to a snapshot."""

    running: list[Pod] = field(default_factory=list)
    # Pods of the snapshot: those that were pending there, and the new ones.
    pending: list[Pod] = field(default_factory=list)
    # Stored pods of an earlier version, which their controller would remove.
    replaced: list[Pod] = field(default_factory=list)
    # What the new pods refer to, and the cluster lacks.
    lacking: list[str] = field(default_factory=list)


class MemberSnapshot:
    """A member cluster's snapshot, to which workloads are added one after another."""

    def __init__(self, objects: Sequence[Object]) -> None:
        self._admission = Admission(objects, LoadReport())
        self._runtimes = {obj.name for obj in objects if isinstance(obj, RuntimeClass)}
        modelled = [obj for obj in objects if not isinstance(obj, LimitRange | RuntimeClass)]
        stored = with_claims(modelled, LoadReport())
        self.snapshot = simulation.snapshot_of(stored)
        self._claims = _by_key(stored, ResourceClaim)
        self._families: dict[_Family, list[Pod]] = defaultdict(list)
        for pod in _by_key(stored, Pod).values():
            if not (pod.deleting or pod.finished):
                for family in {_family(pod), ("Pod", pod.namespace, pod.name)}:
                    self._families[family].append(pod)
        # The UIDs of the stored pods and claims that some workload has counted as its own.
        self._taken: set[str] = set()
        self._workloads = 0

    def add_workload(self, workload: Workload, *, only_existing: bool = False) -> WorkloadPods:
        self._workloads += 1
        made = workload.created(self._admission, LoadReport())
        claims = _by_key(made, ResourceClaim)
        templates = {**self.snapshot.objects(kinds.CLAIM_TEMPLATE)}
        templates |= _by_key(made, ResourceClaimTemplate)
        all_claims = self._claims | claims

        found, new = WorkloadPods(), list[Pod]()
        for family, wanted in _interchangeable(made, all_claims, templates):
            there = [pod for pod in self._families.get(family, ()) if pod.uid not in self._taken]
            asked = _wanted_specs(wanted[0], all_claims, templates)
            alike = {pod.uid: pod for pod in there if self._stands_for(pod, wanted[0], asked)}
            replicas = sorted(alike.values(), key=lambda pod: not pod.spec.node_name)[: len(wanted)]
            self._taken.update(pod.uid for pod in replicas)
            for pod in replicas:
                (found.running if pod.spec.node_name else found.pending).append(pod)
            names = {pod.name for pod in replicas}
            absent = [pod for pod in wanted if pod.name not in names][: len(wanted) - len(replicas)]
            new += (self._owned_like(pod, replicas) for pod in absent)
            if family[0] in _REPLACE_THEIR_PODS and not only_existing:
                found.replaced += (pod for pod in there if pod.uid not in alike)
        for pod in found.replaced:
            self._taken.add(pod.uid)
            simulation.delete(self.snapshot, pod)
        names_here = {key: self._add_claim(claim) for key, claim in claims.items()}
        if not only_existing:
            for group in (obj for obj in made if kinds.kind_of(obj) in kinds.POD_GROUPS):
                stored = self.snapshot.objects(kind := kinds.kind_of(group)).get(group.key)
                uid = stored.uid if stored else made_up_uid(kind.name, group.namespace, group.name)
                self.snapshot.put(group.replace(metadata=group.metadata.replace(uid=uid)))
            for key, volume_claim in _by_key(made, PersistentVolumeClaim).items():
                if key not in self.snapshot.objects(kinds.VOLUME_CLAIM):
                    self.snapshot.put(self._distinct(volume_claim))
            found.lacking = sorted({w for pod in new for w in self._lacking(pod, templates)})
            found.pending += self._add_pods(new, names_here, templates)
        found.pending = [self._ungated(pod) for pod in found.pending]
        return found

    def _owned_like(self, pod: Pod, replicas: Sequence[Pod]) -> Pod:
        """An owner can define a gang: that of its stored pods, and not another workload's."""
        stored = replicas[0].metadata.owner_references if replicas else ()
        own = (o.replace(uid=f"workload-{self._workloads}") for o in pod.metadata.owner_references)
        return pod.replace(metadata=pod.metadata.replace(owner_references=stored or tuple(own)))

    def _ungated(self, pod: Pod) -> Pod:
        """A gate only delays a pod, which needs its room all the same."""
        if pod.spec.scheduling_gates:
            pod = pod.replace(spec=pod.spec.replace(scheduling_gates=()))
            self.snapshot.put(pod)
        return pod

    def _stands_for(self, pod: Pod, wanted: Pod, asked: dict[str, Any]) -> bool:
        """Webhooks add containers and selectors, so the stored pod may have more of those."""
        requests = {c.name: c.resources.requests for c in pod.spec.containers}
        claims = {
            entry.name: self._claims.get(f"{pod.namespace}/{pod.claim_name(entry)}")
            for entry in pod.spec.resource_claims
        }
        # Kinds are listed one by one. A bound pod whose allocation was missed would hold nothing.
        held = [*claims.values(), *map(self._claims.get, pod.claim_keys())]
        if pod.spec.node_name and not all(claim and claim.status.allocation for claim in held):
            return False
        return (
            asked == {name: claim and _demand(claim.spec) for name, claim in claims.items()}
            and all(requests.get(c.name) == c.resources.requests for c in wanted.spec.containers)
            and wanted.spec.node_selector.items() <= pod.spec.node_selector.items()
            and wanted.spec.affinity.node_affinity.required
            in (None, pod.spec.affinity.node_affinity.required)
        )

    def _add_claim(self, claim: ResourceClaim) -> str:
        """Its name in the snapshot."""
        stored = self._claims.get(claim.key)
        if stored and stored.uid not in self._taken and _demand(stored.spec) == _demand(claim.spec):
            self._taken.add(stored.uid)
            return stored.name
        self.snapshot.put(claim := self._distinct(claim))
        return claim.name

    def _add_pods(self, pods: list[Pod], names: dict[str, str], templates: _Templates) -> list[Pod]:
        snapshot, added = self.snapshot, []
        for pod in pods:
            entries = tuple(
                entry.replace(resource_claim_name=names[key]) if key in names else entry
                for entry in pod.spec.resource_claims
                for key in [f"{pod.namespace}/{entry.resource_claim_name}"]
            )
            added.append(
                self._distinct(pod.replace(spec=pod.spec.replace(resource_claims=entries)))
            )
            snapshot.put(added[-1])
            if pod.namespace not in snapshot.objects(kinds.NAMESPACE):
                namespace = Namespace(metadata=ObjectMeta(name=pod.namespace))
                snapshot.put(implied_objects.completed(namespace, LoadReport()))
        known: list[Object] = [*templates.values(), *snapshot.claims.current.values()]
        known += snapshot.objects(kinds.VOLUME_CLAIM).values()
        known += snapshot.objects(kinds.POD_GROUP).values()
        for obj in with_claims([*known, *added], LoadReport())[len(known) :]:
            snapshot.put(self._admission.storage(obj))
        return [snapshot.pods[pod.uid].pod for pod in added]

    def _distinct(self, obj: T) -> T:
        """With a name that is free in the snapshot, and a UID to go with it."""
        kind = kinds.kind_of(obj)
        name = _free_name(obj, self.snapshot.objects(kind))
        uid = made_up_uid(kind.name, obj.namespace, name)
        return obj.replace(metadata=obj.metadata.replace(name=name, uid=uid))

    def _lacking(self, pod: Pod, templates: _Templates) -> Iterator[str]:
        priority = pod.spec.priority_class_name
        if priority and priority not in self.snapshot.objects(kinds.PRIORITY_CLASS):
            yield f"PriorityClass {priority}"
        runtime = (pod.spec.model_extra or {}).get("runtimeClassName")
        if runtime and str(runtime) not in self._runtimes:
            yield f"RuntimeClass {runtime}"
        for entry in pod.spec.resource_claims:
            name = entry.resource_claim_template_name
            if name and f"{pod.namespace}/{name}" not in templates:
                yield f"ResourceClaimTemplate {pod.namespace}/{name}"


def _by_key(objects: Sequence[Object], model: type[T]) -> dict[str, T]:
    return {obj.key: obj for obj in objects if isinstance(obj, model)}


def _family(pod: Pod) -> _Family:
    owner = next((ref for ref in pod.metadata.owner_references if ref.controller), None)
    if owner is None:
        return "Pod", pod.namespace, pod.name
    if owner.kind == "ReplicaSet" and (suffix := pod.labels.get("pod-template-hash")):
        return "Deployment", pod.namespace, owner.name.removesuffix(f"-{suffix}")
    return owner.kind, pod.namespace, owner.name


def _interchangeable(
    made: Sequence[Object], claims: dict[str, ResourceClaim], templates: _Templates
) -> Iterator[tuple[_Family, list[Pod]]]:
    """Pods that were written out may share a controller and still differ. Those go by name."""

    def needs(pod: Pod) -> object:
        requests = {c.name: c.resources.requests for c in pod.spec.containers}
        nodes = pod.spec.node_selector, pod.spec.affinity.node_affinity.required
        return _wanted_specs(pod, claims, templates), requests, nodes

    families: dict[_Family, list[Pod]] = defaultdict(list)
    for pod in _by_key(made, Pod).values():
        families[_family(pod)].append(pod)
    for family, pods in families.items():
        first = needs(pods[0])
        if all(needs(pod) == first for pod in pods[1:]):
            yield family, pods
        else:
            yield from ((("Pod", pod.namespace, pod.name), [pod]) for pod in pods)


def _wanted_specs(
    pod: Pod, claims: dict[str, ResourceClaim], templates: _Templates
) -> dict[str, Any]:
    specs = {}
    for entry in pod.spec.resource_claims:
        claim = claims.get(f"{pod.namespace}/{entry.resource_claim_name}")
        template = templates.get(f"{pod.namespace}/{entry.resource_claim_template_name}")
        spec = claim.spec if claim else template.spec.spec if template else None
        specs[entry.name] = spec and _demand(spec)
    return specs


def _demand(spec: ClaimSpec) -> dict[str, Any]:
    """Equal for a claim as it was written and as the API server has filled it in."""
    demand = spec.wire()
    for request in demand.get("devices", {}).get("requests", ()):
        for option in (request.get("exactly", {}), *request.get("firstAvailable", ())):
            for toleration in option.get("tolerations", ()):
                toleration.setdefault("operator", "Equal")
    return demand


def _free_name(obj: Object, keys: Collection[str]) -> str:
    names = (f"{obj.name}-{number}" if number > 1 else obj.name for number in count(1))
    return next(name for name in names if f"{obj.namespace}/{name}" not in keys)
