"""Local servers and their temporary folder, which never outlive this process."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

from dra.api.errors import InputError

_LOG_LINES = 15
_LOG_LINE_LENGTH = 400
# Below the range of outgoing connections, which could take a port while its server restarts.
_PORTS = range(15000, 32000)


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports on which nothing listens now."""
    ports: list[int] = []
    for port in random.SystemRandom().sample(_PORTS, 1000):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        ports.append(port)
        if len(ports) == count:
            return ports
    raise InputError(f"No free loopback port between {_PORTS.start} and {_PORTS.stop}.")


class Processes:
    """Programs by name, logging into `folder`. They have a process group of their own, so Ctrl-C
    reaches only the caller, which can still use them while it shuts down."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="dra-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._cleanup = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("cleanup.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __contains__(self, name: str) -> bool:
        return name in self._running and self._running[name].poll() is None

    def start(self, program: Path, arguments: Sequence[str], **variables: str) -> None:
        """Start a program under its file name, replacing any that has this name."""
        self.stop(program.name)
        # Everything is on loopback, and etcd refuses flags that its variables repeat.
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.upper().endswith("_PROXY") and not name.startswith("ETCD_")
        }
        with self._log_path(program.name).open("wb") as log:
            try:
                self._running[program.name] = subprocess.Popen(
                    [program, *arguments],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    cwd=self.folder,
                    env=environment | variables,
                    process_group=self._cleanup.pid,
                )
            except OSError as error:
                raise InputError(
                    f"Cannot run {program}: {error.strerror}. Is it built for this machine?"
                ) from error

    def stop(self, name: str) -> None:
        if process := self._running.pop(name, None):
            process.kill()  # Nothing here is worth a graceful shutdown, which can take a minute.
            process.wait()

    def pid(self, name: str) -> int:
        return self._running[name].pid

    def wait_until(self, name: str, ready: Callable[[], object], timeout: float = 180) -> None:
        """Poll `ready`. Fail, with the end of the log, if any program exits or time runs out."""
        deadline = time.monotonic() + timeout
        while not ready():
            for other, process in self._running.items():
                if (status := process.poll()) is not None:
                    raise self._failure(other, f"exited with status {status}")
            if time.monotonic() > deadline:
                raise self._failure(name, f"was not ready after {timeout:g} s")
            time.sleep(0.05)

    def log(self, name: str) -> str:
        return self._log_path(name).read_text(errors="replace")

    def close(self) -> None:
        for name in reversed(list(self._running)):
            self.stop(name)
        shutil.rmtree(self.folder, ignore_errors=True)
        if self._cleanup.returncode is None:
            os.killpg(self._cleanup.pid, signal.SIGKILL)
            self._cleanup.communicate()

    def _log_path(self, name: str) -> Path:
        return self.folder / f"{name}.log"

    def _failure(self, name: str, what: str) -> InputError:
        lines = self.log(name).splitlines()[-_LOG_LINES:]
        ending = "".join(f"\n  {line[:_LOG_LINE_LENGTH]}" for line in lines)
        return InputError(f"{name} {what}. The end of its log:{ending or ' (empty)'}")
