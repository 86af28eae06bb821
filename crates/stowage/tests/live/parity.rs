//! Asks Stowage and the real kube-scheduler whether a pod fits a node, for random pods on random
//! clusters. They must always agree.
//!
//! Each node offers one resource of its own, and a probe is pinned to a node by asking for it.
//! kube-scheduler judges without binding, and `stowage simulate` gets the same objects with one
//! probe at a time. `STOWAGE_PARITY_PAIRS` sets the number of probes and `STOWAGE_SEED` the first
//! cluster's seed.

mod nodes;
mod pods;
mod random;
mod storage;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use stowage_lab::*;

use self::random::Random;
use self::storage::Storage;
use crate::cluster::{setting, stowage};

const PROBES_PER_CLUSTER: u64 = 50;
const NAMESPACES: [&str; 3] = ["default", "blue", "green"];

/// The kinds that each cluster has anew.
const KINDS: [&str; 9] = [
    "v1/pods",
    "v1/persistentvolumeclaims",
    "v1/persistentvolumes",
    "v1/nodes",
    "storage.k8s.io/v1/storageclasses",
    "storage.k8s.io/v1/csinodes",
    "storage.k8s.io/v1/csidrivers",
    "storage.k8s.io/v1/csistoragecapacities",
    "storage.k8s.io/v1/volumeattachments",
];

/// The reasons in kube-scheduler's messages. A run of the default size meets every one of them.
/// Taints, cordons and node affinity are checked before the pin, so other nodes add to those.
const REASONS: [&str; 17] = [
    "Insufficient cpu",
    "Insufficient memory",
    "untolerated taint",
    "were unschedulable",
    "node affinity/selector",
    "free ports",
    "pod affinity rules",
    "match pod anti-affinity rules",
    "existing pods anti-affinity rules",
    "topology spread constraints",
    "PersistentVolume's node affinity",
    "no available volume zone",
    "available persistent volumes to bind",
    "enough free storage",
    "max volume count",
    "ReadWriteOncePod",
    "unbound immediate",
];

#[test]
fn stowage_and_kube_scheduler_agree_on_what_fits() {
    let (pairs, first_seed) = (setting("STOWAGE_PARITY_PAIRS", 600), setting("STOWAGE_SEED", 1));
    let plane = ControlPlane::start();
    let api = plane.api();
    api.create_namespace("blue", json!({"team": "blue", "tier": "paid"}));
    api.create_namespace("green", json!({"team": "green"}));
    pods::create_runtime_class(api);
    let evidence = tempfile::TempDir::with_prefix("stowage-parity-").unwrap();

    let (mut judged, mut fitting) = (0, 0);
    let mut reasons = BTreeMap::from(REASONS.map(|reason| (reason, 0)));
    let mut disagreements = Vec::new();
    for seed in (first_seed..).take(pairs.div_ceil(PROBES_PER_CLUSTER) as usize) {
        populate(api, &mut Random::new(seed));
        let (probes, rest): (Vec<_>, Vec<_>) = dump(api).into_iter().partition(is_probe);
        let cluster_file = evidence.path().join(format!("{seed}.json"));
        write(&cluster_file, &json!({"apiVersion": "v1", "kind": "List", "items": rest}));
        let verdicts = ask_kube_scheduler(&plane);

        for probe in probes {
            let probe_file = evidence.path().join(format!("{seed}-{}.json", probe.name()));
            write(&probe_file, &probe);
            let ours = ask_stowage(&cluster_file, &probe_file, probe.name());
            let theirs = &verdicts[probe.name()];
            judged += 1;
            fitting += usize::from(theirs.is_ok());
            for (reason, count) in &mut reasons {
                *count += usize::from(theirs.as_ref().is_err_and(|why| why.contains(reason)));
            }
            if ours.is_ok() == theirs.is_ok() {
                fs::remove_file(probe_file).unwrap();
            } else {
                let name = probe.name();
                let both = format!("  kube-scheduler: {theirs:?}\n  Stowage: {ours:?}");
                disagreements.push(format!("{seed}.json with {seed}-{name}.json\n{both}"));
            }
        }
        wipe(api);
    }

    println!("{judged} pairs, of which {fitting} fit. Reasons given for the rest: {reasons:#?}");
    assert!(
        disagreements.is_empty(),
        "{} disagreements; the files are in {}\n{}",
        disagreements.len(),
        evidence.keep().display(),
        disagreements.join("\n")
    );
    assert!((judged / 5..judged * 4 / 5).contains(&fitting), "one verdict has become too rare");
    assert!(pairs < 600 || reasons.values().all(|&count| count > 0), "a rule is no longer tried");
}

fn is_probe(object: &Value) -> bool {
    object["kind"] == "Pod" && object.node().is_none()
}

fn populate(api: &Api, random: &mut Random) {
    let count = random.between(2, 7);
    let names: Vec<String> = (0..count).map(|index| format!("n{index}")).collect();
    api.create_all(names.iter().map(|name| nodes::random_node(random, name)));
    let storage = Storage::create(api, random, &names);
    for index in 0..random.between(count, 3 * count) {
        pods::create_resident(api, random, &format!("resident-{index}"), &names, &storage);
    }
    for index in 0..PROBES_PER_CLUSTER {
        pods::create_probe(api, random, &format!("probe-{index}"), &names, &storage);
    }
}

fn collection(kind: &str) -> String {
    format!("/{}/{kind}", if kind.starts_with("v1/") { "api" } else { "apis" })
}

fn dump(api: &Api) -> Vec<Value> {
    KINDS.into_iter().chain(["v1/namespaces"]).flat_map(|it| api.list(&collection(it))).collect()
}

fn wipe(api: &Api) {
    for kind in KINDS {
        let objects = api.list(&collection(kind));
        for held in objects.iter().filter(|it| !it.items("/metadata/finalizers").is_empty()) {
            let path = format!("{}/{}", collection_path(held), held.name());
            api.patch(&path, json!({"metadata": {"finalizers": null}}));
        }
        let paths: BTreeSet<_> = objects.iter().map(collection_path).collect();
        paths.iter().for_each(|path| api.delete(path));
        assert_eq!(api.list(&collection(kind)).len(), 0, "{kind}");
    }
}

fn write(path: &Path, value: &Value) {
    fs::write(path, value.to_string()).unwrap();
}

/// Each probe's verdict by its name. A fresh kube-scheduler has read everything before it judges.
fn ask_kube_scheduler(plane: &ControlPlane) -> BTreeMap<String, Result<(), String>> {
    let _scheduler = DryRunScheduler::start(plane);
    let mut verdicts = None;
    eventually("kube-scheduler has judged every probe", || {
        let probes = plane.api().list("/api/v1/pods?fieldSelector=spec.nodeName%3D");
        let verdict = |probe: &Value| {
            Some((probe.name().to_owned(), DryRunScheduler::verdict(probe)?.map_err(str::to_owned)))
        };
        verdicts = probes.iter().map(verdict).collect();
        verdicts.is_some()
    });
    verdicts.unwrap()
}

fn ask_stowage(cluster: &Path, probe: &Path, name: &str) -> Result<(), String> {
    let mut command = Command::new(stowage());
    let output =
        command.arg("simulate").args([cluster, probe]).args(["-o", "json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let pod = report.items("/pods").iter().find(|pod| pod["name"] == name).expect(name);
    if pod["state"] == "running" { Ok(()) } else { Err(pod.text("/message").to_owned()) }
}
