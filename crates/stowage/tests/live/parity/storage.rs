//! Random storage: classes, drivers and their limits, volumes, and claims in every state.

use serde_json::{Value, json};
use stowage_lab::*;

use super::dice::Dice;
use super::nodes::{HOSTNAME, OLD_ZONE, ZONE, ZONES};

const PLAIN_DRIVER: &str = "plain.example.com";
/// This one publishes how much room it has.
const METERED_DRIVER: &str = "metered.example.com";
const DRIVERS: [&str; 2] = [PLAIN_DRIVER, METERED_DRIVER];
const SIZES: [&str; 3] = ["1Gi", "5Gi", "10Gi"];
const ACCESS_MODES: [&str; 4] =
    ["ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"];

/// The claims of one cluster. All are in the default namespace.
pub struct Storage {
    bound: Vec<String>,
    others: Vec<String>,
}

impl Storage {
    pub fn create(api: &Api, dice: &mut Dice, nodes: &[String]) -> Self {
        create_classes(api, dice);
        create_drivers(api, dice, nodes);
        let bound: Vec<_> = (0..8).map(|index| format!("bound-{index}")).collect();
        for name in &bound {
            create_bound_claim(api, dice, name, nodes);
        }
        let others: Vec<_> = (0..10).map(|index| format!("unbound-{index}")).collect();
        for name in &others {
            create_unbound_claim(api, dice, name, nodes);
        }
        for index in 0..dice.between(2, 10) {
            create_free_volume(api, dice, &format!("free-{index}"), nodes);
        }
        Self { bound, others }
    }

    pub fn resident_volumes(&self, dice: &mut Dice, namespace: &str) -> Value {
        self.volumes(dice, namespace, 85, 0)
    }

    pub fn probe_volumes(&self, dice: &mut Dice, namespace: &str) -> Value {
        self.volumes(dice, namespace, 45, 12)
    }

    fn volumes(&self, dice: &mut Dice, namespace: &str, bound: u32, ephemeral: u32) -> Value {
        let mut volumes = Vec::new();
        for index in 0..dice.pick(&[1, 1, 1, 2, 2, 3]) {
            let name = format!("volume-{index}");
            if dice.percent(ephemeral) {
                let template = json!({"volumeClaimTemplate": {"spec": claim_spec(dice)}});
                volumes.push(json!({"name": name, "ephemeral": template}));
            } else if dice.percent(6) {
                let (iqn, read_only) = ("iqn.2001-04.com.example:disk", dice.percent(50));
                let disk = json!({"targetPortal": "127.0.0.1", "iqn": iqn, "lun": 0, "readOnly": read_only});
                volumes.push(json!({"name": name, "iscsi": disk}));
            } else if namespace == "default" {
                let claims = if dice.percent(bound) { &self.bound } else { &self.others };
                let source = json!({"claimName": dice.pick(claims)});
                volumes.push(json!({"name": name, "persistentVolumeClaim": source}));
            }
        }
        volumes.into()
    }

    /// Does the ephemeral volume controller's work. Now and then a stranger's claim is in the way.
    pub fn create_ephemeral_claims(api: &Api, dice: &mut Dice, pod: &Value) {
        for volume in pod.items("/spec/volumes").iter().filter(|it| it["ephemeral"].is_object()) {
            let name = format!("{}-{}", pod.name(), volume.text("/name"));
            let mut claim =
                claim(&name, volume["ephemeral"]["volumeClaimTemplate"]["spec"].clone());
            claim["metadata"]["namespace"] = pod.namespace().into();
            claim["metadata"]["ownerReferences"] = dice.maybe(90, |_| {
                json!([{
                    "apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid(),
                    "controller": true,
                }])
            });
            api.create(claim);
        }
    }
}

fn storage_object(kind: &str, name: &str, fields: Value) -> Value {
    let mut object =
        json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}});
    merge(&mut object, fields);
    object
}

