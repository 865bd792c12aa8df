"""The node's side of both sample drivers: what containers get for each kind of claim."""

import asyncio
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from dra.node import Claim, ClaimError, ContainerEdits, Device, DeviceFile, Driver, Mount, Request
from dra_example.hardware import Hardware


class AccelConfig(BaseModel):
    """The opaque config of a claim or a class."""

    model_config = ConfigDict(extra="forbid")

    mode: Literal["throughput", "latency"] = "throughput"
    access: Literal["read-write", "read-only"] = "read-write"


class AccelDriver(Driver):
    """The node's own accelerators. They are published, and the scheduler allocates them."""

    name = "accel.example.com"
    Parameters = AccelConfig

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware

    async def discover(self) -> Sequence[Device]:
        return await asyncio.to_thread(self._hardware.devices)

    async def prepare(self, claim: Claim) -> Mapping[str, ContainerEdits]:
        present = {name for device in await self.discover() for name in device.names}
        return {
            request.name: await asyncio.to_thread(self._edits, request, present)
            for request in claim.requests
        }

    async def unprepare(self, claim: Claim) -> None:
        """Prepare changes no hardware. A real driver would reset it here, and wipe its memory."""

    def _edits(self, request: Request, present: set[str]) -> ContainerEdits:
        config: AccelConfig = request.parameters
        permissions = "r" if config.access == "read-only" else "rw"
        env: dict[str, str] = {}
        device_files: dict[str, DeviceFile] = {}
        for device in request.devices:
            if device.name not in present:
                raise ClaimError(f"this node no longer has the device {device.name}")
            files = self._hardware.files(device.name)
            env[_variable("ACCEL_DEVICE", device.name)] = ",".join(file.path for file in files)
            env[_variable("ACCEL_MODE", device.name)] = config.mode
            device_files |= {f.path: DeviceFile(f.path, f.host_path, permissions) for f in files}
        return ContainerEdits(env=env, device_files=list(device_files.values()))


class FabricDriver(Driver):
    """Devices across a fabric. The sample allocator negotiates them, so nothing is discovered."""

    name = "fabric.example.com"

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()

    async def prepare(self, claim: Claim) -> Mapping[str, ContainerEdits]:
        """Hand the allocator's data to the containers. A real driver would attach with it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        self._file(claim).write_text(json.dumps(claim.data, sort_keys=True) + "\n")
        mount = Mount(f"/run/fabric/{claim.uid}.json", host_path=str(self._file(claim)))
        return {
            request.name: ContainerEdits(
                env={_variable("FABRIC_DEVICE", each.name): mount.path for each in request.devices},
                mounts=[mount],
            )
            for request in claim.requests
        }

    async def unprepare(self, claim: Claim) -> None:
        self._file(claim).unlink(missing_ok=True)

    def _file(self, claim: Claim) -> Path:
        return self._folder / f"{claim.uid}.json"  # A UID is safe in a path: dra.node checks it.


def _variable(prefix: str, device: str) -> str:
    """One variable a device, so that those of a container's requests and claims cannot clash."""
    return f"{prefix}_{device.upper().replace('-', '_')}"
