"""Where the dashboard's objects come from, and how it learns that they have changed."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from dra.api import kinds
from dra.api.errors import InputError
from dra.api.job_failures import JOB
from dra.api.pods import Pod
from dra.cli.reading import CommandInput, read_files, read_ownership, rights_notes
from dra.kube import ApiError, Client
from dra.kube.following import ClusterFollower
from dra.kube.scheduling_events import standing_warnings
from dra.runtime.files import file_stamps
from dra.runtime.lifecycle import background

_FILE_SECONDS = 1.0
_OWNERSHIP_SECONDS = 30.0


class Source(Protocol):
    title: str

    @property
    def version(self) -> int:
        """Grows when `read` may give something else. It is 0 while there is nothing to read."""

    @property
    def problem(self) -> str:
        """Why what it has may be out of date, with a remedy."""

    def read(self) -> CommandInput: ...

    async def completed(self, reading: CommandInput, pod: Pod) -> CommandInput:
        """With what is read only to explain one pod."""

    async def run(self) -> None: ...


class FileSource:
    def __init__(
        self, files: Sequence[str], kubeconfig: Path | None = None, context: str | None = None
    ) -> None:
        """Raises InputError."""
        self.title = ", ".join("standard input" if each == "-" else each for each in files)
        self.version, self.problem = 1, ""
        self._files = files
        self._stamps = file_stamps(files)
        self._reading = read_files(files, kubeconfig, context)

    def read(self) -> CommandInput:
        return self._reading

    async def completed(self, reading: CommandInput, pod: Pod) -> CommandInput:
        return reading

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FILE_SECONDS)
            try:
                await asyncio.to_thread(self._reread)
            except InputError as error:
                self.problem = str(error)

    def _reread(self) -> None:
        if self._stamps is None:
            return
        former = self._stamps
        self._stamps = [None]  # After a failure to list them, they count as changed.
        self._stamps = file_stamps(self._files)
        if self._stamps not in (former, None):
            self._reading, self.problem = read_files(self._files), ""
            self.version += 1


class ClusterSource:
    def __init__(self, client: Client) -> None:
        self.title = f"Kubernetes {client.served.release}"
        self._client = client
        self._follower = ClusterFollower(client, client.default_namespace())
        # Has only the ownership, and the notes on it.
        self._ownership = CommandInput([], [])
        self._rounds = 0

    @property
    def version(self) -> int:
        return self._follower.version + self._rounds if self._follower.ready and self._rounds else 0

    @property
    def problem(self) -> str:
        return self._follower.problem

    def read(self) -> CommandInput:
        listing, known = self._follower.listing(), self._ownership
        notes = [*rights_notes(listing.hidden), *known.notes]
        if kinds.CLAIM not in self._client.served:
            notes.append(f"{self.title} does not serve ResourceClaims here")
        return CommandInput(
            listing.objects,
            notes,
            listing.hidden,
            programs=known.programs,
            fences=known.fences,
            live=True,
        )

    async def completed(self, reading: CommandInput, pod: Pod) -> CommandInput:
        if pod.spec.node_name or self.problem:
            return reading
        reading = replace(reading)
        with suppress(ApiError):  # The pod's condition says most of it.
            events = await standing_warnings(self._client, pod)
            reading.warnings = [(event.reason, event.message) for event in events]
        with suppress(ApiError):  # Then the pods of Jobs are not moved.
            reading.jobs, _ = await self._client.list(JOB)
        return reading

    async def run(self) -> None:
        async with background() as tasks:
            tasks.start(self._follower.run())
            while True:
                notes: list[str] = []
                try:
                    programs, fences = await read_ownership(self._client, notes)
                    self._ownership = CommandInput([], notes, programs=programs, fences=fences)
                except InputError as error:
                    self._ownership.notes = [str(error)]
                # Time alone changes some answers, such as whether a controller has stopped.
                self._rounds += 1
                await asyncio.sleep(_OWNERSHIP_SECONDS)
