"""Warning of owned drivers that the cluster does not have, such as a misspelt one."""

import asyncio
import logging
from typing import Any

from dra.api import kinds
from dra.api.kinds import Kind
from dra.kube.driver_names import UnknownDriver, unknown_drivers
from dra.scheduler.cluster.connection import ClusterConnection
from dra.scheduler.snapshot.snapshot import Snapshot

log = logging.getLogger(__name__)

# The driver that was meant may be installed after the scheduler.
_INTERVAL_SECONDS = 30.0


async def warn_of_unknown_drivers(snapshot: Snapshot, live: ClusterConnection) -> None:
    """Once the cluster is listed, and until cancelled. Each warning is given once."""

    def stored(kind: Kind[Any]) -> list[Any]:
        return list(live.informers[kind].objects.values()) if kind in live.informers else []

    warned: set[UnknownDriver] = set()
    while kinds.SLICE in live.informers:
        present = {each.spec.driver for each in stored(kinds.SLICE)}
        present |= {each.driver_name for each in stored(kinds.RESOURCE_CLASS)}
        owned = snapshot.claims.ownership.owned
        unknown = list(unknown_drivers(owned, present, stored(kinds.DEVICE_CLASS)))
        for each in unknown:
            if each not in warned:
                log.warning("%s", each.problem)
        warned = set(unknown)
        await asyncio.sleep(_INTERVAL_SECONDS)
