"""What has been prepared on this node: one file a claim, so that damage stays with that claim.

Users' nodes hold these files across upgrades; docs/node-driver.md describes the format. A change
to `ClaimRecord`, or to the classes in it, needs a new VERSION and a way to read the old one.
"""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from dra.api.errors import describe_invalid
from dra.node import files
from dra.node.driver import Claim, ClaimError
from dra.node.edits import ContainerEdits

VERSION = 1


class ClaimRecord(BaseModel):
    """What the checkpoint holds for one claim."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    claim: Claim  # with its parameters as plain JSON
    boot_id: str
    edits: Mapping[str, ContainerEdits] | None = None  # None until the driver's prepare returns


class Checkpoint:
    """The records of the claims that are prepared on this node, on disk."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def uids(self) -> list[str]:
        return sorted(path.stem for path in self._folder.glob("*.json"))

    def read(self, uid: str) -> ClaimRecord | None:
        """A claim's record. One that cannot be trusted raises, and is left as it is."""
        path = self._path(uid)
        try:
            return _decode(path.read_bytes(), uid)
        except FileNotFoundError:
            return None
        except ValueError as error:
            raise ClaimError(
                f"the checkpoint {path} is unusable: {error}. Restore it, or release the claim's "
                "devices by hand and move the file away"
            ) from error

    def write(self, record: ClaimRecord) -> None:
        content = record.model_dump(mode="json")
        envelope = {"version": VERSION, "sha256": _checksum(content), "record": content}
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        files.write_atomically(
            self._path(record.claim.uid), json.dumps(envelope, indent=2).encode()
        )

    def remove(self, uid: str) -> None:
        files.remove(self._path(uid))

    def _path(self, uid: str) -> Path:
        return self._folder / files.file_name(uid)


def _decode(content: bytes, uid: str) -> ClaimRecord:
    try:
        envelope = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError("it is not JSON") from error
    if not isinstance(envelope, dict) or "version" not in envelope:
        raise ValueError("it has no version")
    if envelope["version"] != VERSION:
        raise ValueError(
            f"it has version {envelope['version']!r:.20}, and this release reads only {VERSION}"
        )
    if envelope.get("sha256") != _checksum(envelope.get("record")):
        raise ValueError("its checksum does not match")
    try:
        record = ClaimRecord.model_validate(envelope.get("record"))
    except ValidationError as error:
        raise ValueError(describe_invalid(error)) from error
    if record.claim.uid != uid:
        raise ValueError(f"it is that of claim {record.claim.uid}")
    return record


def _checksum(content: Any) -> str:
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()
