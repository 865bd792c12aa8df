"""The controller's copy of the cluster, which all its drivers share."""

from typing import Any, Literal, NamedTuple

from dra.api import extension_views, kinds
from dra.api.claims import ResourceClaim
from dra.api.contexts import PodSchedulingContext
from dra.api.pods import Pod
from dra.api.routing import Negotiated, Unroutable, route
from dra.kube import Client, Informer
from dra.kube.claims import ClaimWriter
from dra.kube.events import Recorder
from dra.kube.pod_group_discovery import await_groups_once_named


class WorkKey(NamedTuple):
    """A pod by its namespace and name, or a claim by its UID."""

    kind: Literal["pod", "claim"]
    id: str


def is_live(pod: Pod) -> bool:
    return not (pod.finished or pod.deleting)


class ClusterCache:
    def __init__(self, client: Client, recorder: Recorder) -> None:
        self.client = client
        self.claims = Informer(client, kinds.CLAIM)
        self.pods = Informer(client, kinds.POD)
        self.nodes = Informer(client, kinds.NODE)
        self.contexts = Informer(client, kinds.CONTEXT)
        self.resource_classes = Informer(client, kinds.RESOURCE_CLASS)
        self.device_classes = Informer(client, kinds.DEVICE_CLASS)
        self._groups = {kind: Informer(client, kind, optional=True) for kind in kinds.POD_GROUPS}
        self.writer = ClaimWriter(client, self.claims)
        self.recorder = recorder
        self.claims_by_uid: dict[str, ResourceClaim] = {}
        # Goes up whenever a claim, or a pod that has claims, changes.
        self.changes = 0
        self._pods_by_claim: dict[str, dict[str, Pod]] = {}
        self.claims.subscribe(self._index_claim)
        self.pods.subscribe(self._index_pod)
        await_groups_once_named(self.pods, self._groups)

    @property
    def informers(self) -> list[Informer[Any]]:
        always: list[Informer[Any]] = [self.claims, self.pods, self.nodes, self.contexts]
        classes: list[Informer[Any]] = [self.resource_classes, self.device_classes]
        served = self.client.served
        groups = [e for e in self._groups.values() if e.kind in served or served.is_custom(e.kind)]
        return always + [each for each in classes if each.kind in served] + groups

    def pod_view(self, pod: Pod) -> extension_views.Pod:
        gang = extension_views.gang_of(pod, lambda kind: self._groups[kind].objects)
        return extension_views.Pod.of(pod, gang)

    def users(self, claim: ResourceClaim) -> list[Pod]:
        """The live pods that name the claim."""
        return [pod for pod in self._pods_by_claim.get(claim.key, {}).values() if is_live(pod)]

    def context_of(self, pod: Pod) -> PodSchedulingContext | None:
        """None also for one that an earlier pod of this name left behind."""
        context = self.contexts.objects.get(pod.key)
        return context if context and context.controlled_by(pod) and not context.deleting else None

    def selected_node(self, pod: Pod) -> str:
        """Where the pod's claims are wanted now, if anywhere."""
        current = self.pods.objects.get(pod.key)
        if current is None or current.uid != pod.uid or not is_live(current):
            return ""
        context = self.context_of(current)
        return current.spec.node_name or (context.spec.selected_node if context else "")

    def route_for(self, driver: str, claim: ResourceClaim) -> Negotiated | Unroutable | None:
        """None unless the claim waits for this driver. Unroutable if it does so in vain."""
        if claim.status.allocation or claim.deleting:
            return None
        negotiated, published = self.resource_classes.objects, self.device_classes.objects
        found = route(claim, negotiated, published)
        if not isinstance(found, Unroutable):
            return found if isinstance(found, Negotiated) and found.driver == driver else None
        names = claim.spec.class_names()
        if not all(name in negotiated or name in published for name in names):
            return None
        classes = (negotiated[name] for name in names if name in negotiated)
        drivers = {each.driver_name for each in classes if not each.structured_parameters}
        return found if driver in (claim.spec.controller, *drivers) else None

    def _index_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        self.changes += 1
        if new:
            self.claims_by_uid[new.uid] = new
        elif old:
            del self.claims_by_uid[old.uid]

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            for key in old.claim_keys():
                self.changes += 1
                del self._pods_by_claim[key][old.key]
                if not self._pods_by_claim[key]:
                    del self._pods_by_claim[key]
        if new:
            for key in new.claim_keys():
                self.changes += 1
                self._pods_by_claim.setdefault(key, {})[new.key] = new
