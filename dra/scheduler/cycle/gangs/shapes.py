"""Which members of a gang are alike, so that one can answer for the others."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from operator import is_

from dra.api.pods import Pod
from dra.scheduler.claims.negotiation import own_context
from dra.scheduler.cycle.decision import Decision
from dra.scheduler.framework.signatures import spec_fields
from dra.scheduler.snapshot.node_numbers import NodeNumbers
from dra.scheduler.snapshot.nodes import PodInfo
from dra.scheduler.snapshot.snapshot import Snapshot

_HOSTNAME = "kubernetes.io/hostname"
# The plugins that say the same of alike members, and that no member's coming makes more lenient.
JUDGE_ALIKE = frozenset(
    {
        *("KnownFields", "NodeUnschedulable", "TaintToleration", "NodeAffinity", "Gangs"),
        *("NodeDeclaredFeatures", "NodePorts", "NodeResourcesFit", "DynamicResources"),
        *("DeviceNodeResources", "KeepRoom", "DeviceQuotas"),
    }
)


@dataclass(eq=False)
class MemberShape:
    """Alike members, and what the plugins of JUDGE_ALIKE say of the first."""

    pods: Sequence[Pod]
    decision: Decision
    # For each node, no fewer than it can take of them.
    room: NodeNumbers = field(default_factory=NodeNumbers)
    # The plugins that have had the last word on some node's room.
    limited_by: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _ShapeKey:
    """In a pod's memory, since a gang that waits is tried again and again."""

    sources: Sequence[object]
    key: Hashable


def alike_members(snapshot: Snapshot, members: Sequence[Pod]) -> list[list[Pod]]:
    groups: dict[Hashable, list[Pod]] = {}
    for pod in members:
        groups.setdefault(_key(snapshot, snapshot.pods[pod.uid]), []).append(pod)
    return list(groups.values())


def one_to_a_node(pod: Pod) -> bool:
    """Whether it keeps pods like itself off its node."""
    return any(_host_ports(pod)) or any(
        term.label_selector
        and term.label_selector.matches(pod.labels)
        and term.topology_key == _HOSTNAME
        and not (term.namespaces or term.namespace_selector)
        for term in pod.spec.affinity.pod_anti_affinity.required
    )


def follow_the_first(members: Sequence[Pod]) -> bool:
    """Whether the node of one member may decide where others can go."""
    claims = [key for pod in members for key in set(pod.claim_keys())]
    volumes = [
        volume.persistent_volume_claim.claim_name
        for pod in members
        for volume in pod.spec.volumes
        if volume.persistent_volume_claim
    ]
    return any(len(set(names)) < len(names) for names in (claims, volumes)) or any(
        pod.spec.affinity.pod_affinity.required for pod in members
    )


def keeps_to_its_node(first: Decision, alike: Sequence[Pod]) -> bool:
    """Whether the first of some alike members, as it is placed, draws all to its own node."""
    shared = set(alike[0].claim_keys()).intersection(alike[-1].claim_keys())
    claims = first.placement.claims if first.placement else ()
    reaches = (new.node_selector for claim, new in claims if new and claim.key in shared)
    return any(
        term.match_fields for reach in reaches if reach for term in reach.node_selector_terms
    ) or any(
        term.topology_key == _HOSTNAME
        and term.label_selector
        and term.label_selector.matches(first.pod.labels)
        for term in first.pod.spec.affinity.pod_affinity.required
    )


def _key(snapshot: Snapshot, info: PodInfo) -> Hashable:
    pod = info.pod
    if own_context(snapshot, pod) or snapshot.claims.extended_claims(pod.uid):
        return pod.uid
    own, named = [], []
    for key in pod.claim_keys():
        claim = snapshot.claims.current.get(key)
        if claim and not claim.status.allocation and len(snapshot.claim_users[key]) == 1:
            own.append(claim.spec)
        else:
            named.append(key)
    sources = (pod.spec, *own)
    known = info.memory.get(_ShapeKey)
    if not (known and len(known.sources) == len(sources) and all(map(is_, known.sources, sources))):
        asked = (
            spec_fields(pod, "node_selector", "affinity", "tolerations"),
            frozenset(info.requests.items()),
            *_host_ports(pod),
            *(spec.model_dump_json(exclude_defaults=True) for spec in own),
        )
        known = info.memory.put(_ShapeKey(sources, asked))
    return known.key, *named


def _host_ports(pod: Pod) -> list[int]:
    ports = (port.host_port for container in pod.spec.containers for port in container.ports)
    return [port for port in ports if port > 0]