fn create_classes(api: &Api, dice: &mut Dice) {
    for (name, provisioner, mode) in [
        ("immediate", PLAIN_DRIVER, "Immediate"),
        ("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        ("plain", PLAIN_DRIVER, "WaitForFirstConsumer"),
        ("metered", METERED_DRIVER, "WaitForFirstConsumer"),
    ] {
        let topologies = dice.maybe(
            35,
            |dice| json!([{"matchLabelExpressions": [{"key": ZONE, "values": dice.few(&ZONES)}]}]),
        );
        let fields = json!({
            "provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies,
        });
        api.create(storage_object("StorageClass", name, fields));
    }
}

fn create_drivers(api: &Api, dice: &mut Dice, nodes: &[String]) {
    for driver in DRIVERS {
        if dice.percent(90) {
            let spec = json!({"spec": {"storageCapacity": driver == METERED_DRIVER}});
            api.create(storage_object("CSIDriver", driver, spec));
        }
    }
    for node in nodes {
        if dice.percent(85) {
            let installed = dice.few(&DRIVERS).into_iter().map(|driver| {
                let limit = dice.maybe(80, |dice| json!({"count": dice.between(0, 3)}));
                json!({"name": driver, "nodeID": node, "allocatable": limit})
            });
            let spec = json!({"spec": {"drivers": installed.collect::<Value>()}});
            api.create(storage_object("CSINode", node, spec));
        }
    }
    for index in 0..dice.between(0, 4) {
        let topology = match dice.between(0, 5) {
            0 => Value::Null,
            1 => json!({}),
            2 => json!({"matchLabels": {HOSTNAME: dice.pick(nodes)}}),
            _ => json!({"matchLabels": {ZONE: dice.pick(&ZONES)}}),
        };
        let fields = json!({
            "metadata": {"namespace": "default"},
            "storageClassName": dice.pick(&["metered", "metered", "metered", "plain"]),
            "nodeTopology": topology,
            "capacity": dice.maybe_one(90, &SIZES),
            "maximumVolumeSize": dice.maybe_one(30, &SIZES),
        });
        api.create(storage_object("CSIStorageCapacity", &format!("room-{index}"), fields));
    }
}

fn claim_spec(dice: &mut Dice) -> Value {
    let class = if dice.percent(12) {
        dice.pick(&["immediate", "immediate", "unknown", ""])
    } else {
        dice.pick(&["local", "plain", "metered"])
    };
    json!({
        "storageClassName": class,
        "accessModes": [dice.pick(&ACCESS_MODES)],
        "volumeMode": dice.maybe_one(10, &["Block"]),
        "resources": {"requests": {"storage": dice.pick(&SIZES)}},
        "selector": dice.maybe(12, |_| json!({"matchLabels": {"speed": "fast"}})),
    })
}

fn claim(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"}, "spec": spec,
    })
}

fn volume(dice: &mut Dice, name: &str, nodes: &[String]) -> Value {
    let affinity = dice.maybe(45, |dice| {
        let (key, values) = if dice.percent(50) {
            (HOSTNAME, json!(dice.few(nodes)))
        } else {
            (ZONE, json!(dice.few(&ZONES)))
        };
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
        json!({"required": {"nodeSelectorTerms": [term]}})
    });
    let mut volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {"speed": dice.pick(&["fast", "slow"])}},
        "spec": {
            "storageClassName": dice.pick(&["local", "local", "local", "plain", "metered"]),
            "capacity": {"storage": dice.pick(&["1Gi", "5Gi", "10Gi", "10Gi"])},
            "accessModes": dice.pick(&[
                &["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"], &["ReadWriteOncePod"],
            ]),
            "volumeMode": dice.maybe_one(10, &["Block"]),
            "nodeAffinity": affinity,
        },
    });
    if dice.percent(85) {
        volume["spec"]["csi"] = json!({"driver": dice.pick(&DRIVERS), "volumeHandle": name});
    } else {
        volume["spec"]["hostPath"] = json!({"path": "/data"});
    }
    if dice.percent(30) {
        let key = dice.pick(&[ZONE, ZONE, OLD_ZONE]);
        volume["metadata"]["labels"][key] = dice.few(&ZONES).join("__").into();
    }
    volume
}

fn create_bound_claim(api: &Api, dice: &mut Dice, name: &str, nodes: &[String]) {
    let mut claim = claim(name, claim_spec(dice));
    let is_being_deleted = dice.percent(3);
    let state = json!({
        "metadata": {
            "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
            "finalizers": ["kubernetes.io/pvc-protection"],
        },
        "spec": {"volumeName": name, "accessModes": [dice.pick(&["ReadWriteOnce", "ReadWriteOncePod"])]},
        "status": {"phase": if dice.percent(3) { "Lost" } else { "Bound" }},
    });
    merge(&mut claim, state);
    let claim = api.create_with_status(claim);
    if is_being_deleted {
        api.delete(&format!("{}/{name}", collection_path(&claim)));
    }

    let mut volume = volume(dice, name, nodes);
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": name, "uid": claim.uid()});
    volume["status"] = json!({"phase": "Bound"});
    let volume = api.create_with_status(volume);
    // A volume can stay attached for a time after its pod has gone.
    if let Some(driver) = volume["spec"]["csi"]["driver"].as_str()
        && dice.percent(25)
    {
        let source = json!({"persistentVolumeName": name});
        let spec = json!({"attacher": driver, "nodeName": dice.pick(nodes), "source": source});
        api.create(storage_object("VolumeAttachment", name, json!({"spec": spec})));
    }
}

fn create_unbound_claim(api: &Api, dice: &mut Dice, name: &str, nodes: &[String]) {
    let mut claim = claim(name, claim_spec(dice));
    claim["metadata"]["annotations"] =
        dice.maybe(12, |dice| json!({"volume.kubernetes.io/selected-node": dice.pick(nodes)}));
    api.create(claim);
}

fn create_free_volume(api: &Api, dice: &mut Dice, name: &str, nodes: &[String]) {
    let mut volume = volume(dice, name, nodes);
    volume["spec"]["claimRef"] = dice.maybe(
        12,
        |dice| json!({"namespace": "default", "name": format!("unbound-{}", dice.between(0, 9))}),
    );
    let phase = if dice.percent(90) { "Available" } else { dice.pick(&["Pending", "Released"]) };
    volume["status"] = json!({"phase": phase});
    api.create_with_status(volume);
}
