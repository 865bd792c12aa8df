"""In-tree disks that CSI drivers have taken over, and how those drivers know them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dra.api.selectors import NodeSelector, NodeSelectorTerm, Requirement
from dra.api.storage import OLD_REGION, OLD_ZONE, REGION, ZONE, CsiNode, PersistentVolume

_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"


@dataclass(frozen=True)
class Migration:
    """An in-tree volume plugin, and the CSI driver that has replaced it."""

    plugin: str
    driver: str
    # The field of the volume's source that identifies the disk.
    id_field: str
    # The node label in which the driver gives the zone, if the volume's zone is translated.
    zone_label: str = ""


# By the name of the source in a volume.
_MIGRATIONS = {
    "awsElasticBlockStore": Migration(
        "kubernetes.io/aws-ebs", "ebs.csi.aws.com", "volumeID", "topology.ebs.csi.aws.com/zone"
    ),
    "gcePersistentDisk": Migration(
        "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "pdName", "topology.gke.io/zone"
    ),
    "cinder": Migration(
        "kubernetes.io/cinder",
        "cinder.csi.openstack.org",
        "volumeID",
        "topology.cinder.csi.openstack.org/zone",
    ),
    "azureDisk": Migration("kubernetes.io/azure-disk", "disk.csi.azure.com", "diskURI"),
    "portworxVolume": Migration("kubernetes.io/portworx-volume", "pxd.portworx.com", "volumeID"),
}
_DRIVERS = {migration.plugin: migration.driver for migration in _MIGRATIONS.values()}


def driver_for(provisioner: str) -> str:
    return _DRIVERS.get(provisioner, provisioner)


def migrated_plugins(node: CsiNode) -> set[str]:
    return set(node.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",")) - {""}


def migration_of(sources: Mapping[str, Any] | None) -> tuple[Migration, str] | None:
    """With the disk's identifier. `sources` are a volume's unmodelled fields."""
    for name, source in (sources or {}).items():
        if (migration := _MIGRATIONS.get(name)) and isinstance(source, dict):
            disk = str(source.get(migration.id_field, ""))
            return migration, disk.rpartition("/")[2] if disk.startswith("aws://") else disk
    return None


def translated_affinity(volume: PersistentVolume, zone_label: str) -> NodeSelector | None:
    """The volume's node affinity, with its zone in the driver's label."""
    required = volume.spec.node_affinity.required
    terms = required.node_selector_terms if required else ()
    keys = {requirement.key for term in terms for requirement in term.match_expressions}
    found = [key for keys_of in (keys, volume.labels) for key in (ZONE, OLD_ZONE) if key in keys_of]
    zone = found[0] if found else ZONE
    renamed = {zone: zone_label} | ({OLD_REGION: REGION} if zone == OLD_ZONE else {})
    added: tuple[Requirement, ...] = ()
    if zone not in keys and (zones := volume.listed_in(zone)):
        added = (Requirement(key=zone_label, operator="In", values=zones),)
    if not (terms or added):
        return required

    def translated(term: NodeSelectorTerm) -> NodeSelectorTerm:
        kept = (
            each.replace(key=renamed.get(each.key, each.key)) for each in term.match_expressions
        )
        return term.replace(match_expressions=(*kept, *added))

    return NodeSelector(node_selector_terms=tuple(map(translated, terms or (NodeSelectorTerm(),))))
