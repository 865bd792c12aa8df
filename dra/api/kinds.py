"""The kinds that dra reads, and the model of each."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from dra.api import claims, cluster, contexts, pod_groups, pods, quotas, slices, storage
from dra.api.base import GROUP_VERSION, Object

T_co = TypeVar("T_co", bound=Object, covariant=True)

RESOURCE_GROUP = "resource.k8s.io"
_STORAGE = "storage.k8s.io/v1"


@dataclass(frozen=True, eq=False)
class Kind(Generic[T_co]):
    """A kind's names in the API, and its model."""

    name: str
    plural: str
    model: type[T_co]
    # None for the kinds of DRA, whose version differs between clusters.
    api_version: str | None = None
    namespaced: bool = False
    # In place of `api_version`, for a kind that a cluster may lack. Best first.
    versions: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        version = self.api_version or next(iter(self.versions), f"{RESOURCE_GROUP}/")
        return version.rpartition("/")[0]

    def __repr__(self) -> str:
        return self.name


POD = Kind("Pod", "pods", pods.Pod, "v1", namespaced=True)
NODE = Kind("Node", "nodes", cluster.Node, "v1")
NAMESPACE = Kind("Namespace", "namespaces", cluster.Namespace, "v1")
PRIORITY_CLASS = Kind(
    "PriorityClass", "priorityclasses", cluster.PriorityClass, "scheduling.k8s.io/v1"
)
DISRUPTION_BUDGET = Kind(
    "PodDisruptionBudget", "poddisruptionbudgets", cluster.PodDisruptionBudget, "policy/v1", True
)

VOLUME = Kind("PersistentVolume", "persistentvolumes", storage.PersistentVolume, "v1")
VOLUME_CLAIM = Kind(
    "PersistentVolumeClaim", "persistentvolumeclaims", storage.PersistentVolumeClaim, "v1", True
)
STORAGE_CLASS = Kind("StorageClass", "storageclasses", storage.StorageClass, _STORAGE)
CSI_NODE = Kind("CSINode", "csinodes", storage.CsiNode, _STORAGE)
CSI_DRIVER = Kind("CSIDriver", "csidrivers", storage.CsiDriver, _STORAGE)
CSI_CAPACITY = Kind(
    "CSIStorageCapacity", "csistoragecapacities", storage.CsiStorageCapacity, _STORAGE, True
)
VOLUME_ATTACHMENT = Kind(
    "VolumeAttachment", "volumeattachments", storage.VolumeAttachment, _STORAGE
)

CLAIM = Kind("ResourceClaim", "resourceclaims", claims.ResourceClaim, namespaced=True)
CLAIM_TEMPLATE = Kind(
    "ResourceClaimTemplate", "resourceclaimtemplates", claims.ResourceClaimTemplate, None, True
)
DEVICE_CLASS = Kind("DeviceClass", "deviceclasses", claims.DeviceClass)
RESOURCE_CLASS = Kind("ResourceClass", "resourceclasses", claims.ResourceClass)
CONTEXT = Kind(
    "PodSchedulingContext", "podschedulingcontexts", contexts.PodSchedulingContext, None, True
)
SLICE = Kind("ResourceSlice", "resourceslices", slices.ResourceSlice)
TAINT_RULE = Kind("DeviceTaintRule", "devicetaintrules", slices.DeviceTaintRule)
QUOTA = Kind("DeviceQuota", "devicequotas", quotas.DeviceQuota, versions=(GROUP_VERSION,))


def _pod_group(model: type[T_co], group: str, *versions: str) -> Kind[T_co]:
    return Kind("PodGroup", "podgroups", model, None, True, tuple(f"{group}/{v}" for v in versions))


POD_GROUP = _pod_group(pod_groups.PodGroup, "scheduling.k8s.io", "v1beta1", "v1alpha3", "v1alpha2")
COSCHEDULING_GROUP = _pod_group(pod_groups.CoschedulingPodGroup, "scheduling.x-k8s.io", "v1alpha1")
VOLCANO_GROUP = _pod_group(pod_groups.VolcanoPodGroup, "scheduling.volcano.sh", "v1beta1")
POD_GROUPS: tuple[Kind[Any], ...] = (POD_GROUP, COSCHEDULING_GROUP, VOLCANO_GROUP)

ALL: tuple[Kind[Any], ...] = tuple(kind for kind in globals().values() if isinstance(kind, Kind))
BY_NAME = {kind.name: kind for kind in ALL if kind not in POD_GROUPS}
_BY_MODEL = {kind.model: kind for kind in ALL}

T = TypeVar("T", bound=Object)


def kind_of(obj: T) -> Kind[T]:
    return _BY_MODEL[type(obj)]
