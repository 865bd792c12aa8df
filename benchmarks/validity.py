"""Checks what a run has left on the API server, with code that the scheduler does not share."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence

from benchmarks.loads import HOSTNAME, RESOURCE_API, ZONE
from benchmarks.rig import ALL_PODS, InvalidRun, Rig
from dra.testing.shapes import Object, name_of
from tests.support.allocation_checker import Checker, amount

_MOST_SHOWN = 5


async def require_valid(rig: Rig, cluster: Sequence[Object], pending: Collection[str] = ()) -> None:
    """`cluster` is the nodes, classes and slices. Exactly the `pending` pods may be unbound."""
    pods, claims = await rig.items(ALL_PODS), await rig.items(rig.all_claims)
    found = list(problems(cluster, pods, claims, pending))
    if found:
        raise InvalidRun(f"{len(found)} problem(s): {'; '.join(found[:_MOST_SHOWN])}")


def problems(
    cluster: Sequence[Object],
    pods: Sequence[Object],
    claims: Sequence[Object],
    pending: Collection[str] = (),
) -> Iterator[str]:
    nodes = {name_of(each): each for each in cluster if each["kind"] == "Node"}
    classes = [each for each in cluster if each["kind"] == "DeviceClass"]
    slices, on_node = defaultdict(list), defaultdict(list)
    for each in cluster:
        if (each["apiVersion"], each["kind"]) == (RESOURCE_API, "ResourceSlice"):
            slices[each["spec"]["nodeName"]].append(each)
    for pod in pods:
        node = pod["spec"].get("nodeName")
        if bool(node) == (name_of(pod) in pending):
            yield f"pod {name_of(pod)} is {'bound' if node else 'not bound'}"
        if node in nodes:
            on_node[node].append(pod)
        elif node:
            yield f"node {node} does not exist"

    unused = {name_of(claim): claim for claim in claims}
    for name, own in on_node.items():
        held = []
        for pod in own:
            for entry in pod["spec"].get("resourceClaims", ()):
                wanted = entry.get("source", entry)["resourceClaimName"]
                if claim := unused.pop(wanted, None):
                    held += [claim] if _allocation(claim) else []
                    yield from _unreserved(pod, claim)
                else:
                    yield f"pod {name_of(pod)} has no claim {wanted} of its own"
        # With a second node, an allocation that claims to be available there too is caught.
        labels = {name: nodes[name]["metadata"]["labels"], "another node": {}}
        checker = Checker(labels, slices[name], classes)
        yield from checker.problems(held, node=name) if classes else _far(checker, held, name)
        yield from _overfull(nodes[name], own)
    for name in unused:
        if _allocation(unused[name]):
            yield f"claim {name} has devices and no pod"
    yield from _too_close(nodes, on_node)


def _allocation(claim: Object) -> Object:
    return claim.get("status", {}).get("allocation") or {}


def _far(checker: Checker, negotiated: Sequence[Object], node: str) -> Iterator[str]:
    """The benchmark's allocators make each claim available on one node."""
    for claim in negotiated:
        allocation = _allocation(claim)
        selector = allocation.get("nodeSelector") or allocation.get("availableOnNodes")
        if not (selector and checker.reaches({"nodeSelector": selector}, node)):
            yield f"claim {name_of(claim)} is not available on {node}"


def _unreserved(pod: Object, claim: Object) -> Iterator[str]:
    status = claim.get("status", {})
    if not (status.get("allocation") and claim["metadata"].get("finalizers")):
        yield f"claim {name_of(claim)} lacks its allocation or its finalizer"
    if [each["uid"] for each in status.get("reservedFor", ())] != [pod["metadata"]["uid"]]:
        yield f"claim {name_of(claim)} is not reserved for its pod"


def _overfull(node: Object, pods: Sequence[Object]) -> Iterator[str]:
    used = Counter({"pods": len(pods)})
    for container in (container for pod in pods for container in pod["spec"]["containers"]):
        used.update({name: amount(n) for name, n in container["resources"]["requests"].items()})
    for resource, total in used.items():
        if total > amount(node["status"]["allocatable"][resource]):
            yield f"node {name_of(node)} is short of {resource}"


def _too_close(nodes: dict[str, Object], on_node: dict[str, list[Object]]) -> Iterator[str]:
    """A group's pods must be on different nodes, and within one of even over the zones."""
    places: dict[str, list[dict[str, str]]] = defaultdict(list)
    for name, pods in on_node.items():
        for pod in pods:
            if group := pod["metadata"].get("labels", {}).get("group"):
                places[group].append(nodes[name]["metadata"]["labels"])
    zones = {node["metadata"]["labels"][ZONE] for node in nodes.values()}
    for group, labels in places.items():
        if len({each[HOSTNAME] for each in labels}) < len(labels):
            yield f"two pods of group {group} share a node"
        counts = [sum(each[ZONE] == zone for each in labels) for zone in zones]
        if max(counts) - min(counts) > 1:
            yield f"group {group} is spread unevenly"
