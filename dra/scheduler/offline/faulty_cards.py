"""The tainted and unhealthy cards that bear on one pod."""

from collections.abc import Iterable, Iterator

from dra.api.pods import Pod
from dra.devices.inventory.slices import PoolKey
from dra.devices.inventory.views import view_pool
from dra.scheduler.claims.needs import claims_of
from dra.scheduler.offline.cards import Card, DeviceEntry, into_cards
from dra.scheduler.offline.device_health import DeviceHealth
from dra.scheduler.snapshot.snapshot import Snapshot

LEAVE_FAULTY_CARD = (
    "To get off a faulty device, delete the pod, and its claim too unless that is from a template."
)
_MOST_NAMED = 4


def own_faults(snapshot: Snapshot, pod: Pod) -> list[str]:
    """A sentence for each faulty card of which it holds something."""
    claims = claims_of(snapshot, pod)
    uids = {claim.uid for claim in claims}
    allocations = filter(None, (claim.status.allocation for claim in claims))
    pools = (PoolKey(r.driver, r.pool) for each in allocations for r in each.devices.results)
    health = DeviceHealth(snapshot, [pod])
    return [
        *(
            f"Its device {_fault(card)}."
            for card in _faulty(snapshot, pools, health)
            if any(holder.uid in uids for holder in card.holders)
        ),
        *(f"Its device {report.resource_id} is unhealthy." for _, report in health.unmatched),
    ]


def faults_on(snapshot: Snapshot, node: str) -> list[str]:
    """A sentence for each of the node's faulty cards that is in use, and so looks merely held."""
    pools = (pool.key for each in snapshot.devices.node_devices(node) for pool in each.pools)
    health = DeviceHealth(snapshot, (info.pod for info in snapshot.nodes[node].pods.values()))
    return [
        f"Device {_fault(card)}, and held by {', '.join(map(str, card.holders))}."
        for card in _faulty(snapshot, pools, health)
        if card.holders
    ][:_MOST_NAMED]


def _faulty(snapshot: Snapshot, pools: Iterable[PoolKey], health: DeviceHealth) -> Iterator[Card]:
    for pool in filter(None, map(snapshot.devices.pool, dict.fromkeys(pools))):
        devices = view_pool(pool, snapshot.devices.ledger).devices
        cards = into_cards([DeviceEntry.of(device, health) for device in devices])
        yield from (card for card in cards if card.faults)


def _fault(card: Card) -> str:
    return f"{card.main.device.pool}/{card.name} is {', and '.join(card.faults)}"
