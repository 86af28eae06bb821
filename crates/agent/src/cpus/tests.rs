//! The assignment of CPUs, with folders in place of the kubelet's and the kernel's.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};
use stowage_api::objects::{Node, Pod};
use stowage_api::protocol::cpus::*;
use stowage_api::translate::layout;
use stowage_topology::{Basics, Machine, NumaNode, Processor};
use tempfile::{TempDir, tempdir};

use super::assignment::CpuAssignment;
use super::kubelet::{Kubelet, KubeletFiles};
use super::reconciler::apply_cpusets;
use super::topology_object::topology_object;

/// CPUs 0-3 and 8-11 are NUMA node 0, the rest node 2. `n` and `n + 8` share a core.
fn machine() -> Machine {
    let processor = |cpu: u32| Processor {
        cpu,
        core: cpu % 8,
        socket: cpu % 8 / 4,
        node: Some(cpu % 8 / 4 * 2),
        caches: [("L3".to_owned(), cpu % 8 / 2)].into(),
    };
    let node = |id, cpus: &str| NumaNode {
        id,
        cpus: cpus.parse().unwrap(),
        memory: Some([("MemTotal".to_owned(), 8 << 20)].into()),
        huge_pages: [(2048, 512)].into(),
        generic_initiator: false,
    };
    Machine {
        basics: Basics {
            model: None,
            vendor: None,
            hyper_threading: true,
            turbo: false,
            l3_mask: None,
        },
        processors: (0..16).map(processor).collect(),
        offline: CpuSet::default(),
        nodes: vec![node(0, "0-3,8-11"), node(2, "4-7,12-15"), node(5, "")],
        accelerators: Vec::new(),
    }
}

fn node(annotations: Value) -> Node {
    let metadata = json!({"name": "n", "uid": "n-1", "annotations": annotations});
    let status = json!({"capacity": {"cpu": 16}, "allocatable": {"cpu": "14500m"}});
    serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
}

fn pod(uid: &str, class: &str, limits: Value, status: Value) -> Pod {
    let annotations = json!({STATUS: status.to_string()});
    let metadata =
        json!({"uid": uid, "name": uid, "labels": {QOS_CLASS: class}, "annotations": annotations});
    let spec = json!({"containers": [{"resources": {"limits": limits}}]});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

fn pinned(uid: &str, class: &str, cpus: u32, cpuset: &str) -> Pod {
    pod(uid, class, json!({"cpu": cpus}), json!({"cpuset": cpuset}))
}

fn plain(uid: &str, class: &str) -> Pod {
    pod(uid, class, json!({}), Value::Null)
}

fn divide_with<const N: usize>(kubelet: &Kubelet, node: &Node, pods: [Pod; N]) -> CpuAssignment {
    let pods = pods.map(|pod| (pod.metadata.uid.0.clone(), Arc::new(pod)));
    CpuAssignment::new(&machine(), kubelet, node, &pods.into())
}

fn reassign<const N: usize>(pods: [Pod; N]) -> CpuAssignment {
    divide_with(&Kubelet::default(), &node(json!({})), pods)
}

fn cpus_of(assignment: &CpuAssignment, uid: &str) -> String {
    assignment.by_pod.get(uid).unwrap_or(&assignment.shared_cpuset).cpus.to_string()
}

fn kubelet_with(state: &str, config: &str) -> (TempDir, KubeletFiles) {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("cpu_manager_state"), state).unwrap();
    fs::write(folder.path().join("config.yaml"), config).unwrap();
    let mut files = KubeletFiles::new(
        folder.path(),
        super::KubeletConfig { file: folder.path().join("config.yaml"), drop_ins: None },
    );
    assert!(files.refresh().unwrap());
    (folder, files)
}

const STATIC: &str = r#"{"policyName":"static","defaultCpuSet":"0-1,6-15","checksum":1,
    "entries":{"old":{"a":"2-3","b":"4-5"},"gone":{"a":"6"}}}"#;

