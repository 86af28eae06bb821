//! Volumes that are chosen or provisioned together with the nodes of a pod or gang.

use serde_json::{Value, json};
use stowage_sim::State::*;

use crate::cluster::*;

fn class(provisioner: &str) -> Manifest {
    let class = object("storage.k8s.io/v1", "StorageClass", "disks");
    class.with("provisioner", provisioner).with("volumeBindingMode", "WaitForFirstConsumer")
}

fn claim(name: &str, mode: &str, size: &str) -> Manifest {
    let resources = json!({"requests": {"storage": size}});
    let spec = json!({"storageClassName": "disks", "accessModes": [mode], "resources": resources});
    object("v1", "PersistentVolumeClaim", name).with("spec", spec)
}

fn mounting(pod: Manifest, claims: &[&str]) -> Manifest {
    let volume =
        |claim: &&str| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}});
    pod.with("spec/volumes", claims.iter().map(volume).collect::<Value>())
}

#[test]
fn a_new_claim_ties_its_pods_to_one_node_only_if_its_access_mode_does() {
    for (mode, running) in [("ReadWriteMany", 2), ("ReadWriteOnce", 0)] {
        let gang = mounting(whole("g", 1).gang("g", 2), &["data"]).times(2);
        let nodes = [node("a", &[16_000]), node("b", &[16_000])];
        let run =
            run([class("example.com"), claim("data", mode, "1Gi"), gang].into_iter().chain(nodes));
        assert_eq!(run.count("g", Running), running, "{mode}");
    }
}

#[test]
fn new_claims_are_added_up_against_the_reported_storage() {
    let run_pods = |pods: Vec<Manifest>| {
        let driver = object("storage.k8s.io/v1", "CSIDriver", "example.com")
            .with("spec/storageCapacity", true);
        let report = object("storage.k8s.io/v1", "CSIStorageCapacity", "all")
            .with("storageClassName", "disks")
            .with("nodeTopology", json!({}))
            .with("capacity", "100Gi");
        let claims = ["x", "y"].map(|name| claim(name, "ReadWriteOnce", "60Gi"));
        run([bare_node("n"), class("example.com"), driver, report]
            .into_iter()
            .chain(claims)
            .chain(pods))
    };
    assert_eq!(run_pods(vec![mounting(pod("p"), &["x", "y"])]).names(Running), "");
    let (p, q) = (mounting(pod("p"), &["x"]), mounting(pod("q"), &["y"]));
    assert_eq!(run_pods(vec![p.clone().gang("g", 2), q.clone().gang("g", 2)]).names(Running), "");
    assert_eq!(run_pods(vec![p, q.after("1m")]).names(Running), "p");
}

#[test]
fn a_volume_chosen_for_an_earlier_member_is_not_final() {
    let volume = |name: &str, size: &str| {
        let spec = json!({"storageClassName": "disks", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}});
        object("v1", "PersistentVolume", name).with("spec", spec).label("disk", name)
    };
    let choosy = claim("y", "ReadWriteOnce", "1Gi").with("spec/selector/matchLabels/disk", "small");
    let run = run([
        bare_node("n"),
        class("kubernetes.io/no-provisioner"),
        volume("small", "1Gi"),
        volume("large", "9Gi"),
        claim("x", "ReadWriteOnce", "1Gi"),
        choosy,
        mounting(pod("p"), &["x"]).gang("g", 2),
        mounting(pod("q"), &["y"]).gang("g", 2),
    ]);
    assert_eq!(run.names(Running), "p q");
}

#[test]
fn a_gang_that_must_share_a_node_for_its_claim_preempts_where_all_members_fit() {
    let gang = mounting(whole("g", 2).gang("g", 2), &["data"]).priority(9).after("1m").times(2);
    let nodes = [node("small", &[16_000; 2]), node("large", &[16_000; 4])];
    let storage = [class("example.com"), claim("data", "ReadWriteOnce", "1Gi")];
    let run = run([whole("low", 4), gang].into_iter().chain(nodes).chain(storage));
    assert_eq!(
        (run.names(Evicted), run.node("g-0"), run.node("g-1")),
        ("low".to_owned(), "large", "large")
    );
}
