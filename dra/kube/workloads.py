"""Reading which scheduler the built-in workloads name for their future pods."""

from dra.api.base import Condition, Model, Object
from dra.api.kinds import Kind
from dra.kube.client import Client


class _Scheduling(Model):
    scheduler_name: str = ""


class _PodTemplate(Model):
    spec: _Scheduling = _Scheduling()


class _MakesPods(Model):
    template: _PodTemplate = _PodTemplate()


class _JobTemplate(Model):
    spec: _MakesPods = _MakesPods()


class _WorkloadSpec(_MakesPods):
    job_template: _JobTemplate | None = None


class _WorkloadStatus(Model):
    conditions: tuple[Condition, ...] = ()


class TemplateOwner(Object):
    """A workload, of which only the schedulerName in its pod template is read."""

    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()

    @property
    def scheduler_name(self) -> str:
        """Empty if it will make no more pods."""
        reached = {each.type for each in self.status.conditions if each.status == "True"}
        if self.deleting or reached & {"Complete", "Failed"}:
            return ""
        spec = self.spec.job_template.spec if self.spec.job_template else self.spec
        return spec.template.spec.scheduler_name


WORKLOAD_KINDS = tuple(
    Kind(name, f"{name.lower()}s", TemplateOwner, version, namespaced=True)
    for version, names in (
        ("apps/v1", ("Deployment", "StatefulSet", "DaemonSet")),
        ("batch/v1", ("Job", "CronJob")),
    )
    for name in names
)


async def scheduler_names_of(client: Client, kind: Kind[TemplateOwner]) -> dict[str, str]:
    """By a workload's kind and key, as in "Job ns/train". Raises ApiError."""
    found, _ = await client.list(kind)
    return {f"{kind.name} {each.key}": each.scheduler_name for each in found}
