"""The Pods and Nodes that guests read. All the guests of a scheduler share them.

A second, protobuf watch runs beside each informer, and either may be ahead. Bytes that are older
than the snapshot's object are never handed to a cycle: its pod waits, and their arrival wakes it.
"""

from collections import Counter
from typing import cast

from dra.api import kinds
from dra.api.cluster import Node
from dra.api.pods import Pod
from dra.runtime.lifecycle import background, forever
from dra.scheduler.cluster.connection import UNFINISHED, ClusterConnection
from dra.scheduler.snapshot.changes import Change
from dra.scheduler.wasm import messages
from dra.scheduler.wasm.events import NODE_CONDITION, PROTOBUF_ARRIVED
from dra.scheduler.wasm.protobuf_informer import ProtobufInformer


class ProtobufCache:
    def __init__(self, live: ClusterConnection) -> None:
        self._live = live
        self.pods = ProtobufInformer(live.client, kinds.POD, self._wake_for)
        self._nodes = ProtobufInformer(live.client, kinds.NODE, self._node_changed)
        self._known_nodes = live.informer(kinds.NODE).objects
        # The informers that any guest reads.
        self._wanted: set[ProtobufInformer] = set()
        self._lagging_nodes: set[str] = set()
        # By the key of each pod that waits: that of the pod whose bytes it needs, or "" for nodes.
        self._needs: dict[str, str] = {}
        self._needed_by: dict[str, set[str]] = {}
        self._node_list: bytes | None = None
        # By node name: each image's size. Read again when asked for, if the node is outdated.
        self._images: dict[str, dict[str, int]] = {}
        self._outdated_images: set[str] = set()
        self._nodes_with_image: Counter[str] = Counter()
        live.informer(kinds.POD).subscribe(self._pod_informed)
        live.informer(kinds.NODE).subscribe(self._node_informed)

    @staticmethod
    def of(live: ClusterConnection) -> "ProtobufCache":
        if ProtobufCache not in live.services:
            live.services[ProtobufCache] = ProtobufCache(live)
        return cast(ProtobufCache, live.services[ProtobufCache])

    def want_nodes(self) -> None:
        self._wanted.add(self._nodes)

    def want_pods(self, *, placed_too: bool) -> None:
        if placed_too:
            self.pods.params = UNFINISHED
        elif self.pods not in self._wanted:
            self.pods.params = {"fieldSelector": "spec.nodeName="}
        self._wanted.add(self.pods)

    async def run(self) -> None:
        async with background() as tasks:
            for informer in self._wanted:
                tasks.start(informer.run())
            await forever()

    def pod(self, wanted: Pod, waiter: Pod) -> bytes | None:
        """If there are no current bytes, `waiter` is woken when that may have changed."""
        data = self.pods.get(wanted)
        if data is None:
            self._wait(waiter.key, wanted.key)
        return data

    def nodes_are_current(self, waiter: Pod) -> bool:
        """If not, `waiter` is woken when they are."""
        if self._lagging_nodes:
            self._wait(waiter.key, "")
        return not self._lagging_nodes

    def node(self, name: str) -> bytes:
        """Empty for a node that the snapshot does not have."""
        known = self._nodes.objects.get(name)
        return known.data if known and name in self._known_nodes else b""

    def node_list(self) -> bytes:
        if self._node_list is None:
            nodes = filter(None, map(self.node, self._known_nodes))
            self._node_list = messages.ObjectList(items=nodes).SerializeToString()
        return self._node_list

    def image_states(self, name: str) -> dict[str, dict[str, int]]:
        while self._outdated_images:
            outdated = self._outdated_images.pop()
            self._forget_images(outdated)
            self._images[outdated] = _image_sizes(self.node(outdated))
            self._nodes_with_image.update(self._images[outdated].keys())
        return {
            image: {"Size": size, "NumNodes": self._nodes_with_image[image]}
            for image, size in self._images.get(name, {}).items()
        }

    def _forget_images(self, name: str) -> None:
        for image in self._images.pop(name, ()):
            self._nodes_with_image[image] -= 1
            if not self._nodes_with_image[image]:
                del self._nodes_with_image[image]

    def _pod_informed(self, old: Pod | None, new: Pod | None) -> None:
        if pod := new or old:
            if new is None:
                self._stop_waiting(pod.key)
            self._wake_for(pod.key)

    def _wake_for(self, key: str) -> None:
        if waiters := self._needed_by.pop(key, None):
            for waiter in waiters:
                del self._needs[waiter]
            self._live.notify(Change(PROTOBUF_ARRIVED, None, waiters))

    def _node_informed(self, old: Node | None, new: Node | None) -> None:
        if old and new and _conditions(old) != _conditions(new):
            self._live.notify(Change(NODE_CONDITION, old, new))
        if (node := new or old) and self._nodes in self._wanted:
            self._node_changed(node.name)

    def _node_changed(self, name: str) -> None:
        self._node_list = None
        node = self._known_nodes.get(name)
        if node:
            self._outdated_images.add(name)
        else:
            self._outdated_images.discard(name)
            self._forget_images(name)
        if node and self._nodes.get(node) is None:
            self._lagging_nodes.add(name)
        else:
            self._lagging_nodes.discard(name)
        if not self._lagging_nodes:
            self._wake_for("")

    def _wait(self, waiter: str, need: str) -> None:
        self._stop_waiting(waiter)
        self._needs[waiter] = need
        self._needed_by.setdefault(need, set()).add(waiter)

    def _stop_waiting(self, waiter: str) -> None:
        if (need := self._needs.pop(waiter, None)) is not None:
            self._needed_by[need].remove(waiter)
            if not self._needed_by[need]:
                del self._needed_by[need]


def _conditions(node: Node) -> dict[str, str]:
    return {condition.type: condition.status for condition in node.status.conditions}


def _image_sizes(node: bytes) -> dict[str, int]:
    images = messages.Node.FromString(node).status.images
    return {
        name.decode(errors="replace"): image.size_bytes for image in images for name in image.names
    }