#[test]
fn each_class_of_pod_runs_where_it_is_due() {
    let near = json!({"numaNodeResources": [{"node": 2, "resources": {"cpu": "1"}}]});
    let node = node(
        json!({SYSTEM_CPUS: r#"{"cpuset":"15"}"#, RESERVATION: r#"{"resources":{"cpu":"1"}}"#}),
    );
    let pods = [
        pinned("lse", "LSE", 2, "2,10"),
        pinned("lsr", "LSR", 2, "4,12"),
        pod("near", "LS", json!({"cpu": 1}), near),
        pod("pretender", "BE", json!({"cpu": 1}), Value::Null),
        plain("be", "BE"),
        plain("system", "SYSTEM"),
    ];
    let assignment = divide_with(&Kubelet::default(), &node, pods);
    let shared = "1,3,5-9,11,13-14";
    assert_eq!(
        ["lse", "lsr", "near", "be", "system", "pretender", "unknown"]
            .map(|uid| cpus_of(&assignment, uid)),
        ["2,10", "4,12", "5-7,13-14", "1,3-9,11-14", "15", shared, shared]
    );
}

#[test]
fn a_record_takes_no_more_than_was_requested_and_nothing_that_is_anothers() {
    let mut owner = pinned("owner", "LSR", 2, "2-3");
    owner.status.start_time = Some(jiff::Timestamp::UNIX_EPOCH);
    let mut ended = pinned("ended", "LSR", 2, "6-7");
    ended.status.phase = "Succeeded".into();
    let garbled = pod("garbled", "LSR", json!({"cpu": 1}), json!({"cpuset": "x"}));
    let mut kubelet = Kubelet::default();
    kubelet.policy.reserved_cpus = "0".parse().unwrap();
    let pods =
        [owner, ended, garbled, pinned("late", "", 4, "0,3-4,99"), pinned("greedy", "", 1, "8-15")];
    let assignment = divide_with(&kubelet, &node(json!({})), pods);
    assert_eq!(
        ["owner", "late", "greedy", "garbled"].map(|uid| cpus_of(&assignment, uid)),
        ["2-3", "4", "0-1,5-15", "0-1,5-15"]
    );
    assert!(assignment.warnings.concat().contains("late does not get CPUs 0,3,99"));
}

#[test]
fn a_static_pod_gets_the_systems_cpus_and_a_false_mirror_moves_nobody() {
    let informer = |uid, of: &str| {
        let mut pod = plain(uid, "SYSTEM");
        pod.metadata.annotations.insert("kubernetes.io/config.mirror", of);
        pod
    };
    let pods =
        [informer("true", "hash"), informer("false", "victim"), pinned("victim", "LSR", 1, "3")];
    let node = node(json!({SYSTEM_CPUS: r#"{"cpuset":"15"}"#}));
    let assignment = divide_with(&Kubelet::default(), &node, pods);
    assert_eq!(["hash", "victim"].map(|uid| cpus_of(&assignment, uid)), ["15", "3"]);
}

#[test]
fn when_no_cpu_is_left_the_others_keep_running_and_the_log_says_so() {
    let assignment = reassign([pinned("all", "LSE", 16, "0-15")]);
    assert_eq!(cpus_of(&assignment, "other"), "0-15");
    assert!(assignment.warnings.concat().contains("every CPU is exclusive"));
}

#[test]
fn memory_is_bound_only_where_it_cannot_outgrow_what_was_counted() {
    let status =
        json!({"numaNodeResources": [{"node": 2, "resources": {"cpu": "1", "memory": "1Gi"}}]});
    let held = pod("held", "", json!({"cpu": 1, "memory": "1Gi"}), status.clone());
    let mut bursts = pod("bursts", "", json!({"cpu": 1, "memory": "6Gi"}), status);
    bursts.spec.containers[0].resources.requests.insert("memory", "1Gi");
    let assignment = reassign([held, bursts]);
    assert_eq!(assignment.by_pod["held"].memory, Some("2".parse().unwrap()));
    assert_eq!(assignment.by_pod["bursts"].memory, None);
}

#[test]
fn the_document_has_koordinators_form_and_reads_back() {
    let config = "kind: KubeletConfiguration\r\ntopologyManagerPolicy: single-numa-node\r\ntopologyManagerScope: pod\r\n";
    let (_folder, files) = kubelet_with(STATIC, config);
    let (kubelet, node) = (files.last_good().unwrap(), node(json!({})));
    let assignment = divide_with(kubelet, &node, [plain("old", ""), pinned("ours", "LSR", 1, "7")]);
    let topology_object = topology_object(&machine(), &assignment, &node, &kubelet.topology_policy);
    let annotation = |key: &str| -> Value {
        serde_json::from_str(topology_object["metadata"]["annotations"][key].as_str().unwrap())
            .unwrap()
    };
    assert_eq!(annotation(KUBELET_POLICY), json!({"policy": "static", "reservedCPUs": "0,8"}));
    assert_eq!(
        annotation(KUBELET_PINS),
        json!([{"namespace": "", "name": "old", "uid": "old", "cpuset": "2-5", "managedByKubelet": true}])
    );
    assert_eq!(
        annotation("node.koordinator.sh/cpu-shared-pools"),
        json!([{"socket": 0, "node": 0, "cpuset": "0-1,8-11"}, {"socket": 1, "node": 2, "cpuset": "6,12-15"}])
    );
    assert_eq!(
        annotation(CPU_TOPOLOGY)["detail"][12],
        json!({"id": 12, "core": 4, "socket": 1, "node": 2})
    );
    assert_eq!(annotation(L3_GROUPS), json!(["0-1,8-9", "2-3,10-11", "4-5,12-13", "6-7,14-15"]));
    assert_eq!((annotation(RESERVATION), annotation(SYSTEM_CPUS)), (json!({}), json!({})));
    assert_eq!(topology_object["topologyPolicies"], json!(["SingleNUMANodePodLevel"]));

    let layout = layout(&serde_json::from_value(topology_object).unwrap()).unwrap().unwrap();
    assert_eq!(layout.withheld, [0, 2, 3, 4, 5, 8]);
    let zones: Vec<_> = layout.zones.iter().map(|zone| (zone.id, zone.cpu, zone.memory)).collect();
    assert_eq!(zones, [(0, 8000, Some(7 << 30)), (2, 8000, Some(7 << 30))]);
}

#[test]
fn a_garbled_file_of_the_kubelets_is_named_and_the_last_good_answer_stays() {
    let (folder, mut files) = kubelet_with(STATIC, "reservedSystemCPUs: 1");
    let good = files.last_good().cloned().unwrap();
    assert_eq!(good.policy.reserved_cpus.to_string(), "1");
    assert!(!files.refresh().unwrap());
    for garbled in ["{\"policyName\":", r#"{"entries":{"a":{"b":"9-1"}}}"#, "[1]"] {
        fs::write(folder.path().join("cpu_manager_state"), garbled).unwrap();
        assert!(files.refresh().unwrap_err().to_string().contains("cpu_manager_state"));
        assert_eq!(files.last_good(), Some(&good));
    }
    assert_eq!(kubelet_with("", "").1.last_good().unwrap().policy.policy, "none");
}

/// A cgroup mount.
struct Mount(TempDir);

impl Mount {
    /// Makes these cgroups and their parents, each with every CPU and NUMA node.
    fn with(cgroups: &[&str]) -> Self {
        let mount = Self(tempdir().unwrap());
        for cgroup in cgroups.iter().flat_map(|cgroup| Path::new(cgroup).ancestors()) {
            let folder = mount.0.path().join(cgroup);
            fs::create_dir_all(&folder).unwrap();
            for (file, text) in [("cpus", "0-15\n"), ("mems", "0,2,5\n"), ("memory_migrate", "0\n")]
            {
                fs::write(folder.join(format!("cpuset.{file}")), text).unwrap();
            }
        }
        mount
    }

    fn marker(&self) -> PathBuf {
        self.0.path().join("state/mark")
    }

    fn apply_cpusets(&self, assignment: &CpuAssignment) -> Vec<String> {
        apply_cpusets(self.0.path(), &self.marker(), assignment)
            .iter()
            .map(ToString::to_string)
            .collect()
    }

    fn file(&self, cgroup: &str, file: &str) -> PathBuf {
        self.0.path().join(cgroup).join(format!("cpuset.{file}"))
    }

    fn read(&self, cgroup: &str, file: &str) -> String {
        fs::read_to_string(self.file(cgroup, file)).unwrap().trim().to_owned()
    }
}

fn one_pinned() -> CpuAssignment {
    let share = json!({"node": 2, "resources": {"cpu": "2", "memory": "1Gi"}});
    let status = json!({"cpuset": "4,12", "numaNodeResources": [share]});
    reassign([pod("a-1", "LSR", json!({"cpu": 2, "memory": "1Gi"}), status), plain("b-2", "")])
}

#[test]
fn cpusets_are_applied_and_undone_under_either_version_and_either_driver() {
    let systemd = "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-podb_2.slice";
    let nested = "kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-podb_2.slice";
    for (pinned, neighbour) in [
        ("cpuset/kubepods/poda-1/c1", "cpuset/kubepods/besteffort/podb-2/c2/inner"),
        (
            "cpuset/kubepods.slice/kubepods-poda_1.slice/cri-containerd-c1.scope",
            &*format!("cpuset/{systemd}/crio-c2.scope"),
        ),
        ("kubepods/poda-1", "kubepods/burstable/podb-2"),
        ("kubepods.slice/kubepods-poda_1.slice", systemd),
        ("kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-poda_1.slice", nested),
    ] {
        let is_v1 = pinned.starts_with("cpuset");
        let stranger = if is_v1 { "cpuset/system.slice/podman/c" } else { "system.slice/podman" };
        let mount = Mount::with(&[pinned, neighbour, stranger]);
        assert_eq!(mount.apply_cpusets(&one_pinned()), [""; 0]);
        let sets = |cgroup| [mount.read(cgroup, "cpus"), mount.read(cgroup, "mems")];
        assert_eq!(sets(pinned), ["4,12", "2"], "{pinned}");
        assert_eq!(sets(neighbour), ["0-3,5-11,13-15", "0,2,5"], "{neighbour}");
        assert_eq!(sets(stranger), ["0-15", "0,2,5"]);
        assert_eq!(mount.read(pinned, "memory_migrate"), if is_v1 { "1" } else { "0" });

        assert_eq!(mount.apply_cpusets(&reassign([plain("b-2", "")])), [""; 0]);
        assert_eq!(mount.read(neighbour, "cpus"), "0-15");
        assert!(!mount.marker().exists());
    }
}

#[test]
fn a_node_on_which_nobody_was_ever_confined_keeps_its_cpusets() {
    let mount = Mount::with(&["kubepods/podb-2"]);
    fs::write(mount.file("kubepods/podb-2", "cpus"), "3").unwrap();
    assert_eq!(mount.apply_cpusets(&reassign([plain("b-2", "")])), [""; 0]);
    assert_eq!(mount.read("kubepods/podb-2", "cpus"), "3");
}

#[test]
fn a_cgroup_that_cannot_be_used_is_named_and_the_others_are_still_served() {
    let mount = Mount::with(&["kubepods/poda-1", "kubepods/podb-2"]);
    fs::write(mount.file("kubepods/podb-2", "cpus"), b"\xff").unwrap();
    let errors = mount.apply_cpusets(&one_pinned());
    assert!(errors.len() == 1 && errors[0].contains("podb-2/cpuset.cpus"), "{errors:?}");
    assert_eq!(mount.read("kubepods/poda-1", "cpus"), "4,12");
    assert!(
        Mount::with(&[])
            .apply_cpusets(&one_pinned())
            .concat()
            .contains("there is no cgroup of pods")
    );
}

#[test]
fn the_kubelet_s_drop_ins_override_its_file_in_the_order_of_their_names() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    write("config.yaml", "reservedSystemCPUs: '0'\ntopologyManagerPolicy: restricted");
    write("40-later.conf", r#"{"reservedSystemCPUs": "2-3"}"#);
    write("10-earlier.conf", "reservedSystemCPUs: '1'");
    write("50-ignored.yaml", "reservedSystemCPUs: '7'");
    let (file, drop_ins) = (folder.path().join("config.yaml"), Some(folder.path().to_owned()));
    let mut files = KubeletFiles::new(folder.path(), super::KubeletConfig { file, drop_ins });
    let mut read = || {
        assert!(files.refresh().unwrap());
        let kubelet = files.last_good().unwrap();
        format!("{} {}", kubelet.policy.reserved_cpus, kubelet.topology_policy)
    };
    assert_eq!(read(), "2-3 RestrictedContainerLevel");
    std::fs::create_dir(folder.path().join("60-more")).unwrap();
    write("60-more/new.conf", "topologyManagerPolicy: none");
    assert_eq!(read(), "2-3 None");
}
