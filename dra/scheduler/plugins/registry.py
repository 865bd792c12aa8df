"""The built-in plugins, in the order in which they run. Other plugins go between the two lists."""

from dra.scheduler.framework import Plugin
from dra.scheduler.plugins.default_binder import DefaultBinder
from dra.scheduler.plugins.device_quotas.plugin import DeviceQuotas
from dra.scheduler.plugins.dynamic_resources.node_resources import DeviceNodeResources
from dra.scheduler.plugins.dynamic_resources.plugin import DynamicResources
from dra.scheduler.plugins.gangs import Gangs
from dra.scheduler.plugins.inter_pod_affinity import InterPodAffinity
from dra.scheduler.plugins.keep_room.plugin import KeepRoom
from dra.scheduler.plugins.known_fields import KnownFields
from dra.scheduler.plugins.node_affinity import NodeAffinity
from dra.scheduler.plugins.node_declared_features import NodeDeclaredFeatures
from dra.scheduler.plugins.node_ports import NodePorts
from dra.scheduler.plugins.node_resources_fit import NodeResourcesFit
from dra.scheduler.plugins.node_unschedulable import NodeUnschedulable
from dra.scheduler.plugins.node_volume_limits.plugin import NodeVolumeLimits
from dra.scheduler.plugins.planned_moves import PlannedMoves
from dra.scheduler.plugins.pod_topology_spread import PodTopologySpread
from dra.scheduler.plugins.preemption.plugin import DefaultPreemption
from dra.scheduler.plugins.priority_sort import PrioritySort
from dra.scheduler.plugins.scheduling_gates import SchedulingGates
from dra.scheduler.plugins.taint_toleration import TaintToleration
from dra.scheduler.plugins.volume_binding.plugin import VolumeBinding
from dra.scheduler.plugins.volume_restrictions import VolumeRestrictions
from dra.scheduler.plugins.volume_zone import VolumeZone

EARLY_PLUGINS: tuple[type[Plugin], ...] = (
    SchedulingGates,
    PrioritySort,
    KnownFields,
    NodeUnschedulable,
    TaintToleration,
    NodeAffinity,
    Gangs,
    PlannedMoves,
    NodeDeclaredFeatures,
    # Before the rules that evictions can satisfy, so that preemption passes over these nodes.
    VolumeZone,
    VolumeBinding,
    DeviceQuotas,
    KeepRoom,
    NodePorts,
    NodeResourcesFit,
    VolumeRestrictions,
    NodeVolumeLimits,
    PodTopologySpread,
    InterPodAffinity,
)
LATE_PLUGINS: tuple[type[Plugin], ...] = (
    DynamicResources,
    DeviceNodeResources,
    DefaultPreemption,
    DefaultBinder,
)
ESSENTIAL_PLUGINS = (Gangs, DeviceQuotas, DynamicResources, DeviceNodeResources)
