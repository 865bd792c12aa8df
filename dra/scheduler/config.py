"""The scheduler's config file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from dra.api.errors import InputError
from dra.runtime.config import Section

DEFAULT_SCHEDULER_NAME = "dra-scheduler"
_DRIVER_NAME = re.compile(r"[a-z0-9]([-.a-z0-9]{0,61}[a-z0-9])?", re.IGNORECASE | re.ASCII)


def _require_distinct(what: str, names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the {what} {name} is listed twice")


class PolicyEntry(Section):
    name: str
    settings: dict[str, Any] | None = None


class PluginEntry(PolicyEntry):
    """Changes the built-in plugin of that name, or adds another."""

    enabled: bool = True
    weight: int | None = Field(None, ge=0, le=100)
    wasm: Path | None = None

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_file(cls, entry: Any) -> Any:
        if isinstance(entry, dict) and entry.get("wasm") is not None:
            return {"name": Path(str(entry["wasm"])).stem or "wasm", **entry}
        return entry


class ProfileConfig(Section):
    scheduler_name: str = DEFAULT_SCHEDULER_NAME
    plugins: tuple[PluginEntry, ...] = ()

    @model_validator(mode="after")
    def _each_plugin_once(self) -> Self:
        _require_distinct("plugin", [entry.name for entry in self.plugins])
        return self


class QueueConfig(Section):
    initial_backoff_seconds: PositiveFloat = Field(1.0, allow_inf_nan=False)
    max_backoff_seconds: PositiveFloat = Field(10.0, allow_inf_nan=False)
    # A parked pod is tried again after this long, in case a plugin's events missed something.
    sweep_seconds: PositiveFloat = Field(300.0, allow_inf_nan=False)


class OwnershipConfig(Section):
    drivers: tuple[str, ...] = ()
    # The operator's word that nothing else allocates devices here, so that no fence is needed.
    sole_scheduler: bool = False
    # How long devices wait for another scheduler to bind its pod.
    hold_seconds: PositiveFloat = Field(60.0, allow_inf_nan=False)
    # The first pause after it has not, or has refused every node. It doubles.
    retry_seconds: PositiveFloat = Field(10.0, allow_inf_nan=False)

    @field_validator("drivers")
    @classmethod
    def _driver_names(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if not _DRIVER_NAME.fullmatch(name):
                raise ValueError(f"{name!r} is not one driver's name, such as gpu.example.com")
        return names


class GangConfig(Section):
    # How long a gang may run below its minimum while a member waits, before it is evicted.
    short_seconds: PositiveFloat = Field(60.0, allow_inf_nan=False)


class SchedulerConfig(Section):
    profiles: tuple[ProfileConfig, ...] = Field((ProfileConfig(),), min_length=1)
    policies: tuple[PolicyEntry, ...] = ()
    # How long a hook of a user's plugin or policy may block the scheduler.
    hook_seconds: PositiveFloat = Field(2.0, allow_inf_nan=False)
    queue: QueueConfig = QueueConfig()
    ownership: OwnershipConfig = OwnershipConfig()
    gangs: GangConfig = GangConfig()

    def owning(self, drivers: Iterable[str], *, sole_scheduler: bool = False) -> Self:
        """With what --own and --sole-scheduler add. Raises InputError."""
        try:
            names = self.ownership._driver_names((*self.ownership.drivers, *drivers))
        except ValueError as error:
            raise InputError(f"--own: {error}. Repeat --own for each driver.") from error
        sole = sole_scheduler or self.ownership.sole_scheduler
        return self.replace(ownership=self.ownership.replace(drivers=names, sole_scheduler=sole))

    def with_wasm(self, files: Iterable[Path]) -> Self:
        """With these guests in every profile that does not name their file already."""
        entries = [PluginEntry.model_validate({"wasm": file}) for file in dict.fromkeys(files)]
        profiles = []
        for profile in self.profiles:
            named = {entry.wasm for entry in profile.plugins}
            added = (entry for entry in entries if entry.wasm not in named)
            profiles.append(profile.replace(plugins=(*profile.plugins, *added)))
        return self.replace(profiles=tuple(profiles))

    def without_wasm(self) -> tuple[Self, list[str]]:
        """For the commands that only decide, which have no protobuf. With a note on each guest."""
        notes = [
            f"the WebAssembly plugin {entry.name} of {profile.scheduler_name} runs only in "
            "`dra scheduler`, where it may refuse a pod or choose another node"
            for profile in self.profiles
            for entry in profile.plugins
            if entry.wasm and entry.enabled
        ]
        profiles = tuple(
            profile.replace(
                plugins=tuple(e.replace(enabled=False) if e.wasm else e for e in profile.plugins)
            )
            for profile in self.profiles
        )
        return self.replace(profiles=profiles), notes

    @model_validator(mode="after")
    def _each_profile_once(self) -> Self:
        _require_distinct("schedulerName", [profile.scheduler_name for profile in self.profiles])
        return self
