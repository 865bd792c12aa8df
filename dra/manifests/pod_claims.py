"""What the controller manager does for a pod: claims from templates, and ephemeral volumes."""

from collections.abc import Iterator, Sequence
from itertools import count

from dra.api.base import Object, ObjectMeta, OwnerReference
from dra.api.claims import Consumer, DeviceClass, ResourceClaim, ResourceClaimTemplate
from dra.api.cluster import Node
from dra.api.extended_resources import answers_to, asked_for, asks_for_class
from dra.api.kinds import kind_of
from dra.api.pod_groups import PodGroup
from dra.api.pods import Pod, PodClaim, PodClaimStatus
from dra.api.slices import ResourceSlice
from dra.api.storage import PersistentVolumeClaim
from dra.manifests.report import LoadReport
from dra.manifests.uids import made_up_uid
from dra.manifests.workload_kinds import EphemeralSource

_ENTRY_ANNOTATION = "resource.kubernetes.io/pod-claim-name"
_MOST_CONSUMERS = 256  # what reservedFor holds


def with_claims(objects: Sequence[Object], report: LoadReport) -> list[Object]:
    """Each new claim comes just before its pod. All objects must have UIDs."""
    claims = _ClaimGenerator(objects, report)
    result: list[Object] = []
    for obj in objects:
        result += claims.serve(obj) if isinstance(obj, Pod) and not obj.finished else [obj]
    return [claims.by_key[obj.key] if isinstance(obj, ResourceClaim) else obj for obj in result]


