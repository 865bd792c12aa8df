"""Gangs: pods that start together or not at all. One model, and a reader for each way to say so."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from dra.api.base import GROUP, Object
from dra.api.kinds import Kind
from dra.api.pods import Pod
from dra.api.text import printable

GANG_LABEL = f"{GROUP}/gang"
SIZE_ANNOTATION = f"{GROUP}/gang-size"
WITHIN_ANNOTATION = f"{GROUP}/gang-within"
PREFER_ANNOTATION = f"{GROUP}/gang-prefer"
GANG_ANNOTATIONS = frozenset({SIZE_ANNOTATION, WITHIN_ANNOTATION, PREFER_ANNOTATION})
LEADER_WORKER_SET_LABEL = "leaderworkerset.sigs.k8s.io/name"
LEADER_WORKER_GROUP_LABEL = "leaderworkerset.sigs.k8s.io/group-index"
MOST_MEMBERS = 10_000
MOST_PREFERRED_LEVELS = 8
_LONGEST_QUOTE = 80
_ABOUT_GANGS = re.compile(r"gang|(size|within|prefer)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class GangSpec:
    # This many start together, or none.
    minimum: int = 0
    # Node labels: one value of the first, and as few as possible of the others, widest first.
    within: str = ""
    prefer: tuple[str, ...] = ()
    # Whether evicting one member of the minimum evicts them all.
    evicted_whole: bool = True
    # By `GangForm.role`, how many of the minimum must have it. They add up to no more than that.
    role_minimums: tuple[tuple[str, int], ...] = ()
    # Its PodGroup has been edited, so the members that run may have started with a lower minimum.
    may_have_grown: bool = False
    # What keeps the gang pending. It follows "gang NAME cannot start: ", and names the field.
    problem: str = ""
    remedy: str = ""

    def refused(self, problem: str, remedy: str) -> "GangSpec":
        return self if self.problem else replace(self, problem=problem, remedy=remedy)


class Membership(NamedTuple):
    """What one pod says of its gang."""

    name: str
    spec: GangSpec
    form: "GangForm"
    # Tells apart the gangs of one name, such as those of a Job and of its successor. None for a
    # form that has a `kind`.
    instance: Hashable = None


class GangForm:
    """One way to declare a gang."""

    # The object that declares it, if any. It has the gang's name and namespace.
    kind: ClassVar[Kind[Any] | None] = None

    def membership(self, pod: Pod) -> Membership | None:
        """Runs for every version of every pod, so None must come quickly."""
        raise NotImplementedError

    def role(self, pod: Pod) -> str:
        return ""

    def complete(self, spec: GangSpec, group: Object | None, member: Pod | None) -> GangSpec:
        """Add what the object of `kind` says to what the pods do. It may not exist yet."""
        return spec


def topology_of(pod: Pod) -> GangSpec:
    """The annotations that apply to a gang of any form."""
    annotations = pod.metadata.annotations
    levels = (level.strip() for level in annotations.get(PREFER_ANNOTATION, "").split(","))
    within = annotations.get(WITHIN_ANNOTATION, "").strip()
    spec = GangSpec(within=within, prefer=tuple(dict.fromkeys(filter(None, levels))))
    if mistake := _mistaken_key(pod):
        return spec.refused(
            f"a member has {mistake}, which dra does not know",
            f"Use the label {GANG_LABEL}, and the annotations {SIZE_ANNOTATION}, "
            f"{WITHIN_ANNOTATION} and {PREFER_ANNOTATION}.",
        )
    if "," in within:
        return spec.refused(
            f"{WITHIN_ANNOTATION} is {quoted(within)}, but takes one node label",
            f"Keep one label, and move the others to {PREFER_ANNOTATION}.",
        )
    if len(spec.prefer) > MOST_PREFERRED_LEVELS:
        return GangSpec().refused(
            f"{PREFER_ANNOTATION} has more than {MOST_PREFERRED_LEVELS} node labels",
            "List only the levels of your network.",
        )
    return spec


def _mistaken_key(pod: Pod) -> str:
    """A misspelt key, or a label for an annotation, would let a part of the job start."""
    for key in pod.metadata.annotations:
        if key.startswith(GROUP) and key not in GANG_ANNOTATIONS and _ABOUT_GANGS.search(key):
            return f"the annotation {quoted(key)}"
    for key in pod.metadata.labels:
        if key.startswith(GROUP) and key != GANG_LABEL and _ABOUT_GANGS.search(key):
            return f"the label {quoted(key)}"
    return ""


def with_size(spec: GangSpec, text: str, field: str) -> GangSpec:
    """`text` is the value of the annotation `field`."""
    digits = text.strip()
    if digits.isdecimal() and len(digits) < 10 and 1 <= int(digits) <= MOST_MEMBERS:
        return replace(spec, minimum=int(digits))
    return spec.refused(
        f"{field} is {quoted(text)}, which is not a whole number from 1 to {MOST_MEMBERS}",
        f"Set {field} to the number of pods that must start together.",
    )


def quoted(text: str) -> str:
    return f'"{printable(text, _LONGEST_QUOTE)}"'


class AnnotatedGang(GangForm):
    """Our own annotations, which need no CRD."""

    def membership(self, pod: Pod) -> Membership | None:
        metadata = pod.metadata
        name, size = metadata.labels.get(GANG_LABEL), metadata.annotations.get(SIZE_ANNOTATION)
        if (
            name is None
            and GANG_ANNOTATIONS.isdisjoint(metadata.annotations)
            and not _mistaken_key(pod)
        ):
            return None
        spec = topology_of(pod)
        if size is None:
            spec = spec.refused(
                f"a member lacks the annotation {SIZE_ANNOTATION}",
                f"Set {SIZE_ANNOTATION} on every member.",
            )
        else:
            spec = with_size(spec, size, SIZE_ANNOTATION)
        if name:
            return Membership(name, spec, self)
        # A leader and its workers have different owners, and all replicas have the same labels.
        leaders, replica = map(
            metadata.labels.get, (LEADER_WORKER_SET_LABEL, LEADER_WORKER_GROUP_LABEL)
        )
        if leaders and replica:
            return Membership(f"{leaders}-{replica}", spec, self, LEADER_WORKER_SET_LABEL)
        for owner in metadata.owner_references:
            if owner.controller:
                return Membership(owner.name, spec, self, (owner.kind, owner.uid))
        if spec.minimum > 1:
            spec = spec.refused(
                f"the pod has neither the label {GANG_LABEL} nor a controlling owner",
                f"Give all members the same label {GANG_LABEL}.",
            )
        return Membership(pod.name, spec, self, pod.uid)
