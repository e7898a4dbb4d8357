"""The volumes, claims, classes and CSI objects of a random cluster."""

import itertools

from autoscaler.model.nodes import BETA_LABELS, HOSTNAME, REGION, ZONE

DRIVER, TRACKED = "block.example.com", "local.example.com"
# For each built-in type: its provisioner, the CSI driver that took it over, and that driver's zone label.
IN_TREE = {
    "awsElasticBlockStore": ("kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"),
    "gcePersistentDisk": ("kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone"),
    "cinder": ("kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"),
    "azureDisk": ("kubernetes.io/azure-disk", "disk.csi.azure.com", "topology.disk.csi.azure.com/zone"),
    "portworxVolume": ("kubernetes.io/portworx-volume", "pxd.portworx.com", "topology.portworx.io/zone"),
}
WAITING = ["anywhere", "zonal", "tracked", "static", "static", "built-in"]
OLD_CLASS = "volume.beta.kubernetes.io/storage-class"
MIGRATED = "storage.alpha.kubernetes.io/migrated-plugins"


class RandomStorage:
    def __init__(self, cluster):
        self._cluster, self._serial, self._claims, self._bound = cluster, itertools.count(), {}, []
        # Either every node is as a cloud's kubelet and drivers leave it, or labels and CSINodes are patchy.
        self._cloud = cluster.chance(0.4)

    def join(self, node):
        """Adds the node's CSINode, and returns its topology labels."""
        rng = self._cluster
        zone = rng.choice(rng.zones)
        if self._cloud or rng.chance(0.85):
            drivers = [
                {"name": name, "nodeID": node, **rng.maybe(0.9, allocatable=rng.maybe(0.9, count=rng.randint(0, 4)))}
                for name in (DRIVER, TRACKED, *(driver for _, driver, _ in IN_TREE.values()))
            ]
            plugins = [plugin for plugin, _, _ in IN_TREE.values() if self._cloud or "portworx" in plugin]
            rng.add("CSINode", node, annotations={MIGRATED: ",".join(plugins)}, spec={"drivers": drivers})
        stable = {ZONE: zone, REGION: "east-1"}
        if self._cloud:
            return stable | {key: zone for _, _, key in IN_TREE.values()} | rng.maybe(0.3, **{BETA_LABELS[ZONE]: zone})
        beta = {BETA_LABELS[ZONE]: rng.choice(rng.zones), BETA_LABELS[REGION]: "west-1"}
        return {} if rng.chance(0.1) else rng.maybe(0.9, **stable) | rng.maybe(0.2, **beta)

    def volumes_for(self, pod, node):
        rng, meta = self._cluster, pod["metadata"]
        volumes, known = [], self._claims.setdefault(meta["namespace"], [])
        unused = list(known)
        for number in range(rng.choice([1, 1, 2, 3])):
            name = f"v{number}"
            if rng.chance(0.25):
                source = self._inline()
            elif rng.chance(0.12):
                claim = self._claim(f"{meta['name']}-{name}", meta["namespace"], node)
                # One that belongs to another pod would make the scheduler fail for every pod that tries the node.
                uid = meta["uid"] if node or rng.chance(0.8) else "of-an-earlier-pod"
                owner = {"apiVersion": "v1", "kind": "Pod", "name": meta["name"], "uid": uid, "controller": True}
                claim["metadata"]["ownerReferences"] = [owner]
                wanted = {key: claim["spec"][key] for key in ("accessModes", "resources")}
                source = {"ephemeral": {"volumeClaimTemplate": {"spec": wanted}}}
            elif unused and rng.chance(0.3):
                source = {"persistentVolumeClaim": {"claimName": unused.pop(rng.randrange(len(unused)))}}
            else:
                known.append(f"claim-{next(self._serial)}")
                source = {"persistentVolumeClaim": {"claimName": known[-1]}}
                if rng.chance(0.98):
                    self._claim(known[-1], meta["namespace"], node)
            volumes.append({"name": name, **source})
        return volumes

    def finish(self):
        rng = self._cluster
        zonal = [{"matchLabelExpressions": [{"key": ZONE, "values": rng.some(rng.zones)}]}]
        zonal += [{"matchLabelExpressions": [{"key": "disk", "values": ["ssd"]}, {"key": "rack", "values": ["r1"]}]}]
        waits = {"volumeBindingMode": "WaitForFirstConsumer"}
        rng.add("StorageClass", "anywhere", provisioner=DRIVER, **waits)
        rng.add("StorageClass", "zonal", provisioner=DRIVER, allowedTopologies=zonal, **waits)
        rng.add("StorageClass", "tracked", provisioner=TRACKED, **waits)
        rng.add("StorageClass", "static", provisioner="kubernetes.io/no-provisioner", **waits)
        rng.add("StorageClass", "built-in", provisioner=rng.choice(list(IN_TREE.values()))[0], **waits)
        rng.add("StorageClass", "immediate", provisioner=DRIVER)
        rng.add("CSIDriver", DRIVER, spec={"storageCapacity": False})
        rng.add("CSIDriver", TRACKED, spec={"storageCapacity": True})
        for number in range(6):
            rng.add(
                "CSIStorageCapacity",
                f"capacity-{number}",
                "red",
                storageClassName=rng.choice(["tracked", "tracked", "tracked", "anywhere"]),
                **rng.maybe(0.85, nodeTopology=rng.selector({ZONE: rng.zones}), capacity=f"{rng.randint(0, 9)}Gi"),
                **rng.maybe(0.4, maximumVolumeSize=f"{rng.randint(0, 9)}Gi"),
            )
        for _ in range(len(rng.names)):
            volume = self._volume(rng.choice(["static", "static", "static", "zonal", "tracked"]), free=True)
            volume["status"] = {"phase": "Available" if rng.chance(0.9) else "Released"}
        for number, (volume, node) in enumerate(self._bound):
            if rng.chance(0.3):
                spec = volume["spec"]
                driver = next((IN_TREE[kind][1] for kind in IN_TREE if kind in spec), DRIVER)
                attachment = {
                    "attacher": spec["csi"]["driver"] if "csi" in spec else driver,
                    "nodeName": node if node and rng.chance(0.5) else rng.choice(rng.names),
                    "source": {"persistentVolumeName": volume["metadata"]["name"]},
                }
                rng.add("VolumeAttachment", f"attachment-{number}", spec=attachment)

    def _inline(self):
        rng = self._cluster
        number, read_only = rng.randint(1, 2), {"readOnly": rng.chance(0.5)}
        monitors = rng.some(["10.0.0.1:6789", "10.0.0.2:6789", "10.0.0.3:6789"])
        iscsi = {"targetPortal": "10.0.0.9:3260", "iqn": f"iqn.2001-04.com.example:{number}", "lun": 0}
        return rng.choice(
            [
                {"emptyDir": {}},
                {"csi": {"driver": DRIVER}},
                {"iscsi": iscsi | read_only},
                *[{"rbd": {"monitors": monitors, "image": "image", **rng.maybe(0.2, pool="other"), **read_only}}] * 2,
                *({kind: self._disk(kind, number) | read_only} for kind in (*IN_TREE, *list(IN_TREE)[:2])),
            ]
        )

    def _disk(self, kind, number):
        if kind == "awsElasticBlockStore":
            return {"volumeID": f"{self._cluster.choice(['', 'aws://east-1-a/'])}vol-{number}"}
        if kind == "azureDisk":
            uri = f"/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/disks/disk-{number}"
            return {"diskName": f"disk-{number}", "diskURI": uri, "kind": "Managed"}
        return {"pdName" if kind == "gcePersistentDisk" else "volumeID": f"disk-{number}"}

    def _traits(self, storage_class):
        """What a claim and a volume must agree on: a spec and annotations."""
        rng = self._cluster
        modes = rng.choice([["ReadWriteOnce"]] * 5 + [["ReadWriteOnce", "ReadOnlyMany"], ["ReadWriteOncePod"]])
        spec = {"accessModes": modes, **rng.maybe(0.07, volumeMode="Block", volumeAttributesClassName="fast")}
        if rng.chance(0.1):
            return spec, {OLD_CLASS: storage_class}
        return spec | {"storageClassName": storage_class}, {}

    def _claim(self, name, namespace, node):
        rng = self._cluster
        storage_class = rng.choice(WAITING if rng.chance(0.98) else ["immediate", "absent"])
        spec, annotations = self._traits(storage_class)
        spec["resources"] = {"requests": {"storage": f"{rng.randint(1, 6)}Gi"}}
        claim = rng.add("PersistentVolumeClaim", name, namespace, {}, annotations, rng.chance(0.01), spec=spec)
        annotations = claim["metadata"]["annotations"]
        reference = {"namespace": namespace, "name": name, "uid": claim["metadata"]["uid"]}
        if rng.chance(0.85 if node else 0.45):
            volume = self._volume(storage_class, free=False, claimRef=reference)
            self._bound.append((volume, node))
            spec["volumeName"] = volume["metadata"]["name"] if rng.chance(0.99) else "absent"
            annotations |= rng.maybe(0.98, **{"pv.kubernetes.io/bind-completed": "yes"})
            claim |= rng.maybe(0.01, status={"phase": "Lost"})
            if rng.chance(0.25):
                spec["accessModes"] = ["ReadWriteOncePod"]
        elif rng.chance(0.1):
            annotations["volume.kubernetes.io/selected-node"] = rng.choice(rng.names)
        elif rng.chance(0.3):
            uid = rng.choice([reference["uid"], "", "of-an-earlier-claim"])
            self._volume(storage_class, free=True, claimRef=reference | {"uid": uid})
        elif rng.chance(0.25):
            spec["selector"] = rng.selector({"speed": ["high", "low"]})
        return claim

    def _volume(self, storage_class, free, **fields):
        rng, number = self._cluster, next(self._serial)
        spec, annotations = self._traits(storage_class)
        # No two have the same size, because the scheduler breaks such a tie at random.
        spec |= {"capacity": {"storage": f"{rng.randint(1, 8) * 2**30 + number}"}, **fields}
        kind = "csi" if free or "volumeAttributesClassName" in spec else rng.choice(["csi"] * 7 + ["nfs", *IN_TREE])
        # The scheduler puts a GCE volume's zone into its name, so it is never the same as a disk that a pod names.
        disk = rng.randint(1, 2) if rng.chance(0.3) and kind != "gcePersistentDisk" else number + 10
        if kind == "csi":
            spec[kind] = {"driver": rng.choice([DRIVER, DRIVER, TRACKED]), "volumeHandle": f"handle-{disk}"}
        else:
            spec[kind] = {"server": "10.0.0.8", "path": "/"} if kind == "nfs" else self._disk(kind, disk)
        labels = rng.labels({"speed": ["high", "low"]}, 0.7)
        zone_key = rng.choice([ZONE, BETA_LABELS[ZONE]])
        if kind in IN_TREE:
            if rng.chance(0.6):
                spec["nodeAffinity"] = _within(zone_key if self._cloud else ZONE, rng.some(rng.zones))
            labels |= rng.maybe(0.2, **{zone_key: rng.choice(rng.zones)})
        else:
            if rng.chance(0.9 if free else 0.4):
                places = [_within(zone_key, rng.some(rng.zones)), _within(HOSTNAME, rng.some(rng.names, 6))]
                spec["nodeAffinity"] = rng.choice([*places, {"required": rng.node_selector()}])
            zones = rng.choice(["__".join(rng.some(rng.zones))] * 4 + ["", "east-1-a____east-1-b"])
            region_key = rng.choice([REGION, BETA_LABELS[REGION]])
            labels |= rng.maybe(0.25, **{zone_key: zones}) | rng.maybe(0.1, **{region_key: "east-1"})
        return rng.add("PersistentVolume", f"volume-{number}", None, labels, annotations, rng.chance(0.08), spec=spec)


def _within(key, values):
    return {
        "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}
    }
