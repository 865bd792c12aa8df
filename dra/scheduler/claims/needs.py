"""What a pod's claims still need, sorted by who has to provide it."""

from dataclasses import dataclass, field, replace

from dra.api import kinds
from dra.api.claims import ResourceClaim
from dra.api.extended_resources import ExtendedClaim, extended_claim
from dra.api.pods import Pod
from dra.api.routing import Negotiated, Published, Unroutable, route
from dra.scheduler.claims.driver_waits import waiting_for_driver
from dra.scheduler.framework import Status
from dra.scheduler.snapshot.extended_resources import ClassNames
from dra.scheduler.snapshot.snapshot import Snapshot


@dataclass(frozen=True)
class NegotiatedClaim:
    claim: ResourceClaim
    # Its names within the pod, by which drivers answer.
    entries: list[str]
    route: Negotiated


@dataclass
class ClaimNeeds:
    allocated: list[ResourceClaim] = field(default_factory=list)
    negotiated: list[NegotiatedClaim] = field(default_factory=list)
    published: list[tuple[ResourceClaim, Published]] = field(default_factory=list)
    # Its claim is the last of `published`, and does not exist before PreBind.
    extended: ExtendedClaim | None = None

    @property
    def claims(self) -> list[ResourceClaim]:
        pending = [each.claim for each in self.negotiated] + [claim for claim, _ in self.published]
        return self.allocated + pending

    @property
    def drivers(self) -> set[str]:
        """Those that have yet to allocate."""
        return {each.route.driver for each in self.negotiated}


class NegotiatedElsewhere:
    """In a cycle's state: the pod's own scheduler sees to its negotiated claims."""


def route_in(snapshot: Snapshot, claim: ResourceClaim) -> Negotiated | Published | Unroutable:
    return route(
        claim, snapshot.objects(kinds.RESOURCE_CLASS), snapshot.objects(kinds.DEVICE_CLASS)
    )


def uses_devices(snapshot: Snapshot, pod: Pod) -> bool:
    """Whether it needs a claim on some node."""
    return bool(pod.spec.resource_claims or snapshot.extended_resources.of(pod))


def claims_of(snapshot: Snapshot, pod: Pod, node: str = "") -> list[ResourceClaim]:
    """Those that exist or are assumed. Given a node, also the one that would be made there."""
    claims = snapshot.claims
    found = {key: claim for key in pod.claim_keys() if (claim := claims.current.get(key))}
    found |= {claim.key: claim for claim in claims.extended_claims(pod.uid)}
    if claim := claim_to_make(snapshot, pod, node):
        found.setdefault(claim.key, claim)
    return list(found.values())


def claim_to_make(snapshot: Snapshot, pod: Pod, node: str) -> ResourceClaim | None:
    """For the extended resources that stand for devices on that node."""
    classes = _classes_on(snapshot, pod, node)
    return _extended_claim(snapshot, pod, classes).claim if classes else None


def leftover_claims(snapshot: Snapshot, pod: Pod) -> list[ResourceClaim]:
    """What an earlier attempt made for the pod's extended resources. It is never used again."""
    stored = snapshot.claims.stored
    claims = snapshot.claims.extended_claims(pod.uid)
    ours = claims and snapshot.extended_resources.makes_claim_for(pod)
    return [stored[claim.key] for claim in claims if claim.key in stored] if ours else []


def find_claims(snapshot: Snapshot, pod: Pod) -> list[tuple[ResourceClaim, list[str]]] | Status:
    """Each claim once, with its names within the pod; or why one cannot be used."""
    found: dict[str, tuple[ResourceClaim, list[str]]] = {}
    for entry in pod.spec.resource_claims:
        name, template = pod.claim_name(entry), entry.resource_claim_template_name
        if name is None:
            return Status.unresolvable(
                f"waiting for claim {entry.name} to be made from the template {template}; "
                "a missing template or a ResourceQuota can prevent that",
                _remedy_for_unmade_claims(snapshot, pod),
            )
        if not name:
            continue
        claim = snapshot.claims.current.get(f"{pod.namespace}/{name}")
        if claim is None:
            return Status.unresolvable(
                f"claim {name} does not exist",
                f"Create the ResourceClaim {name} in the pod's namespace.",
            )
        if claim.deleting:
            return Status.unresolvable(
                f"claim {name} is being deleted",
                f"Wait until {name} has gone, then create it again.",
            )
        if template and not claim.made_for(pod):
            return Status.unresolvable(
                f"claim {name} was not made for this pod",
                "Delete the pod and create it again, for a claim of its own.",
            )
        found.setdefault(name, (claim, []))[1].append(entry.name)
    return list(found.values())


