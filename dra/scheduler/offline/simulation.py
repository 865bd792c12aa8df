"""What the API server, the controller manager and drivers would do, done to a snapshot instead."""

from collections.abc import Iterable, Sequence

from dra.api import kinds
from dra.api.base import Object, ObjectMeta, OwnerReference
from dra.api.claims import (
    ALLOCATION_MODE_ANNOTATION,
    PUBLISHED_FINALIZER,
    ClaimStatus,
    ResourceClaim,
)
from dra.api.contexts import ClaimAnswer, ContextSpec, ContextStatus, PodSchedulingContext
from dra.api.pods import Pod, PodSpec
from dra.scheduler.snapshot.claims import releasable
from dra.scheduler.snapshot.snapshot import Snapshot, on_node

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
    for claim in list(snapshot.claims.current.values()):
        for consumer in claim.status.reserved_for:
            if consumer.is_pod and consumer.uid not in known:
                known.add(consumer.uid)
                metadata = ObjectMeta(
                    name=f"({consumer.uid})", namespace=claim.namespace, uid=consumer.uid
                )
                snapshot.put(Pod(metadata=metadata, spec=_STAYS))
    return snapshot


def claims_of(snapshot: Snapshot, pod: Pod) -> list[ResourceClaim]:
    """Those that exist."""
    return [claim for key in pod.claim_keys() if (claim := snapshot.claims.current.get(key))]


def bind(snapshot: Snapshot, pod: Pod, node: str) -> None:
    """Store what Reserve has assumed."""
    for claim in claims_of(snapshot, pod):
        snapshot.put(claim)
        snapshot.claims.forget(claim, pod)
    snapshot.put(on_node(pod, node))


def unreserve(snapshot: Snapshot, pod: Pod) -> None:
    for claim in claims_of(snapshot, pod):
        snapshot.claims.forget(claim, pod)
    snapshot.forget(pod)


def delete(snapshot: Snapshot, pod: Pod) -> None:
    """A claim is released with its last pod."""
    snapshot.store(kinds.POD, pod.key, None)
    for claim in snapshot.claims.reserved_for(pod.uid):
        others = tuple(each for each in claim.status.reserved_for if each.uid != pod.uid)
        if others or not releasable(claim):
            snapshot.put(claim.replace(status=claim.status.replace(reserved_for=others)))
        else:
            release(snapshot, claim)


def spend_budgets(snapshot: Snapshot, victim: Pod) -> None:
    for budget in list(snapshot.objects(kinds.DISRUPTION_BUDGET).values()):
        selector, status = budget.spec.selector, budget.status
        if budget.namespace == victim.namespace and selector and selector.matches(victim.labels):
            left = max(status.disruptions_allowed - 1, 0)
            snapshot.put(budget.replace(status=status.replace(disruptions_allowed=left)))


def release(snapshot: Snapshot, claim: ResourceClaim) -> None:
    finalizers = tuple(each for each in claim.metadata.finalizers if each != PUBLISHED_FINALIZER)
    metadata = claim.metadata.replace(finalizers=finalizers)
    snapshot.put(claim.replace(metadata=metadata, status=ClaimStatus()))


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
