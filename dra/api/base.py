"""What every model shares. Models are immutable, so caches and snapshots can share them.

Those that are decoded for every pod use `default_factory`: pydantic deep-copies a mutable default.
"""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

GROUP = "dra.internal"
GROUP_VERSION = f"{GROUP}/v1alpha1"
# Changed only to move an object's version, so that older writes to it can no longer land.
# Despite its spelling, it has nothing to do with the admission policy.
VERSION_BUMP_ANNOTATION = f"{GROUP}/fence"

_camel = lru_cache(maxsize=1024)(to_camel)


class Model(BaseModel):
    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        validate_by_alias=True,
        frozen=True,
        defer_build=True,
    )

    def wire(self) -> dict[str, Any]:
        """As the API server takes it."""
        return self.model_dump(mode="json", by_alias=True, exclude_defaults=True)

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


class Guarded(Model):
    """A model that keeps the fields it does not know, since they may restrict placement."""

    model_config = ConfigDict(extra="allow")

    harmless: ClassVar[frozenset[str]] = frozenset()

    def unknown_fields(self, path: str = "") -> Iterator[str]:
        """The paths of the set fields that are neither modelled nor known to be harmless."""
        for name, value in (self.model_extra or {}).items():
            if name not in self.harmless and value not in (None, "", [], {}):
                yield path + name
        given = self.model_fields_set
        for name, value in self.__dict__.items():
            if name not in given or isinstance(value, str | int):
                continue
            if isinstance(value, Guarded):
                yield from value.unknown_fields(f"{path}{_camel(name)}.")
            elif isinstance(value, tuple | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    if not isinstance(item, Guarded):
                        break
                    yield from item.unknown_fields(f"{path}{_camel(name)}[{key}].")


class OwnerReference(Model):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class ObjectMeta(Model):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Model):
    metadata: ObjectMeta = ObjectMeta()

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def uid(self) -> str:
        return self.metadata.uid

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def key(self) -> str:
        return object_key(self.metadata.namespace, self.metadata.name)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def revision(self) -> int:
        """Orders the states of objects of one kind; 0 for an object that was never stored."""
        return revision(self.metadata.resource_version)

    def controlled_by(self, owner: "Object") -> bool:
        return any(r.controller and r.uid == owner.uid for r in self.metadata.owner_references)


class Condition(Model):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def object_key(namespace: str, name: str) -> str:
    return f"{namespace}/{name}" if namespace else name


def revision(resource_version: str) -> int:
    return int(resource_version) if resource_version.isdecimal() else 0


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: str | None) -> float | None:
    """Seconds since the epoch, or None for a timestamp that is missing or unreadable."""
    try:
        return datetime.fromisoformat(text or "").timestamp()
    except (ValueError, OverflowError):
        return None
