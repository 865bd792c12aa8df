"""The kubelet's side of the DRA protocol, for driving a node driver without a kubelet."""

import json
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import grpc

from dra.api.errors import InputError
from dra.node import DeviceFile, Mount, wire
from dra.testing.binaries import NEWEST, minor

_DEADLINE = 45
_LONGEST_TEMP_PATH = 16  # A socket's whole path has only about 100 bytes.


@dataclass(frozen=True)
class PreparedClaim:
    """A driver's answer for one claim, and what a container that uses all of it would get."""

    error: str
    devices: list[str]  # "request/pool/device", from 1.31 on
    env: dict[str, str]
    device_files: list[DeviceFile]
    mounts: list[Mount]


class Kubelet:
    """Registers drivers and calls them as that `version` of kubelet does, in a `with` block.

    Its `kubelet_dir` and `cdi_dir` are temporary folders, for a `NodeServer` to use. It starts
    no containers and watches no pods. A claim is its JSON object from the API server.
    """

    def __init__(self, version: str = NEWEST) -> None:
        release = minor(version)
        self._health = wire.HEALTH_V1 if release >= 37 else wire.HEALTH_V1ALPHA1
        self._service = wire.V1 if release > 33 else wire.V1BETA1 if release > 31 else wire.V1ALPHA3
        self._flat = (1, release) <= wire.LAST_FLAT_KUBELET
        self._endpoints: dict[str, str] = {}

    def __enter__(self) -> Self:
        short_enough = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_TEMP_PATH
        self.kubelet_dir = Path(tempfile.mkdtemp("", "dra-", None if short_enough else "/tmp"))
        self.cdi_dir = self.kubelet_dir / "cdi"
        self._registry = self.kubelet_dir / "plugins_registry"
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.kubelet_dir, ignore_errors=True)

    async def register(self) -> list[str]:
        """Register every driver that has a socket, and return their names."""
        self._endpoints.clear()
        for socket in sorted(self._registry.glob("*.sock")):
            info = await self._call(
                socket, f"/{wire.REGISTRATION}/GetInfo", wire.InfoRequest(), wire.Info
            )
            wanted = wire.OFFERS[self._service]
            usable = info.type == "DRAPlugin" and wanted in info.supported_versions
            verdict = wire.Verdict(
                plugin_registered=usable, error="" if usable else f"not a DRAPlugin of {wanted}"
            )
            method = f"/{wire.REGISTRATION}/NotifyRegistrationStatus"
            await self._call(socket, method, verdict, wire.VerdictReply)
            if usable:
                self._endpoints[info.name] = info.endpoint
        return list(self._endpoints)

    async def prepare(self, driver: str, *claims: dict[str, Any]) -> list[PreparedClaim]:
        """Prepare the claims in one call. There is an answer for each, in order."""
        reply = wire.FlatPrepareReply if self._flat else wire.PrepareReply
        entries = await self._ask(driver, "NodePrepareResources", claims, reply)
        return [self._prepared(entry) for entry in entries]

    async def unprepare(self, driver: str, *claims: dict[str, Any]) -> list[str]:
        """Unprepare the claims in one call, and return each one's error, or ""."""
        entries = await self._ask(driver, "NodeUnprepareResources", claims, wire.UnprepareReply)
        return [entry.error for entry in entries]

    async def health(self, driver: str) -> AsyncIterator[dict[str, bool]]:
        """Each report of the driver's health stream: whether each device is healthy."""
        async with grpc.aio.insecure_channel(wire.address(await self._endpoint(driver))) as channel:
            watch: Any = channel.unary_stream(
                f"/{self._health}/NodeWatchResources", wire.serialize, wire.Report.FromString
            )
            async for report in watch(wire.WatchRequest()):
                yield {each.device.device_name: each.health == 1 for each in report.devices}

    async def _endpoint(self, driver: str) -> str:
        if driver not in self._endpoints and driver not in await self.register():
            raise InputError(
                f"No driver {driver} has a socket in {self._registry}. Start it first."
            )
        return self._endpoints[driver]

    async def _ask(
        self, driver: str, method: str, claims: tuple[dict[str, Any], ...], reply: Any
    ) -> list[Any]:
        refs = [{key: c["metadata"][key] for key in ("namespace", "name", "uid")} for c in claims]
        endpoint = await self._endpoint(driver)
        request = wire.Request(claims=refs)
        entries = (await self._call(endpoint, f"/{self._service}/{method}", request, reply)).claims
        if skipped := [ref["name"] for ref in refs if ref["uid"] not in entries]:
            raise AssertionError(f"{driver} gave no answer for {', '.join(skipped)}")
        return [entries[ref["uid"]] for ref in refs]

    async def _call(self, socket: Path | str, method: str, request: Any, reply: Any) -> Any:
        # A subchannel of its own, or the back-off from a dead driver would outlast its restart.
        options = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(wire.address(socket), options) as channel:
            call: Any = channel.unary_unary(method, wire.serialize, reply.FromString)
            return await call(request, timeout=_DEADLINE)

    def _prepared(self, entry: Any) -> PreparedClaim:
        devices = [] if self._flat else entry.devices
        names = (
            entry.cdi_device_ids if self._flat else [n for d in devices for n in d.cdi_device_ids]
        )
        edits = [self._resolve(name) for name in names]
        return PreparedClaim(
            error=entry.error,
            devices=[
                f"{r}/{d.pool_name}/{d.device_name}" for d in devices for r in d.request_names
            ],
            env=dict(line.split("=", 1) for each in edits for line in each.get("env", ())),
            device_files=[
                DeviceFile(file["path"], file["hostPath"], file["permissions"])
                for each in edits
                for file in each.get("deviceNodes", ())
            ],
            mounts=[
                Mount(mount["containerPath"], mount["hostPath"], "rw" in mount["options"])
                for each in edits
                for mount in each.get("mounts", ())
            ],
        )

    def _resolve(self, name: str) -> Any:
        """The edits of a CDI device, found as a container runtime finds them."""
        for path in self.cdi_dir.glob("*.json"):
            try:
                spec = json.loads(path.read_bytes())
            except FileNotFoundError:  # Another claim was unprepared just now.
                continue
            for device in spec["devices"]:
                if f"{spec['kind']}={device['name']}" == name:
                    return device["containerEdits"]
        raise AssertionError(f"no spec in {self.cdi_dir} has the CDI device {name}")
