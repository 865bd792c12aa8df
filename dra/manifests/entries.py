"""Find the objects in documents, and settle their kinds, names and namespaces."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

from dra.api import kinds
from dra.api.base import GROUP, Object, object_key
from dra.api.convert import V1ALPHA2, kind_for
from dra.api.errors import InputError
from dra.api.kinds import RESOURCE_GROUP, Kind
from dra.api.text import printable
from dra.manifests.compute_domains import COMPUTE_DOMAIN
from dra.manifests.operator_kinds import OPERATOR_KINDS
from dra.manifests.report import LoadReport
from dra.manifests.unread_kinds import why_needed
from dra.manifests.workload_kinds import SOURCE_KINDS

Json = dict[str, Any]

_KNOWN = {name.lower(): kind for name, kind in (kinds.BY_NAME | SOURCE_KINDS).items()}
_BY_GROUP = {(k.group, k.name): k for k in (*kinds.POD_GROUPS, *OPERATOR_KINDS, COMPUTE_DOMAIN)}
_LIST_FIELDS = {"apiVersion", "kind", "metadata", "items"}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:-]{0,252}")


@dataclass
class RawObject:
    """An object of a kind that we read, not yet decoded."""

    source: str
    kind: Kind[Any]
    key: str
    data: Json

    @property
    def where(self) -> str:
        return f"{self.source}: {self.kind.name} {self.key}"


def malformed(where: str, problem: str) -> InputError:
    return InputError(printable(f"{where}: {problem}.", 2000))


def at(data: Any, *path: str) -> Json:
    """The mapping at this path. What is misshapen reads as empty, and is left for the model."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}


def each(parent: Json, key: str) -> Iterator[tuple[int, Json]]:
    items = parent.get(key)
    for index, item in enumerate(items if isinstance(items, list) else ()):
        if isinstance(item, dict):
            yield index, item


def collect(files: Iterable[tuple[str, list[Any]]], report: LoadReport) -> list[RawObject]:
    """In file order. An object that comes again keeps its first place."""
    found: dict[tuple[Kind[Any], str], RawObject] = {}
    unread: list[tuple[str, Json]] = []
    generated = 0
    for source, documents in files:
        empty = True
        for number, document in enumerate(documents, 1):
            for where, data in _unpack(f"{source}: document {number}", document, {}):
                empty = False
                report.count(where)
                kind = _kind(where, data)
                if kind is None:
                    unread.append((source, data))
                    continue
                metadata = at(data, "metadata")
                if not metadata.get("name") and isinstance(metadata.get("generateName"), str):
                    generated += 1
                    metadata["name"] = f"{metadata['generateName']}g{generated:04}"
                entry = RawObject(
                    source, kind, _key(f"{where} ({kind.name})", kind, metadata), data
                )
                if earlier := found.get((kind, entry.key)):
                    _apply_over(earlier, entry, report)
                found[kind, entry.key] = entry
        if empty:
            report.note("no objects in", source)
            report.empty_files.append(source)
    _report_unread(unread, found.values(), report)
    return list(found.values())


