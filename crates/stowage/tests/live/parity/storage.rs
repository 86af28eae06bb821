//! Random storage: classes, drivers and their limits, volumes, and claims in every state.

use serde_json::{Value, json};
use stowage_lab::*;

use super::nodes::{HOSTNAME, OLD_ZONE, ZONE, ZONES};
use super::random::Random;

const PLAIN_DRIVER: &str = "plain.example.com";
/// This one publishes its free capacity.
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
    pub fn create(api: &Api, random: &mut Random, nodes: &[String]) -> Self {
        create_classes(api, random);
        create_drivers(api, random, nodes);
        let bound: Vec<_> = (0..8).map(|index| format!("bound-{index}")).collect();
        for name in &bound {
            create_bound_claim(api, random, name, nodes);
        }
        let others: Vec<_> = (0..10).map(|index| format!("unbound-{index}")).collect();
        for name in &others {
            create_unbound_claim(api, random, name, nodes);
        }
        for index in 0..random.between(2, 10) {
            create_free_volume(api, random, &format!("free-{index}"), nodes);
        }
        Self { bound, others }
    }

    pub fn resident_volumes(&self, random: &mut Random, namespace: &str) -> Value {
        self.volumes(random, namespace, 85, 0)
    }

    pub fn probe_volumes(&self, random: &mut Random, namespace: &str) -> Value {
        self.volumes(random, namespace, 45, 12)
    }

    fn volumes(&self, random: &mut Random, namespace: &str, bound: u32, ephemeral: u32) -> Value {
        let mut volumes = Vec::new();
        for index in 0..random.pick(&[1, 1, 1, 2, 2, 3]) {
            let name = format!("volume-{index}");
            if random.percent(ephemeral) {
                let template = json!({"volumeClaimTemplate": {"spec": claim_spec(random)}});
                volumes.push(json!({"name": name, "ephemeral": template}));
            } else if random.percent(6) {
                let (iqn, read_only) = ("iqn.2001-04.com.example:disk", random.percent(50));
                let disk = json!({"targetPortal": "127.0.0.1", "iqn": iqn, "lun": 0, "readOnly": read_only});
                volumes.push(json!({"name": name, "iscsi": disk}));
            } else if namespace == "default" {
                let claims = if random.percent(bound) { &self.bound } else { &self.others };
                let source = json!({"claimName": random.pick(claims)});
                volumes.push(json!({"name": name, "persistentVolumeClaim": source}));
            }
        }
        volumes.into()
    }

    /// Does the ephemeral volume controller's work. Now and then a stranger's claim is in the way.
    pub fn create_ephemeral_claims(api: &Api, random: &mut Random, pod: &Value) {
        for volume in pod.items("/spec/volumes").iter().filter(|it| it["ephemeral"].is_object()) {
            let name = format!("{}-{}", pod.name(), volume.text("/name"));
            let mut claim =
                claim(&name, volume["ephemeral"]["volumeClaimTemplate"]["spec"].clone());
            claim["metadata"]["namespace"] = pod.namespace().into();
            claim["metadata"]["ownerReferences"] = random.maybe(90, |_| {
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

fn create_classes(api: &Api, random: &mut Random) {
    for (name, provisioner, mode) in [
        ("immediate", PLAIN_DRIVER, "Immediate"),
        ("local", "kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        ("plain", PLAIN_DRIVER, "WaitForFirstConsumer"),
        ("metered", METERED_DRIVER, "WaitForFirstConsumer"),
    ] {
        let topologies = random.maybe(
            35,
            |random| json!([{"matchLabelExpressions": [{"key": ZONE, "values": random.few(&ZONES)}]}]),
        );
        let fields = json!({
            "provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": topologies,
        });
        api.create(storage_object("StorageClass", name, fields));
    }
}

fn create_drivers(api: &Api, random: &mut Random, nodes: &[String]) {
    for driver in DRIVERS {
        if random.percent(90) {
            let spec = json!({"spec": {"storageCapacity": driver == METERED_DRIVER}});
            api.create(storage_object("CSIDriver", driver, spec));
        }
    }
    for node in nodes {
        if random.percent(85) {
            let installed = random.few(&DRIVERS).into_iter().map(|driver| {
                let limit = random.maybe(80, |random| json!({"count": random.between(0, 3)}));
                json!({"name": driver, "nodeID": node, "allocatable": limit})
            });
            let spec = json!({"spec": {"drivers": installed.collect::<Value>()}});
            api.create(storage_object("CSINode", node, spec));
        }
    }
    for index in 0..random.between(0, 4) {
        let topology = match random.between(0, 5) {
            0 => Value::Null,
            1 => json!({}),
            2 => json!({"matchLabels": {HOSTNAME: random.pick(nodes)}}),
            _ => json!({"matchLabels": {ZONE: random.pick(&ZONES)}}),
        };
        let fields = json!({
            "metadata": {"namespace": "default"},
            "storageClassName": random.pick(&["metered", "metered", "metered", "plain"]),
            "nodeTopology": topology,
            "capacity": random.maybe_one(90, &SIZES),
            "maximumVolumeSize": random.maybe_one(30, &SIZES),
        });
        api.create(storage_object("CSIStorageCapacity", &format!("capacity-{index}"), fields));
    }
}

fn claim_spec(random: &mut Random) -> Value {
    let class = if random.percent(12) {
        random.pick(&["immediate", "immediate", "unknown", ""])
    } else {
        random.pick(&["local", "plain", "metered"])
    };
    json!({
        "storageClassName": class,
        "accessModes": [random.pick(&ACCESS_MODES)],
        "volumeMode": random.maybe_one(10, &["Block"]),
        "resources": {"requests": {"storage": random.pick(&SIZES)}},
        "selector": random.maybe(12, |_| json!({"matchLabels": {"speed": "fast"}})),
    })
}

fn claim(name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": "default"}, "spec": spec,
    })
}

fn volume(random: &mut Random, name: &str, nodes: &[String]) -> Value {
    let affinity = random.maybe(45, |random| {
        let (key, values) = if random.percent(50) {
            (HOSTNAME, json!(random.few(nodes)))
        } else {
            (ZONE, json!(random.few(&ZONES)))
        };
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
        json!({"required": {"nodeSelectorTerms": [term]}})
    });
    let mut volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {"speed": random.pick(&["fast", "slow"])}},
        "spec": {
            "storageClassName": random.pick(&["local", "local", "local", "plain", "metered"]),
            "capacity": {"storage": random.pick(&["1Gi", "5Gi", "10Gi", "10Gi"])},
            "accessModes": random.pick(&[
                &["ReadWriteOnce"][..], &["ReadWriteOnce", "ReadWriteMany"], &["ReadWriteOncePod"],
            ]),
            "volumeMode": random.maybe_one(10, &["Block"]),
            "nodeAffinity": affinity,
        },
    });
    if random.percent(85) {
        volume["spec"]["csi"] = json!({"driver": random.pick(&DRIVERS), "volumeHandle": name});
    } else {
        volume["spec"]["hostPath"] = json!({"path": "/data"});
    }
    if random.percent(30) {
        let key = random.pick(&[ZONE, ZONE, OLD_ZONE]);
        volume["metadata"]["labels"][key] = random.few(&ZONES).join("__").into();
    }
    volume
}

