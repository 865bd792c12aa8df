"""Runs drivers on a node: their sockets, their discovery and their ResourceSlices."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from dra.api import kinds
from dra.api.cluster import Node
from dra.api.errors import InputError
from dra.kube import ApiError, Client, connect
from dra.node import claims
from dra.node.cdi import CdiSpecs
from dra.node.checkpoint import Checkpoint
from dra.node.discovery import Discovery
from dra.node.driver import Claim, ClaimError, Driver
from dra.node.health import HealthFeed
from dra.node.pool import StoredPool
from dra.node.preparer import ClaimRef, Preparer
from dra.node.publisher import Publisher
from dra.node.service import DraService
from dra.node.sockets import Sockets
from dra.node.telemetry import NodeTelemetry
from dra.runtime.health import listening
from dra.runtime.lifecycle import Background, background, forever, run_until_signalled
from dra.runtime.overrides import check_overrides
from dra.telemetry.tracing import Tracing

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_DOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_SWEEP_INTERVAL = 300.0
_STOP_PATIENCE = 10.0


class NodeServer:
    """Serves `drivers` to the kubelet of `node`, and publishes their devices.

    The cluster is found as kubectl finds it. `interval` is the seconds between discoveries.
    `listen` is a HOST:PORT for /metrics, /healthz and /readyz.
    """

    def __init__(
        self,
        drivers: Sequence[Driver],
        *,
        node: str,
        kubeconfig: str | Path | None = None,
        context: str | None = None,
        kubelet_dir: str | Path = "/var/lib/kubelet",
        cdi_dir: str | Path = "/var/run/cdi",
        interval: float = 10.0,
        listen: str | None = None,
        tracing: Tracing | None = None,
    ) -> None:
        _check_name("node", node, 253)
        for driver in drivers:
            if isinstance(driver, type):
                raise InputError(f"{driver.__name__} is a class. Pass an instance of it.")
            _check_name(f"{type(driver).__name__}.name", getattr(driver, "name", None), 63)
            check_overrides(driver, Driver, strictly_async=True)
        if not drivers or len({driver.name for driver in drivers}) < len(drivers):
            raise InputError("Give one or more drivers, each with a name of its own.")
        if not interval > 0:
            raise InputError(f"The interval must be more than 0 seconds, not {interval}.")
        folder = Path(kubelet_dir).absolute()
        self._drivers = [(driver, Sockets(folder, driver.name)) for driver in drivers]
        self._node = node
        self._connect = partial(connect, kubeconfig, context)
        self._cdi_dir = Path(cdi_dir).absolute()
        self._interval = interval
        self._address = listen
        self._telemetry = NodeTelemetry(node, [each.name for each in drivers], tracing or Tracing())

    def run(self) -> None:
        """Serve until SIGINT or SIGTERM. Raises InputError if it cannot start."""

        async def main() -> None:
            async with self.serving():
                await forever()

        run_until_signalled(main())

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        """Serve for the length of a block, which starts after the first try to publish."""
        async with (
            listening(self._address) as health,
            self._connect() as client,
            AsyncExitStack() as exits,
        ):
            exits.push_async_callback(self._telemetry.tracer.flush)
            client.served.require_claims()
            try:
                await self._read_node(client)
            except (ApiError, ClaimError) as error:
                raise InputError(
                    f"Cannot read the node: {error}. Check its name, and that this account may "
                    "get nodes."
                ) from error
            tasks = await exits.enter_async_context(background())
            feeds = [await self._listen(*each, client, exits, tasks) for each in self._drivers]
            # Every socket is open by now, so a slow discovery keeps no claim waiting.
            health.program = self._telemetry
            first_tries = [
                tasks.start(self._discover(driver, feed, client, tasks))
                for (driver, _), feed in zip(self._drivers, feeds, strict=True)
            ]
            await asyncio.wait(first_tries)
            self._telemetry.ready.set()
            yield

    async def _listen(
        self,
        driver: Driver,
        sockets: Sockets,
        client: Client,
        exits: AsyncExitStack,
        tasks: Background,
    ) -> HealthFeed:
        exits.enter_context(sockets.owned())
        specs = CdiSpecs(self._cdi_dir, driver.name)
        specs.check_folder()
        look_up = partial(self._look_up, client, driver.name)
        checkpoint = Checkpoint(sockets.folder / "claims")
        preparer = Preparer(driver, look_up, checkpoint, specs, _boot_id(), self._telemetry)
        exits.push_async_callback(preparer.close, _STOP_PATIENCE)
        exits.callback(tasks.start(_sweep(preparer)).cancel)
        service = DraService(preparer, partial(self._kubelet_version, client))
        feed = HealthFeed(self._node, self._interval)
        await exits.enter_async_context(sockets.serving([*service.handlers(), *feed.handlers()]))
        return feed

    async def _discover(
        self, driver: Driver, feed: HealthFeed, client: Client, tasks: Background
    ) -> None:
        # A driver of negotiated devices needs no access to slices, and 1.30 has none of our kind.
        if type(driver).discover is not Driver.discover and kinds.SLICE in client.served:
            publisher = Publisher(StoredPool(client, driver.name, self._node))
            tasks.start(publisher.run())
            first: asyncio.Future[bool] = asyncio.Future()
            tasks.start(
                Discovery(driver, feed.update, publisher.publish).run(self._interval, first)
            )
            if await first:
                await publisher.tried.wait()

    async def _look_up(self, client: Client, driver: str, ref: ClaimRef) -> Claim:
        if not (_DOMAIN.fullmatch(ref.namespace) and _DOMAIN.fullmatch(ref.name)):
            raise ClaimError("no claim can have that name")
        try:
            claim = await client.get(kinds.CLAIM, ref.namespace, ref.name)
            if claim:
                self._telemetry.tracer.sampled(claim)  # We may be the first to trace it.
            return claims.view(claim, ref.uid, driver, await self._read_node(client))
        except ApiError as error:
            raise ClaimError(f"the API server: {error}") from error

    async def _read_node(self, client: Client) -> Node:
        if node := await client.get(kinds.NODE, "", self._node):
            return node
        raise ClaimError(f"the cluster has no node {self._node}")

    async def _kubelet_version(self, client: Client) -> tuple[int, int]:
        # A node that has no kubelet, as in a test, is taken to match its control plane.
        node = await self._read_node(client)
        version = node.status.node_info.kubelet_version or client.served.release
        if found := re.match(r"v?([0-9]+)\.([0-9]+)", version):
            return int(found[1]), int(found[2])
        raise ClaimError(f"node {self._node} has the unreadable kubeletVersion {version!r}")


async def _sweep(preparer: Preparer) -> None:
    while True:
        await preparer.sweep()
        await asyncio.sleep(_SWEEP_INTERVAL)


def _boot_id() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:  # Not Linux. Taking each start for a reboot only repeats prepare.
        return str(uuid.uuid4())


def _check_name(what: str, name: object, longest: int) -> None:
    if not (isinstance(name, str) and len(name) <= longest and _DOMAIN.fullmatch(name)):
        raise InputError(
            f"{what} must be a lower-case DNS name of at most {longest} characters, not {name!r}."
        )
