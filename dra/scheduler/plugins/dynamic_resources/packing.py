"""The `pack` strategy: learns the mix of pods from the snapshot, and keeps room for it."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from dra.api import kinds
from dra.api.claims import MOST_RESULTS, DeviceClass, ExactRequest, ResourceClaim
from dra.devices.placement.placer import Demand
from dra.devices.room.cards import Alternatives
from dra.devices.room.measure import NodeRoom
from dra.devices.room.meter import RoomMeter
from dra.devices.room.shapes import PodShape, RequestShape, ShapeCounts
from dra.devices.solver.demand import DeviceFilter, DeviceMatcher, device_filter
from dra.devices.solver.packing import DeviceLosses
from dra.scheduler.snapshot.nodes import NodeInfo, PodInfo
from dra.scheduler.snapshot.requests import Amounts
from dra.scheduler.snapshot.snapshot import Snapshot

_MIB = 2**20


class KnownPods:
    """The shapes of the running and waiting pods that ask for devices. Catches up when read."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._counts = ShapeCounts()
        # By UID: the pod's shape, and what of the pod that was read from.
        self._counted: dict[str, tuple[PodShape | None, object]] = {}
        self._changed = set(snapshot.pods)
        snapshot.watch_pods(self._note_pod)
        snapshot.watch_objects(kinds.CLAIM, self._note_claim)
        snapshot.watch_objects(kinds.DEVICE_CLASS, self._note_class)

    def counts(self) -> ShapeCounts:
        changed, self._changed = self._changed, set()
        for uid in changed:
            info = self._snapshot.pods.get(uid)
            source = info and (info.requests, info.pod.claim_keys())
            if info is None or source != self._counted.get(uid, (None, None))[1]:
                self._forget(uid)
                if info:
                    shape, _ = self._counted[uid] = self._shape(info), source
                    if shape:
                        self._counts.add(shape, +1)
        return self._counts

    def _forget(self, uid: str) -> None:
        if shape := self._counted.pop(uid, (None, None))[0]:
            self._counts.add(shape, -1)

    def _note_pod(self, uid: str) -> None:
        if uid in self._snapshot.pods or uid in self._counted:
            self._changed.add(uid)
        else:
            self._changed.discard(uid)

    def _note_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        """Its spec cannot change."""
        if (claim := old or new) and not (old and new and old.uid == new.uid):
            for key in self._snapshot.claim_users.get(claim.key, ()):
                if pod := self._snapshot.objects(kinds.POD).get(key):
                    self._forget(pod.uid)
                    self._note_pod(pod.uid)

    def _note_class(self, old: DeviceClass | None, new: DeviceClass | None) -> None:
        if not (old and new and old.spec == new.spec):
            for uid in list(self._counted):
                self._forget(uid)
            self._changed = set(self._snapshot.pods)

    def _shape(self, info: PodInfo) -> PodShape | None:
        classes = self._snapshot.objects(kinds.DEVICE_CLASS)
        wanted: Counter[DeviceFilter] = Counter()
        for exact in self._requests(info):
            if (device_class := classes.get(exact.device_class_name)) and _takes_some(exact):
                wanted[device_filter(exact, device_class)] += exact.count or 1
        requests = tuple(RequestShape.of(*each) for each in wanted.items())
        return PodShape(*_asked(info.requests), requests) if requests else None

    def _requests(self, info: PodInfo) -> Iterator[ExactRequest]:
        """Of alternatives, the one that the pod prefers."""
        pod, snapshot = info.pod, self._snapshot
        for name in dict.fromkeys(map(pod.claim_name, pod.spec.resource_claims)):
            claim = snapshot.claims.current.get(f"{pod.namespace}/{name}")
            for request in claim.spec.devices.requests if claim else ():
                yield from (exact for _, exact in request.alternatives()[:1])
        for resource, name in snapshot.extended_resources.of(pod).items():
            yield ExactRequest(device_class_name=name, count=info.requests.get(resource, 1))


class Packing:
    """Changes nothing about where a pod fits: it only chooses among the places that there are."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._pods = KnownPods(snapshot)
        self._meter = RoomMeter(snapshot.devices)
        self._projection = self._meter.projection
        self._sizes = snapshot.group_nodes(lambda node: _offered(node.allocatable))
        self._rooms = snapshot.group_nodes(self._room_on, by_pods=True)
        snapshot.devices.watch_nodes(self._rooms.note_change)

    def knows_device_pods(self) -> bool:
        return self._follow(())

    def best_nodes(self, info: PodInfo, demand: Demand | None, nodes: int) -> int:
        """Those of `nodes` on which the pod would cost the least room."""
        requests = _alternatives(demand.matcher) if demand else ()
        if requests is None or not self._follow(requests):
            return nodes
        rooms = list(self._rooms.among(nodes))
        if len(rooms) == 1:
            return nodes
        return self._meter.best_nodes(rooms, *_asked(info.requests), requests)

    def device_losses(self, demand: Demand, node: str) -> DeviceLosses:
        if (requests := _alternatives(demand.matcher)) and self._follow(requests):
            return self._meter.device_losses(node, requests)
        return ()

    def _follow(self, requests: Alternatives) -> bool:
        if not (mix := self._pods.counts().mix()):
            return False
        sizes = {size for size, _ in self._sizes.among(self._snapshot.index.all)}
        known = self._meter.follow(mix, sizes, requests)
        if self._projection != self._meter.projection:
            self._projection = self._meter.projection
            for name in self._snapshot.nodes:
                self._rooms.note_change(name)
        return known

    def _room_on(self, node: NodeInfo) -> NodeRoom:
        cards = self._meter.cards_on(node.name)
        if not cards.counts:
            return NodeRoom(0, 0, cards)
        (cpu, memory), used = _offered(node.allocatable), _asked(node.requested)
        return NodeRoom(max(cpu - used[0], 0), max(memory - used[1], 0), cards)


@lru_cache(1024)
def _alternatives(matcher: DeviceMatcher) -> Alternatives | None:
    """None if it wants all that match, which leaves little to choose."""
    requests = [each for each in matcher.requirements.requests if not each[0].admin]
    if any(option.wanted is None for options in requests for option in options):
        return None
    return tuple(
        tuple(RequestShape.of(matcher.filters[o.number], o.wanted or 1) for o in options)
        for options in requests
    )


def _takes_some(exact: ExactRequest) -> bool:
    amounts = [exact.count, *(each.nanos for each in exact.capacity.requests.values())]
    possible = min(amounts) >= 0 and exact.count <= MOST_RESULTS
    return possible and exact.allocation_mode != "All" and not exact.admin_access


def _offered(amounts: Amounts) -> tuple[int, int]:
    return amounts.get("cpu", 0), amounts.get("memory", 0) // _MIB


def _asked(amounts: Amounts) -> tuple[int, int]:
    return amounts.get("cpu", 0), -(-amounts.get("memory", 0) // _MIB)
