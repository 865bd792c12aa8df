"""What the API server, the controller manager and drivers would do, done to a snapshot instead."""

from collections.abc import Collection, Iterable, Sequence

from dra.api import kinds
from dra.api.base import Object, ObjectMeta, OwnerReference
from dra.api.claims import (
    ALLOCATION_MODE_ANNOTATION,
    ResourceClaim,
)
from dra.api.contexts import ClaimAnswer, ContextSpec, ContextStatus, PodSchedulingContext
from dra.api.pods import Pod, PodSpec
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.snapshot.node_resources import with_allocated_devices
from dra.scheduler.snapshot.snapshot import Snapshot

# No node can have this name, and no pod a higher priority.
UNSEEN_NODE = "(unseen)"
_STAYS = PodSpec(node_name=UNSEEN_NODE, priority=2**31 - 1)


def snapshot_of(objects: Sequence[Object]) -> Snapshot:
    """A pod that only a claim's `reservedFor` tells of is taken to run, and to stay.

    The live scheduler sees every pod, so for it such a claim is about to be released. Files, and a
    user's rights, often leave pods out.
    """
    known = {obj.uid for obj in objects if isinstance(obj, Pod)}
    snapshot = Snapshot(objects)
    _record_node_resources(snapshot)
    for claim in list(snapshot.claims.current.values()):
        for consumer in claim.status.reserved_for:
            if consumer.is_pod and consumer.uid not in known:
                known.add(consumer.uid)
                metadata = ObjectMeta(
                    name=f"({consumer.uid})", namespace=claim.namespace, uid=consumer.uid
                )
                snapshot.put(Pod(metadata=metadata, spec=_STAYS))
    return snapshot


def _record_node_resources(snapshot: Snapshot) -> None:
    """As their scheduler would have done, for pods that a file puts on a node with no status."""
    for info in list(snapshot.pods.values()) if snapshot.devices.takes_node_resources else ():
        pod = info.pod
        if pod.spec.node_name and not pod.status.node_resource_claims:
            snapshot.put(with_allocated_devices(snapshot.devices, pod, claims_of(snapshot, pod)))


def delete(snapshot: Snapshot, pod: Pod) -> None:
    if pod.uid in snapshot.pods:
        snapshot.remove(pod)
    snapshot.store(kinds.POD, pod.key, None)
    for claim in snapshot.claims.extended_claims(pod.uid):
        if not claim.status.reserved_for:
            snapshot.store(kinds.CLAIM, claim.key, None)


def on_their_way_out(
    snapshot: Snapshot, pod: Pod, nodes: Collection[str]
) -> tuple[list[Pod], list[ResourceClaim]]:
    """What a plugin counts on when it nominates these nodes and evicts nobody."""
    leaving = {uid for n in nodes for uid, info in snapshot.nodes[n].pods.items() if info.leaving}
    mask = snapshot.index.mask(nodes)
    abandoned = []
    for claim in (snapshot.claims.by_uid[uid] for uid in sorted(snapshot.claims.unheld)):
        allocation = claim.status.allocation
        reach = snapshot.index.select(allocation.node_selector if allocation else None)
        if reach & mask and claim.key not in pod.claim_keys():
            users = {each.uid for each in claim.status.reserved_for}
            leaving |= users & snapshot.pods.keys()
            if users and not users <= snapshot.pods.keys():
                abandoned.append(claim)
    if not (leaving or abandoned):  # Then it is a rule between pods, which spans nodes.
        leaving = {uid for uid, info in snapshot.pods.items() if _is_terminating(info.pod)}
    return sorted((snapshot.pods[uid].pod for uid in leaving), key=lambda p: p.key), abandoned


def _is_terminating(pod: Pod) -> bool:
    return pod.deleting and bool(pod.spec.node_name)


def spend_budgets(snapshot: Snapshot, victim: Pod) -> None:
    for budget in list(snapshot.objects(kinds.DISRUPTION_BUDGET).values()):
        selector, status = budget.spec.selector, budget.status
        if budget.namespace == victim.namespace and selector and selector.matches(victim.labels):
            left = max(status.disruptions_allowed - 1, 0)
            snapshot.put(budget.replace(status=status.replace(disruptions_allowed=left)))


def withdraw_refusal(snapshot: Snapshot, pod: Pod, node: str) -> None:
    """Drivers answer again once the claims that they named have been released."""
    if context := snapshot.objects(kinds.CONTEXT).get(pod.key):
        answers = tuple(
            answer.replace(unsuitable_nodes=tuple(n for n in answer.unsuitable_nodes if n != node))
            for answer in context.status.resource_claims
        )
        snapshot.put(context.replace(status=context.status.replace(resource_claims=answers)))


def hear_drivers(snapshot: Snapshot, pod: Pod) -> None:
    """As if the drivers had been asked about every node, and refused none but those so far."""
    owner = OwnerReference(uid=pod.uid, controller=True)
    metadata = ObjectMeta(name=pod.name, namespace=pod.namespace, owner_references=(owner,))
    context = snapshot.objects(kinds.CONTEXT).get(pod.key) or PodSchedulingContext(
        metadata=metadata
    )
    names = (entry.name for entry in pod.spec.resource_claims)
    answers = tuple(context.answer(name) or ClaimAnswer(name=name) for name in names)
    spec = ContextSpec(potential_nodes=tuple(snapshot.nodes))
    snapshot.put(context.replace(spec=spec, status=ContextStatus(resource_claims=answers)))


def await_first_consumer(snapshot: Snapshot, claims: Iterable[ResourceClaim]) -> None:
    """No driver runs to allocate an immediate claim, so it is planned like any negotiated one."""
    for claim in claims:
        if claim.immediate and not claim.status.allocation:
            annotations = dict(claim.metadata.annotations)
            annotations.pop(ALLOCATION_MODE_ANNOTATION, None)
            spec = claim.spec.replace(allocation_mode="WaitForFirstConsumer")
            metadata = claim.metadata.replace(annotations=annotations)
            snapshot.put(claim.replace(metadata=metadata, spec=spec))