def _unpack(where: str, value: Any, implied: Json) -> Iterator[tuple[str, Json]]:
    if isinstance(value, list):
        for index, item in enumerate(value, 1):
            yield from _unpack(f"{where}, item {index}", item, implied)
    elif isinstance(value, dict):
        kind, items = value.get("kind"), value.get("items")
        if isinstance(kind, str) and (
            kind == "List" or (kind.endswith("List") and "items" in value)
        ):
            for field in value.keys() - _LIST_FIELDS if items is None else ():
                raise malformed(where, f"{field}: no such field. A list has its objects in items")
            if not isinstance(items, list | None):
                raise malformed(where, "items: must be a list")
            typed = {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
            yield from _unpack(where, items, {} if kind == "List" else typed)
        elif isinstance(items, list) and not at(value, "metadata").get("name"):
            raise malformed(where, f"kind: a document with items is a List, not {kind!r}")
        elif value:
            yield where, implied | value
    elif value is not None:
        raise malformed(
            where, "this is text, not a Kubernetes object. From kubectl get, use -o yaml or -o json"
        )


def _title(data: Json) -> str:
    title = at(data, "metadata").get("name")
    return title if isinstance(title, str) else ""


def _kind(where: str, data: Json) -> Kind[Any] | None:
    """None for a kind, or a version of one, that we do not read."""
    where += f" ({title})" if (title := _title(data)) else ""
    for field in ("kind", "apiVersion"):
        if not data.get(field) or not isinstance(data[field], str):
            raise malformed(where, f"{field}: missing. Each object needs its apiVersion and kind")
    name, version = data["kind"], data["apiVersion"]
    group = version.rpartition("/")[0]
    known = _meant_kind(group, name)
    if known is None:
        return None
    if known.versions:
        return known if version in known.versions else None
    expected = known.api_version or f"{RESOURCE_GROUP}/v1"
    if known.name != name:
        raise malformed(where, f"kind: write {known.name}, not {name!r}")
    if known.api_version == version or kind_for(version, name):
        return known
    if not group or group not in (GROUP, expected.rpartition("/")[0]):
        raise malformed(where, f"apiVersion: {version} has no {name}. Try {expected}")
    return None


def _meant_kind(group: str, name: str) -> Kind[Any] | None:
    """Other projects have their own kinds called Node or Job, in groups of their own."""
    if known := _BY_GROUP.get((group, name)):
        return known
    ours = (
        "." not in group
        or group.endswith(".k8s.io")
        or group == GROUP
        or difflib.get_close_matches(group[:100], [RESOURCE_GROUP], cutoff=0.8)
    )
    return _KNOWN.get(re.sub(r"\W", "", normalize("NFKC", name)).lower()) if ours else None


def _report_unread(
    unread: list[tuple[str, Json]], read: Iterable[RawObject], report: LoadReport
) -> None:
    owners = {
        str(owner.get("uid"))
        for data in (*(entry.data for entry in read), *(data for _, data in unread))
        for _, owner in each(at(data, "metadata"), "ownerReferences")
    }
    for source, data in unread:
        name, version, uid = data["kind"], data["apiVersion"], at(data, "metadata").get("uid")
        group = version.rpartition("/")[0]
        if (name, version) == (kinds.SLICE.name, V1ALPHA2):
            why = ""  # The slices of 1.30 serve a kind of allocation that dra does not do.
        elif _meant_kind(group, name):
            why = "it is of a version that dra does not read. Convert it"
        elif uid and str(uid) in owners:
            why = ""  # It comes from a cluster, and so does what it has made.
        else:
            why = why_needed(group, name, data)
        if why:
            report.leave_unplanned(f"{source}: {name} ({version}), as {why}", _title(data))
        else:
            text = f"{source}: skipped {name} ({version}), a kind that planning does not use"
            report.note(text, _title(data))


def _key(where: str, kind: Kind[Any], metadata: Json) -> str:
    namespace = metadata.get("namespace")
    if not kind.namespaced:
        namespace = ""
    elif namespace in (None, ""):
        namespace = "default"
    names = {"name": metadata.get("name")} | ({"namespace": namespace} if kind.namespaced else {})
    for field, name in names.items():
        if name in (None, ""):
            raise malformed(where, f"metadata.{field}: missing")
        if not isinstance(name, str):
            raise malformed(where, f"metadata.{field}: must be a string. Put it in quotes")
        if not _NAME.fullmatch(name):
            raise malformed(
                where, f"metadata.{field}: {name[:100]!r} is not a valid name. Use a-z, 0-9 and -"
            )
    metadata["namespace"] = namespace
    return object_key(str(namespace), metadata["name"])


def apply_over_cluster(
    entries: Iterable[RawObject], cluster: Iterable[Object], report: LoadReport
) -> list[Object]:
    """Returns the cluster's objects that no entry replaces."""
    left = {(kinds.kind_of(obj), obj.key): obj for obj in cluster}
    for entry in entries:
        if stored := left.pop((entry.kind, entry.key), None):
            _apply_over(
                RawObject("the cluster", entry.kind, entry.key, stored.wire()), entry, report
            )
    return list(left.values())


def _apply_over(earlier: RawObject, later: RawObject, report: LoadReport) -> None:
    """Like `kubectl apply`, keep what the cluster wrote: a manifest must not free held devices."""
    old, new = earlier.data, later.data
    kept = [(old, new, "status"), (at(old, "spec"), at(new, "spec"), "nodeName")]
    kept = kept if later.kind is kinds.POD else kept[:1]
    for field in ("uid", "ownerReferences", "finalizers", "deletionTimestamp"):
        kept.append((old["metadata"], new["metadata"], field))
    for before, after, field in kept:
        if before.get(field) and not after.get(field):
            after[field] = before[field]
    report.note(
        f"{later.source} repeats objects of {earlier.source}; the later one counts, with the "
        "earlier one's UID, status and node if it has none",
        f"{later.kind.name} {later.key}",
    )