fn create_bound_claim(api: &Api, random: &mut Random, name: &str, nodes: &[String]) {
    let mut claim = claim(name, claim_spec(random));
    let is_being_deleted = random.percent(3);
    let state = json!({
        "metadata": {
            "annotations": {"pv.kubernetes.io/bind-completed": "yes"},
            "finalizers": ["kubernetes.io/pvc-protection"],
        },
        "spec": {"volumeName": name, "accessModes": [random.pick(&["ReadWriteOnce", "ReadWriteOncePod"])]},
        "status": {"phase": if random.percent(3) { "Lost" } else { "Bound" }},
    });
    merge(&mut claim, state);
    let claim = api.create_with_status(claim);
    if is_being_deleted {
        api.delete(&format!("{}/{name}", collection_path(&claim)));
    }

    let mut volume = volume(random, name, nodes);
    volume["spec"]["claimRef"] = json!({"namespace": "default", "name": name, "uid": claim.uid()});
    volume["status"] = json!({"phase": "Bound"});
    let volume = api.create_with_status(volume);
    // A volume can stay attached for a time after its pod has gone.
    if let Some(driver) = volume["spec"]["csi"]["driver"].as_str()
        && random.percent(25)
    {
        let source = json!({"persistentVolumeName": name});
        let spec = json!({"attacher": driver, "nodeName": random.pick(nodes), "source": source});
        api.create(storage_object("VolumeAttachment", name, json!({"spec": spec})));
    }
}

fn create_unbound_claim(api: &Api, random: &mut Random, name: &str, nodes: &[String]) {
    let mut claim = claim(name, claim_spec(random));
    claim["metadata"]["annotations"] = random
        .maybe(12, |random| json!({"volume.kubernetes.io/selected-node": random.pick(nodes)}));
    api.create(claim);
}

fn create_free_volume(api: &Api, random: &mut Random, name: &str, nodes: &[String]) {
    let mut volume = volume(random, name, nodes);
    volume["spec"]["claimRef"] = random.maybe(
        12,
        |random| json!({"namespace": "default", "name": format!("unbound-{}", random.between(0, 9))}),
    );
    let phase =
        if random.percent(90) { "Available" } else { random.pick(&["Pending", "Released"]) };
    volume["status"] = json!({"phase": phase});
    api.create_with_status(volume);
}