def _remedy_for_unmade_claims(snapshot: Snapshot, pod: Pod) -> str:
    """Only the commands show it, and only they read templates. One failure holds up all claims."""
    for entry in pod.unmade_claims():
        template = entry.resource_claim_template_name
        if f"{pod.namespace}/{template}" not in snapshot.objects(kinds.CLAIM_TEMPLATE):
            return (
                f"Create the ResourceClaimTemplate {template} in the pod's namespace. If a "
                "ComputeDomain names it, check instead that its controller runs, which makes it."
            )
    return (
        "The template exists. Raise the ResourceQuota, or mend whatever else the pod's event "
        "FailedResourceClaimCreation names. With no such event, check that "
        "kube-controller-manager runs."
    )


def find_needs(
    snapshot: Snapshot, pod: Pod, most_consumers: int, node: str = ""
) -> ClaimNeeds | Status:
    """On this node; without one, what it needs on every node. Or what keeps the pod off."""
    found = find_claims(snapshot, pod)
    if isinstance(found, Status):
        return found
    needs = ClaimNeeds()
    for claim, entries in found:
        if claim.status.allocation:
            if objection := reservation_objection(claim, pod, most_consumers):
                return objection
            needs.allocated.append(claim)
            continue
        match route_in(snapshot, claim):
            case Unroutable(problem, remedy):
                return Status.unresolvable(f"claim {claim.name}: {problem}", remedy)
            case Negotiated(driver) if claim.immediate:
                return waiting_for_driver(
                    f"waiting for driver {driver} to allocate the immediate claim {claim.name}",
                    [claim],
                )
            case Negotiated() as negotiated:
                needs.negotiated.append(NegotiatedClaim(claim, entries, negotiated))
            case Published() if claim.finalizing_drivers:
                return _being_deallocated(claim)
            case Published() as published:
                needs.published.append((claim, published))
    return with_extended_claim(snapshot, pod, needs, _classes_on(snapshot, pod, node))


def with_extended_claim(
    snapshot: Snapshot, pod: Pod, needs: ClaimNeeds, classes: ClassNames
) -> ClaimNeeds | Status:
    """The needs on a node where these extended resources stand for devices."""
    if not classes:
        return needs
    extended = _extended_claim(snapshot, pod, classes)
    claim, resources = extended.claim, ", ".join(classes)
    taken = snapshot.claims.stored.get(claim.key)
    if taken and not taken.controlled_by(pod):
        return Status.unresolvable(
            f"another claim has the name {claim.name}, which it needs for {resources}",
            "Delete that claim, or delete the pod and create it again.",
        )
    match route_in(snapshot, claim):
        case Published() as published:
            return replace(
                needs, published=[*needs.published, (claim, published)], extended=extended
            )
        case Unroutable(problem, remedy):
            return Status.unresolvable(f"{resources} cannot be had: {problem}", remedy)
        case Negotiated(driver):
            return Status.unresolvable(
                f"{resources} cannot be had: a ResourceClass of driver {driver} hides its class",
                "Rename the ResourceClass, or ask for it in a ResourceClaimTemplate.",
            )


def _classes_on(snapshot: Snapshot, pod: Pod, node: str) -> ClassNames:
    extended, bit = snapshot.extended_resources, snapshot.index.bit(node)
    return extended.divide(extended.to_claim(pod), bit)[0][1] if bit else {}


def _extended_claim(snapshot: Snapshot, pod: Pod, classes: ClassNames) -> ExtendedClaim:
    extended = snapshot.extended_resources
    # Files do not tell their API server's version, so an old kubelet is taken as a sign of one.
    one_mapping = extended.one_mapping or bool(extended.old_kubelets())
    return extended_claim(pod, classes, one_mapping=one_mapping)


def reservation_objection(claim: ResourceClaim, pod: Pod, most_consumers: int) -> Status | None:
    """Why this allocated claim cannot be reserved for the pod now, if it cannot."""
    status = claim.status
    if status.deallocation_requested:
        return _being_deallocated(claim)
    if claim.is_reserved_for(pod):
        return None
    if status.reserved_for and status.allocation and not status.allocation.shareable:
        return Status.unresolvable(
            f"claim {claim.name} is in use, and cannot be shared", _stop_a_user(claim)
        )
    if len(status.reserved_for) >= most_consumers:
        return Status.unresolvable(
            f"claim {claim.name} has reached the limit of {most_consumers} pods in reservedFor",
            _stop_a_user(claim),
        )
    return None


def _stop_a_user(claim: ResourceClaim) -> str:
    return f"Stop a pod that uses {claim.name}, or give this pod a claim of its own."


def _being_deallocated(claim: ResourceClaim) -> Status:
    return waiting_for_driver(
        f"waiting for the driver of claim {claim.name} to deallocate it", [claim]
    )
