"""CSI migration: in-tree cloud volumes are served by CSI drivers, and count against those drivers' attach limits."""

from autoscaler.cluster import wire
from autoscaler.model.nodes import BETA_LABELS, REGION, ZONE
from autoscaler.model.selectors import NodeTerms, Requirement
from autoscaler.model.storage import VolumeId

_EBS = "ebs.csi.aws.com"
_GCE = "pd.csi.storage.gke.io"
_AZURE = "disk.csi.azure.com"
_CINDER = "cinder.csi.openstack.org"
_PORTWORX = "pxd.portworx.com"
_SUCCESSORS = {
    "kubernetes.io/aws-ebs": _EBS,
    "kubernetes.io/gce-pd": _GCE,
    "kubernetes.io/azure-disk": _AZURE,
    "kubernetes.io/cinder": _CINDER,
    "kubernetes.io/portworx-volume": _PORTWORX,
}
_STABLE_KEYS = {BETA_LABELS[key]: key for key in (ZONE, REGION)}


def driver_of(provisioner: str) -> str:
    return _SUCCESSORS.get(provisioner, provisioner)


def migrated(volume: wire.CloudDisks) -> VolumeId | None:
    if source := volume.aws_elastic_block_store:
        return _EBS, source.volume_id.rpartition("/")[2]
    if source := volume.gce_persistent_disk:
        return _GCE, source.pd_name
    if source := volume.azure_disk:
        return _AZURE, source.disk_uri
    if source := volume.cinder:
        return _CINDER, source.volume_id
    if source := volume.portworx_volume:
        return _PORTWORX, source.volume_id
    return None


def modern_terms(volume: wire.CloudDisks, terms: NodeTerms) -> NodeTerms:
    """A volume's node affinity with the beta zone and region labels, which new nodes lack, replaced by stable ones.

    The scheduler uses the CSI driver's own zone label instead. That has the same value as the stable label, which a
    group's template is far more likely to declare.
    """
    if not (volume.aws_elastic_block_store or volume.gce_persistent_disk or volume.cinder):
        return terms
    return tuple(
        tuple(Requirement(_STABLE_KEYS.get(rule.key, rule.key), rule.operator, rule.values) for rule in term)
        for term in terms
    )
