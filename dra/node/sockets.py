"""A driver's folder and its two sockets, where the kubelet looks for them."""

import fcntl
import logging
import os
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import grpc

from dra.api.errors import InputError
from dra.node import wire

log = logging.getLogger(__name__)

_LONGEST_SOCKET_PATH = 107 if sys.platform == "linux" else 103
_GRACE = 1.0  # A health stream never ends by itself, so stopping takes this long if one is open.


class Sockets:
    """The registration socket and the DRA socket of one driver."""

    def __init__(self, kubelet_dir: Path, driver: str) -> None:
        self._driver = driver
        self.folder = kubelet_dir / "plugins" / driver
        self._service = self.folder / "dra.sock"
        self._registration = kubelet_dir / "plugins_registry" / f"{driver}-reg.sock"
        if len(os.fsencode(self._registration)) > _LONGEST_SOCKET_PATH:
            raise InputError(
                f"{self._registration} is longer than the {_LONGEST_SOCKET_PATH} bytes that a "
                "socket's path may have. Use a shorter kubelet folder or driver name."
            )

    @contextmanager
    def owned(self) -> Iterator[None]:
        """Keep a second process away from this driver's sockets and checkpoint."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._registration.parent.mkdir(mode=0o750, exist_ok=True)
            lock = (self.folder / "lock").open("a")
        except OSError as error:
            raise InputError(
                f"Cannot write to {error.filename}: {error.strerror}. "
                "Run as the kubelet's user, or name another kubelet folder."
            ) from error
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(
                    f"Another process serves {self._driver} from {self.folder}. Stop it first."
                ) from None
            yield

    @asynccontextmanager
    async def serving(self, handlers: Sequence[grpc.GenericRpcHandler]) -> AsyncIterator[None]:
        registration = wire.handler(
            wire.REGISTRATION, GetInfo=self._info, NotifyRegistrationStatus=self._verdict
        )
        # The kubelet may call the service from the moment that it sees the registration socket.
        async with _server(self._service, handlers), _server(self._registration, [registration]):
            yield

    async def _info(self, request: Any, context: Any) -> Any:
        return wire.Info(
            type="DRAPlugin",
            name=self._driver,
            endpoint=str(self._service),
            supported_versions=wire.OFFERS.values(),
        )

    async def _verdict(self, verdict: Any, context: Any) -> Any:
        if verdict.plugin_registered:
            log.info("%s: registered with the kubelet", self._driver)
        else:
            log.error("%s: the kubelet refuses to register it: %r", self._driver, verdict.error)
        return wire.VerdictReply()


@asynccontextmanager
async def _server(path: Path, handlers: Sequence[grpc.GenericRpcHandler]) -> AsyncIterator[None]:
    server = grpc.aio.server(handlers=handlers)
    try:
        path.unlink(missing_ok=True)  # Left by a process that was killed.
        server.add_insecure_port(wire.address(path))
    except (OSError, RuntimeError) as error:
        raise InputError(f"Cannot listen on {path}: {error}. Check that folder.") from error
    await server.start()
    try:
        yield
    finally:
        await server.stop(_GRACE)
        path.unlink(missing_ok=True)
