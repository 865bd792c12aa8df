"""What NVIDIA's controller does for a ComputeDomain: the template for its channel."""

from collections.abc import Iterator, Sequence

from dra.api.base import Model, Object, ObjectMeta
from dra.api.claims import ResourceClaimTemplate
from dra.api.kinds import Kind
from dra.manifests.report import LoadReport

_CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"


class TemplateName(Model):
    name: str = ""


class Channel(Model):
    resource_claim_template: TemplateName = TemplateName()


class ComputeDomainSpec(Model):
    channel: Channel = Channel()


class ComputeDomain(Object):
    spec: ComputeDomainSpec = ComputeDomainSpec()


COMPUTE_DOMAIN = Kind(
    "ComputeDomain", "computedomains", ComputeDomain, None, True, ("resource.nvidia.com/v1beta1",)
)


def with_channel_templates(objects: Sequence[Object], report: LoadReport) -> Iterator[Object]:
    """Each ComputeDomain gives way to its template, unless that is there already."""
    known = {obj.key for obj in objects if isinstance(obj, ResourceClaimTemplate)}
    for obj in objects:
        if not isinstance(obj, ComputeDomain):
            yield obj
        elif (template := _template(obj)).name and template.key not in known:
            known.add(template.key)
            report.note(
                "a ComputeDomain's controller makes its ResourceClaimTemplate, which is planned "
                "as one channel",
                template.key,
            )
            yield template


def _template(domain: ComputeDomain) -> ResourceClaimTemplate:
    name = domain.spec.channel.resource_claim_template.name
    request = {"name": "channel", "exactly": {"deviceClassName": _CHANNEL_CLASS}}
    return ResourceClaimTemplate.model_validate(
        {
            "metadata": ObjectMeta(name=name, namespace=domain.namespace),
            "spec": {"spec": {"devices": {"requests": [request]}}},
        }
    )
