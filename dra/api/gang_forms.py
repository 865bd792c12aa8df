"""The forms in which a gang can be declared."""

from dataclasses import replace
from typing import Any, ClassVar

from dra.api import kinds
from dra.api.base import Guarded, Object
from dra.api.gangs import (
    LEADER_WORKER_SET_LABEL,
    MOST_MEMBERS,
    SIZE_ANNOTATION,
    WITHIN_ANNOTATION,
    AnnotatedGang,
    GangForm,
    GangSpec,
    Membership,
    quoted,
    topology_of,
    with_size,
)
from dra.api.kinds import Kind
from dra.api.pod_groups import CoschedulingPodGroup, PodGroup, VolcanoPodGroup
from dra.api.pods import Pod
from dra.api.text import printable

COSCHEDULING_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_ANNOTATION = "scheduling.k8s.io/group-name"
_VOLCANO_TASK = "volcano.sh/task-spec"
_KUEUE = "kueue.x-k8s.io/"
_KUEUE_NAME = f"{_KUEUE}pod-group-name"
_KUEUE_COUNT = f"{_KUEUE}pod-group-total-count"


class PodGroupForm(GangForm):
    """Pods name a PodGroup, which says the rest."""

    kind: ClassVar[Kind[Any]]

    def group_name(self, pod: Pod) -> str | None:
        raise NotImplementedError

    def read(self, spec: GangSpec, group: Any, member: Pod | None) -> GangSpec:
        raise NotImplementedError

    def membership(self, pod: Pod) -> Membership | None:
        name = self.group_name(pod)
        return Membership(name, _annotated(pod), self) if name else None

    def complete(self, spec: GangSpec, group: Object | None, member: Pod | None) -> GangSpec:
        if group is None:
            return spec.refused(
                f"its PodGroup ({self.kind.group}) does not exist",
                f"Create a PodGroup of {self.kind.group} with the gang's name and namespace.",
            )
        spec = replace(spec, may_have_grown=group.metadata.generation > 1)
        return self.read(spec, group, member)


class UpstreamGang(PodGroupForm):
    kind = kinds.POD_GROUP

    def group_name(self, pod: Pod) -> str | None:
        return pod.spec.scheduling_group.pod_group_name

    def read(self, spec: GangSpec, group: PodGroup, member: Pod | None) -> GangSpec:
        said = group.spec
        spec, policy = _known(spec, said), said.scheduling_policy
        if (policy.basic is None) == (policy.gang is None):
            spec = spec.refused(
                "its PodGroup must set one of gang and basic in spec.schedulingPolicy",
                "Set spec.schedulingPolicy.gang.minCount in the PodGroup.",
            )
        if policy.gang:
            spec = _with_minimum(spec, policy.gang.min_count, "spec.schedulingPolicy.gang.minCount")
        for index, constraint in enumerate(said.scheduling_constraints.topology):
            field = f"spec.schedulingConstraints.topology[{index}]"
            spec = _not_honoured(spec, field) if index else _within(spec, constraint.key, field)
        mode = said.disruption_mode
        modes = {mode} if isinstance(mode, str) else set(mode)
        whole = modes in ({"PodGroup"}, {"all"})
        if not (whole or modes <= {"", "Pod", "single"}):
            spec = _not_honoured(spec, "spec.disruptionMode")
        if member:
            own = member.spec
            if said.priority is None:
                spec = _same(
                    spec, "priorityClassName", said.priority_class_name, own.priority_class_name
                )
            else:
                spec = _same(spec, "priority", str(said.priority), str(own.priority))
            if said.preemption_policy == "Never":
                spec = _same(spec, "preemptionPolicy", "Never", own.preemption_policy)
        return replace(spec, evicted_whole=whole)


class CoschedulingGang(PodGroupForm):
    kind = kinds.COSCHEDULING_GROUP

    def group_name(self, pod: Pod) -> str | None:
        return pod.metadata.labels.get(COSCHEDULING_LABEL)

    def read(self, spec: GangSpec, group: CoschedulingPodGroup, member: Pod | None) -> GangSpec:
        return _with_minimum(_known(spec, group.spec), group.spec.min_member, "spec.minMember")


class VolcanoGang(PodGroupForm):
    kind = kinds.VOLCANO_GROUP

    def group_name(self, pod: Pod) -> str | None:
        return pod.metadata.annotations.get(VOLCANO_ANNOTATION)

    def role(self, pod: Pod) -> str:
        return pod.metadata.annotations.get(_VOLCANO_TASK) or pod.labels.get(_VOLCANO_TASK, "")

    def read(self, spec: GangSpec, group: VolcanoPodGroup, member: Pod | None) -> GangSpec:
        said = group.spec
        spec = _with_minimum(_known(spec, said), said.min_member, "spec.minMember")
        if said.queue not in ("", "default"):
            spec = _not_honoured(spec, "spec.queue")
        if said.network_topology and said.network_topology.mode != "soft":
            spec = _not_honoured(
                spec, "spec.networkTopology", f", and give the pods {WITHIN_ANNOTATION}"
            )
        if member:
            own = member.spec.priority_class_name
            spec = _same(spec, "priorityClassName", said.priority_class_name, own)
        roles = tuple(sorted((task, n) for task, n in said.min_task_member.items() if n > 0))
        # Volcano too goes by minMember alone when that is less than the tasks' sum.
        if sum(n for _, n in roles) <= said.min_member:
            spec = replace(spec, role_minimums=roles)
        return spec


