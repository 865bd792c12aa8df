"""What the hub stores. The CRDs are in manifests/chart/fleet-crds/."""

import hashlib
import json
from typing import Literal

from dra.api.base import GROUP, GROUP_VERSION, Condition, Model, Object
from dra.api.kinds import Kind
from dra.api.selectors import LabelSelector

_INVENTORY_VERSION = "multicluster.x-k8s.io/v1alpha1"
PLACEMENT_LABEL = f"{GROUP}/placement"


class Policy(Model):
    """A Placement's `spec.policy`: which clusters to select, and how many."""

    type: Literal["PickAll", "PickN", "PickFixed"] = "PickAll"
    number_of_clusters: int | None = None
    cluster_names: tuple[str, ...] = ()
    cluster_selector: LabelSelector = LabelSelector()
    spread_by: str = ""

    @property
    def wanted(self) -> int:
        """How many clusters satisfy it."""
        if self.number_of_clusters is not None:
            return self.number_of_clusters
        return len(self.cluster_names) or 1


class PlacementSpec(Model):
    # Text, so that the manifest reader's limits on size and depth apply before anything else.
    workload: str
    policy: Policy = Policy()

    @property
    def policy_hash(self) -> str:
        """Bindings store it, so it must never change. The number only adds or withdraws."""
        policy = self.policy.replace(number_of_clusters=None).wire()
        return digest(json.dumps(policy, sort_keys=True))


class ClusterDecision(Model):
    cluster: str
    selected: bool
    reason: str = ""


class PlacementCondition(Condition):
    observed_generation: int = 0


class PlacementStatus(Model):
    decisions: tuple[ClusterDecision, ...] = ()
    conditions: tuple[PlacementCondition, ...] = ()


class Placement(Object):
    spec: PlacementSpec
    status: PlacementStatus = PlacementStatus()


class BindingSpec(Model):
    cluster: str
    # What was promised, whatever the Placement has been changed to since.
    workload: str
    policy_hash: str
    # Grows with each promise on the hub. Plans keep the promises in this order.
    sequence: int = 0


class BindingStatus(Model):
    in_use: bool = False
    score: int = 0
    reason: str = ""


class PlacementBinding(Object):
    spec: BindingSpec
    status: BindingStatus = BindingStatus()

    @property
    def empty(self) -> bool:
        """Created, but not yet given a workload. It selects no cluster and holds no room."""
        return not self.spec.workload

    @property
    def seniority(self) -> tuple[bool, int, str]:
        """The order in which promises are kept."""
        return not self.status.in_use, self.spec.sequence, self.key


class ProfileStatus(Model):
    conditions: tuple[Condition, ...] = ()


class ClusterProfile(Object):
    """Its access providers are left unread: they name addresses, files and programs."""

    status: ProfileStatus = ProfileStatus()

    @property
    def unhealthy(self) -> bool:
        conditions = self.status.conditions
        return any((c.type, c.status) == ("ControlPlaneHealthy", "False") for c in conditions)


class ProfileReference(Model):
    name: str
    namespace: str = ""


class PublishedCluster(Model):
    """One entry of a PlacementDecision."""

    cluster_profile_ref: ProfileReference
    reason: str = ""


class PlacementDecision(Object):
    decisions: tuple[PublishedCluster, ...] = ()


PLACEMENT = Kind("Placement", "placements", Placement, GROUP_VERSION, True)
BINDING = Kind("PlacementBinding", "placementbindings", PlacementBinding, GROUP_VERSION, True)
PROFILE = Kind("ClusterProfile", "clusterprofiles", ClusterProfile, _INVENTORY_VERSION, True)
DECISION = Kind(
    "PlacementDecision", "placementdecisions", PlacementDecision, _INVENTORY_VERSION, True
)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:10]
