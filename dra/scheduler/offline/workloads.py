"""Which workloads a pod belongs to, told from the pod alone: users may not be able to list more."""

from dra.api.gang_forms import membership_of
from dra.api.gangs import LEADER_WORKER_SET_LABEL
from dra.api.pods import Pod

_KUBEFLOW_JOB = "training.kubeflow.org/job-name"
# For the kinds that own their pods only through something else.
_LABELS = {
    "jobset": "jobset.sigs.k8s.io/jobset-name",
    "leaderworkerset": LEADER_WORKER_SET_LABEL,
    "mpijob": _KUBEFLOW_JOB,
    "raycluster": "ray.io/cluster",
}
_ALIASES = {
    "deploy": "deployment",
    "ds": "daemonset",
    "lws": "leaderworkerset",
    "podgroup": "gang",
    "rs": "replicaset",
    "sts": "statefulset",
}
_KINDS = {*_LABELS, *_ALIASES.values(), "job", "pytorchjob"}


def workload_kind(word: str) -> str:
    """`word` is as kubectl takes it: job, Jobs, job.batch or sts. Empty if it is no known kind."""
    word = word.partition(".")[0].lower()
    kinds = (_ALIASES.get(each, each) for each in (word, word.removesuffix("s")))
    return next((kind for kind in kinds if kind in _KINDS), "")


def belongs_to(pod: Pod, kind: str, name: str) -> bool:
    if kind == "gang":
        return (membership := membership_of(pod)) is not None and membership.name == name
    return (kind, name) in _owners(pod) or pod.labels.get(_LABELS.get(kind, "")) == name


def owner_of(pod: Pod) -> str:
    """As KIND/NAME. Empty if it has none."""
    return "/".join(next(iter(_owners(pod)), ()))


def _owners(pod: Pod) -> list[tuple[str, str]]:
    """The outermost first."""
    owner = next((ref for ref in pod.metadata.owner_references if ref.controller), None)
    if owner is None:
        return []
    found = [(owner.kind.lower(), owner.name)]
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        found.insert(0, ("deployment", owner.name.removesuffix(suffix)))
    return found
