//! HAMi's device plugin under a real kubelet, while the two schedulers take turns.

use std::fs;

use serde_json::Value;
use stowage_nvml_stand_in::Machine;

use super::*;

const CARD_MIB: u64 = 16_000;
const SAY_SLICE: &str = r#"echo "$NVIDIA_VISIBLE_DEVICES $CUDA_DEVICE_MEMORY_LIMIT_0""#;

/// Starts the plugin as HAMi's chart does. Its library is an empty file, which busybox does not load.
fn start_plugin(node: &RealNode) -> Process {
    let (folder, peer) = (node.folder(), hami().0);
    fs::create_dir(folder.join("vgpu")).unwrap();
    for file in ["libvgpu.so", "ld.so.preload"] {
        fs::write(folder.join("vgpu").join(file), "").unwrap();
    }
    let mut plugin = peer.program("nvidia-device-plugin", &node.plane);
    Machine::new(&folder, 2, CARD_MIB).show_on_library_path(&mut plugin);
    plugin.env("NODE_NAME", RealNode::NAME).env("HOOK_PATH", &folder);
    plugin
        .arg("--config-file")
        .arg(peer.file("device-config.yaml"))
        .arg("--device-discovery-strategy=nvml");
    let mut plugin = Process::spawn(&mut plugin, 40);
    plugin.wait_until_ready(|| {
        let own = node.api.get(&node_path(RealNode::NAME));
        Vendor::NVIDIA.cards(&own).len() == 2
            && own["status"]["allocatable"][Vendor::NVIDIA.count] == "20"
    });
    plugin
}

fn submit(api: &Api, pod: PodBuilder) -> String {
    api.create(running(SAY_SLICE, pod.spec(json!({"schedulerName": Hami::SCHEDULER}))))
        .name()
        .to_owned()
}

/// Creates the pods at once, and checks that each container has the card and the limit on its record.
fn run(node: &RealNode, pods: impl IntoIterator<Item = PodBuilder>) {
    for name in Vec::from_iter(pods.into_iter().map(|pod| submit(&node.api, pod))) {
        eventually(&format!("{name} runs"), || node.api.pod(&name).phase() != "Pending");
        let pod = node.api.pod(&name);
        assert_eq!(
            (pod.phase(), pod.annotation(BIND_PHASE)),
            ("Running", Some("success")),
            "{pod}"
        );
        let containers =
            pod.items("/spec/initContainers").iter().chain(pod.items("/spec/containers"));
        for (container, shares) in containers.zip(Vendor::NVIDIA.record(&pod)) {
            let asked = container["resources"]["limits"][Vendor::NVIDIA.memory].as_str();
            let expected =
                asked.map_or(" \n".to_owned(), |mib| format!("{} {mib}m\n", shares[0].card));
            assert_eq!(node.await_output(&name, container.text("/name")), expected, "{name}");
        }
    }
}

/// Shows that the scheduler counts every running pod: the emptier card takes what is free, and no more.
fn assert_counts_all_pods(node: &RealNode) {
    let lasting =
        |pod: &Value| Vendor::NVIDIA.record(pod).split_off(pod.items("/spec/initContainers").len());
    let shares = Vec::from_iter(node.api.pods().iter().flat_map(lasting).flatten());
    let used =
        |card: &str| shares.iter().filter(|own| own.card == card).map(|own| own.mib).sum::<u64>();
    let free = CARD_MIB - used("GPU-0").min(used("GPU-1"));

    let name = submit(&node.api, pod("too-large", Ask::slice(free + 1)));
    eventually("it is judged", || node.api.pod(&name).condition("PodScheduled").is_some());
    assert_eq!(node.api.pod(&name).node(), None);
    node.api.delete(&pod_path(&name));
    run(node, [pod("just-right", Ask::slice(free))]);
    node.api.delete(&pod_path("just-right"));
}

#[test]
#[ignore = "needs HAMi's programs: run `cargo xtask peers FOLDER hami`"]
fn pods_keep_running_and_stay_counted_from_hami_to_stowage_and_back() {
    RealNode::run(json!({}), |node| {
        let _plugin = start_plugin(node);
        let slices = |prefix: &'static str, mibs: std::ops::Range<u64>| {
            mibs.map(move |mib| pod(&format!("{prefix}-{mib}"), Ask::slice(mib)))
        };

        let theirs = start_hami(&node.plane);
        await_hami(&node.api);
        run(node, slices("first", 1101..1104));
        drop(theirs);

        let ours = start_stowage(&node.plane);
        assert_counts_all_pods(node);
        let several =
            pod("several", Ask::slice(701)).container(Ask::nothing()).container(Ask::slice(702));
        run(node, slices("second", 1201..1207).chain([several.init_container(Ask::slice(703))]));
        // HAMi finds pods by this label.
        eventually("all are labelled", || {
            node.api
                .pods()
                .iter()
                .all(|pod| pod["metadata"]["labels"]["hami.io/vgpu-node"] == RealNode::NAME)
        });
        drop(ours);

        let _theirs = start_hami(&node.plane);
        await_hami(&node.api);
        assert_counts_all_pods(node);
        run(node, slices("third", 1301..1303));
        for pod in node.api.pods() {
            let has_restarted =
                pod.items("/status/containerStatuses").iter().any(|own| own["restartCount"] != 0);
            assert!(pod.phase() == "Running" && !has_restarted, "{pod}");
        }
        assert_eq!(node.api.get(&node_path(RealNode::NAME)).annotation(NODE_LOCK), None);
    });
}