class KueueGang(GangForm):
    """A plain pod group. Kueue admits it as one, but leaves each pod to the scheduler."""

    def membership(self, pod: Pod) -> Membership | None:
        labels, annotations = pod.metadata.labels, pod.metadata.annotations
        name = labels.get(_KUEUE_NAME) or annotations.get(_KUEUE_NAME)
        # The later pods of these may be created only once the first one runs.
        if (
            not name
            or annotations.get(f"{_KUEUE}pod-group-fast-admission") == "true"
            or LEADER_WORKER_SET_LABEL in labels
        ):
            return None
        spec = _annotated(pod)
        if _KUEUE_COUNT in annotations:
            total = with_size(spec, annotations[_KUEUE_COUNT], _KUEUE_COUNT)
            spec = total if total.problem else _with_minimum(spec, total.minimum, _KUEUE_COUNT)
        else:
            spec = spec.refused(
                f"a member lacks the annotation {_KUEUE_COUNT}",
                f"Set {_KUEUE_COUNT} on every member.",
            )
        # Kueue turns the topology of the pods that it manages into node selectors.
        if labels.get(f"{_KUEUE}managed") != "true":
            spec = self._with_topology(spec, annotations)
        return Membership(name, spec, self)

    def _with_topology(self, spec: GangSpec, annotations: dict[str, str]) -> GangSpec:
        if level := annotations.get(field := f"{_KUEUE}podset-required-topology"):
            spec = _within(spec, level, field)
        if level := annotations.get(f"{_KUEUE}podset-preferred-topology"):
            spec = replace(spec, prefer=spec.prefer or (level,))
        if (field := f"{_KUEUE}podset-slice-required-topology") in annotations:
            spec = spec.refused(
                f"a member sets {field}, which only Kueue implements",
                f"Remove {field}, or have Kueue manage the pods.",
            )
        return spec


def _annotated(pod: Pod) -> GangSpec:
    size = pod.metadata.annotations.get(SIZE_ANNOTATION)
    spec = topology_of(pod)
    return spec if size is None else with_size(spec, size, SIZE_ANNOTATION)


def _with_minimum(spec: GangSpec, minimum: int, field: str) -> GangSpec:
    """`spec` has a minimum already if the members have our annotation too."""
    if minimum > MOST_MEMBERS:
        return spec.refused(f"{field} is over the limit of {MOST_MEMBERS}", "Split the gang.")
    if spec.minimum not in (0, minimum):
        spec = spec.refused(
            f"{SIZE_ANNOTATION} is {spec.minimum}, but {field} is {minimum}",
            f"Remove {SIZE_ANNOTATION} from the pods.",
        )
    return replace(spec, minimum=minimum)


def _within(spec: GangSpec, level: str, field: str) -> GangSpec:
    if spec.within not in ("", level):
        return spec.refused(
            f"{WITHIN_ANNOTATION} is {quoted(spec.within)}, but {field} is {quoted(level)}",
            f"Remove {WITHIN_ANNOTATION} from the pods.",
        )
    return replace(spec, within=level)


def _same(spec: GangSpec, field: str, of_group: str, of_member: str) -> GangSpec:
    """We go by what the pods say, which honours the group only if it says the same."""
    if of_group in ("", of_member):
        return spec
    return spec.refused(
        f"spec.{field} is {quoted(of_group)} in its PodGroup, but {quoted(of_member)} in its pods",
        f"Give the pods and the PodGroup the same spec.{field}.",
    )


def _known(spec: GangSpec, said: Guarded) -> GangSpec:
    unknown = next(said.unknown_fields("spec."), None)
    return _not_honoured(spec, printable(unknown, 100)) if unknown else spec


def _not_honoured(spec: GangSpec, field: str, instead: str = "") -> GangSpec:
    return spec.refused(
        f"its PodGroup sets {field}, which dra does not implement",
        f"Remove {field} from the PodGroup{instead}.",
    )


# The first that knows a pod decides. Ours is last, since its topology also applies to the others.
GANG_FORMS: tuple[GangForm, ...] = (
    *(UpstreamGang(), CoschedulingGang(), VolcanoGang(), KueueGang()),
    AnnotatedGang(),
)


def membership_of(pod: Pod) -> Membership | None:
    for form in GANG_FORMS:
        if membership := form.membership(pod):
            return membership
    return None
