"""Keeps a pod off nodes whose kubelet does not declare a feature that the pod uses."""

from collections.abc import Hashable, Iterable
from functools import cache

from dra.api.cluster import Node
from dra.scheduler.framework import ClusterEvent, CycleState, Plugin, Pod, Status, kinds
from dra.scheduler.framework.signatures import NodeLocal
from dra.scheduler.framework.status import Rejections
from dra.scheduler.snapshot.changes import WRITTEN


class NodeDeclaredFeatures(Plugin):
    def events(self) -> Iterable[ClusterEvent]:
        return [ClusterEvent(kinds.NODE, WRITTEN, _now_declares_all)]

    def signature(self, pod: Pod) -> Hashable:
        return NodeLocal(_needed(pod))

    def pre_filter(self, state: CycleState, pod: Pod) -> Status | None:
        return None if _needed(pod) else Status.skip()

    def filter_nodes(self, state: CycleState, pod: Pod, nodes: int) -> Rejections:
        declaring = self.handle.snapshot.index.declaring
        return [(nodes & ~declaring(feature), _undeclared(feature)) for feature in _needed(pod)]


def _needed(pod: Pod) -> tuple[str, ...]:
    spec = pod.spec
    containers = (*spec.init_containers, *spec.containers)
    uses = {
        "RestartAllContainersOnContainerExits": any(
            rule.action == "RestartAllContainers"
            for container in containers
            for rule in container.restart_policy_rules
        ),
        "UserNamespacesHostNetworkSupport": spec.host_network and not spec.host_users,
        "VolumeBindMountOptions": any(
            mount.bind_mount_options
            for container in containers
            for mount in container.volume_mounts
        ),
    }
    return tuple(feature for feature, used in uses.items() if used)


@cache
def _undeclared(feature: str) -> Status:
    return Status.unresolvable(
        f"node(s) didn't declare the feature {feature}",
        f"Upgrade a kubelet or turn on its gate for {feature}, or have the pod do without.",
    )


def _now_declares_all(pod: Pod, old: Node | None, new: Node) -> bool:
    needed = set(_needed(pod))
    had = old is not None and needed.issubset(old.status.declared_features)
    return not had and needed.issubset(new.status.declared_features)