class _ClaimGenerator:
    def __init__(self, objects: Sequence[Object], report: LoadReport) -> None:
        self._report = report
        self.by_key = {obj.key: obj for obj in objects if isinstance(obj, ResourceClaim)}
        self._templates = {o.key: o for o in objects if isinstance(o, ResourceClaimTemplate)}
        self._groups = {o.key: o for o in objects if isinstance(o, PodGroup)}
        self._volume_claims = {o.key for o in objects if isinstance(o, PersistentVolumeClaim)}
        self._classes = [obj for obj in objects if isinstance(obj, DeviceClass)]
        publishing = {obj.spec.node_name for obj in objects if isinstance(obj, ResourceSlice)}
        self._nodes = {o.name: o for o in objects if isinstance(o, Node) and o.name in publishing}
        self._devices_wanted = any(
            pod.spec.resource_claims or asks_for_class(pod, *self._classes)
            for pod in objects
            if isinstance(pod, Pod) and not (pod.spec.node_name or pod.finished)
        )
        self._generated = {
            (owner.uid, claim.metadata.annotations.get(_ENTRY_ANNOTATION)): claim.name
            for claim in self.by_key.values()
            for owner in claim.metadata.owner_references
        }

    def serve(self, pod: Pod) -> Iterator[Object]:
        """The pod's new claims, then the pod."""
        pending = not (pod.spec.node_name or pod.deleting)
        names = {s.name: s.resource_claim_name for s in pod.status.resource_claim_statuses}
        for entry in pod.spec.resource_claims:
            if not entry.resource_claim_template_name or names.get(entry.name) == "":
                continue
            owner: Pod | PodGroup = pod
            if (group := self._groups.get(PodGroup.key_for(pod))) and group.shares(entry):
                owner = group
            made = (s for s in owner.status.resource_claim_statuses if s.name == entry.name)
            name = (
                names.get(entry.name)
                or next((status.resource_claim_name for status in made), None)
                or self._generated.get((owner.uid, entry.name))
            )
            if existing := self.by_key.get(f"{pod.namespace}/{name or ''}"):
                names[entry.name] = existing.name
                if not existing.metadata.owner_references:
                    metadata = existing.metadata.replace(owner_references=(_owner(owner),))
                    self.by_key[existing.key] = existing.replace(metadata=metadata)
            elif pending and (claim := self._from_template(owner, entry, name)):
                names[entry.name] = claim.name
                yield claim
        statuses = tuple(PodClaimStatus(name=n, resource_claim_name=c) for n, c in names.items())
        pod = pod.replace(status=pod.status.replace(resource_claim_statuses=statuses))
        if pending:
            yield from self._ephemeral(pod)
        elif pod.spec.node_name:
            self._hold(pod, names)
        yield pod

    def _from_template(
        self, owner: Pod | PodGroup, entry: PodClaim, name: str | None
    ) -> ResourceClaim | None:
        key = f"{owner.namespace}/{entry.resource_claim_template_name}"
        template = self._templates.get(key)
        if template is None:
            self._report.note(
                f"ResourceClaimTemplate {key} is not in the input; needed by", owner.key
            )
            return None
        stem = f"{owner.name}-{entry.name}"
        candidates = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
        name = name or next(c for c in candidates if f"{owner.namespace}/{c}" not in self.by_key)
        metadata = self._metadata("ResourceClaim", name, owner, template.spec.metadata)
        annotations = metadata.annotations | {_ENTRY_ANNOTATION: entry.name}
        claim = ResourceClaim(
            metadata=metadata.replace(annotations=annotations), spec=template.spec.spec
        )
        self.by_key[claim.key] = claim
        if isinstance(owner, PodGroup):
            self._generated[owner.uid, entry.name] = name
        return claim

    def _ephemeral(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        for volume in pod.spec.volumes:
            name = f"{pod.name}-{volume.name}"
            if volume.ephemeral and f"{pod.namespace}/{name}" not in self._volume_claims:
                self._volume_claims.add(f"{pod.namespace}/{name}")
                template = EphemeralSource.model_validate(volume.ephemeral).volume_claim_template
                metadata = self._metadata("PersistentVolumeClaim", name, pod, template.metadata)
                yield PersistentVolumeClaim(metadata=metadata, spec=template.spec)

    def _metadata(self, kind: str, name: str, owner: Object, template: ObjectMeta) -> ObjectMeta:
        where = f"{kind_of(owner).name} {owner.key}"
        self._report.count(where, 1, len(template.labels) + len(template.annotations))
        return ObjectMeta(
            name=name,
            namespace=owner.namespace,
            uid=made_up_uid(kind, owner.namespace, name),
            labels=template.labels,
            annotations=template.annotations,
            owner_references=(_owner(owner),),
        )

    def _hold(self, pod: Pod, generated: dict[str, str]) -> None:
        """A pod on a node holds its claims, even where the reservations were trimmed away."""
        names = [e.resource_claim_name or generated.get(e.name) for e in pod.spec.resource_claims]
        if extended := pod.status.extended_resource_claim_status:
            names.append(extended.resource_claim_name)
        elif self._has_devices_by_no_plugin(pod):
            names.append(None)
        for name in names:
            claim = self.by_key.get(f"{pod.namespace}/{name or ''}")
            if claim and claim.status.allocation:
                if len(claim.status.reserved_for) < _MOST_CONSUMERS and not claim.is_reserved_for(
                    pod
                ):
                    consumers = (*claim.status.reserved_for, Consumer.of(pod))
                    status = claim.status.replace(reserved_for=consumers)
                    self.by_key[claim.key] = claim.replace(status=status)
            elif name != "":
                tell = self._report.leave_unplanned if self._devices_wanted else self._report.note
                tell(
                    "the allocated claims of these running pods are not in the input, so their "
                    "devices count as free (docs/plan-input.md shows how to export a cluster)",
                    pod.key,
                )

    def _has_devices_by_no_plugin(self, pod: Pod) -> bool:
        """Whether an extended resource of the pod stands for devices that its node publishes."""
        if (node := self._nodes.get(pod.spec.node_name)) is None:
            return False
        listed = node.status.allocatable or node.status.capacity
        return any(
            answers_to(each, resource)
            for resource in asked_for(pod)
            if not (resource in listed and listed[resource].nanos > 0)
            for each in self._classes
        )


def _owner(owner: Object) -> OwnerReference:
    kind = kind_of(owner)
    version = kind.api_version or kind.versions[0]
    return OwnerReference(
        api_version=version, kind=kind.name, name=owner.name, uid=owner.uid, controller=True
    )
