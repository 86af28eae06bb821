//! The samples that real drivers ship, on nodes such as those drivers would describe.

use std::fs;
use std::path::{Path, PathBuf};

use stowage_sim::State::*;

use super::*;

const EXAMPLE: &str = "gpu.example.com";
const HAMI: &str = "hami-core-gpu.project-hami.io";
const CHANNELS: &str = "compute-domain.nvidia.com";
/// The pods that their samples mean to leave waiting, and what they say.
const WAITING: [(&str, &str); 2] = [
    ("gpu-cel-nomatch", "no device passes the selector"),
    ("device-taint-pod-toleration", "untolerated taint"),
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let below = |path: PathBuf| if path.is_dir() { files(&path) } else { vec![path] };
    paths
        .into_iter()
        .flat_map(below)
        .filter(|path| path.extension().is_some_and(|own| own == "yaml"))
        .collect()
}

fn run_files(paths: &[PathBuf], manifests: Vec<Manifest>) -> Run {
    let nvidia = |name, kind| {
        class(name, &format!("device.driver == 'gpu.nvidia.com' && A.type == '{kind}'"))
    };
    let classes = [nvidia(DRIVER, "gpu"), nvidia("mig.nvidia.com", "mig")];
    let others =
        [EXAMPLE, CHANNELS].map(|driver| class(driver, &format!("device.driver == '{driver}'")));
    let own = manifests.into_iter().chain(classes).chain(others).map(|own| own.0.to_string());
    let texts = paths.iter().map(|path| fs::read_to_string(path).unwrap()).chain(own);
    run_text("", Vec::from_iter(texts).join("\n---\n").as_bytes()).unwrap()
}

fn nodes() -> Vec<Manifest> {
    let example = |index: usize| {
        let capacity = json!({"memory": {"value": "80Gi"}, "compute": {"value": "100"}});
        Manifest(shareable(index))
            .with("attributes/model/string", "LATEST-GPU-MODEL")
            .with("capacity", capacity)
            .0
    };
    let hami = Manifest(shareable(0))
        .with("attributes/type/string", "hami-gpu")
        .with("capacity/cores/value", 100);
    let (migs, sets): (Vec<_>, Vec<_>) = (0..4).map(partitions).unzip();
    let channel = Manifest(request("channel", 1)).with("exactly/deviceClassName", CHANNELS).0;
    let mut manifests = vec![
        slice_of(DRIVER, "whole", (0..8).map(shareable)),
        slice_of(CHANNELS, "whole", [json!({"name": "channel-0"})]),
        slice_of(DRIVER, "mig", migs.concat()).with("spec/sharedCounters", sets),
        slice_of(EXAMPLE, "example", (0..4).map(example)),
        slice_of(HAMI, "hami", [hami.0.clone(), hami.with("name", "gpu-1").0]),
        // NVIDIA's controller makes this from the sample's ComputeDomain.
        template("imex-channel-0", [channel]),
    ];
    manifests.extend(
        ["whole", "mig", "example", "hami"]
            .map(|name| bare_node(name).label("nvidia.com/gpu.clique", "c")),
    );
    manifests
}

#[test]
fn every_sample_pod_gets_its_devices() {
    let Some(folder) = stowage_skip::reference_data("dra") else { return };
    let together = [
        "hami/demo/yaml",
        "example/demo/examples/device-taints-tolerations/device-taint-pod-toleration",
    ]
    .map(|own| folder.join(own));
    let alone = ["nvidia", "example"].into_iter().flat_map(|own| files(&folder.join(own)));
    let alone = alone.filter(|path| !path.starts_with(&together[1])).map(|path| vec![path]);
    let samples = Vec::from_iter(alone.chain(together.iter().map(|own| files(own))));
    assert_eq!(samples.len(), 21);
    for paths in samples {
        let (run, name) = (run_files(&paths, nodes()), paths[0].to_str().unwrap());
        let waiting = Vec::from_iter(
            run.0.pods.iter().filter(|pod| pod.state != Running || pod.claims.is_empty()),
        );
        match WAITING.iter().find(|(sample, _)| name.contains(sample)) {
            Some((_, why)) => assert!(
                matches!(waiting[..], [pod] if run.message(&pod.name).contains(why)),
                "{name}: {waiting:?}"
            ),
            None => assert!(waiting.is_empty() && !run.0.pods.is_empty(), "{name}: {waiting:?}"),
        }
        assert_eq!(run.0.warnings, [""; 0], "{name}");
    }
}

#[test]
fn cards_and_adapters_of_real_cloud_nodes_are_paired() {
    let Some(folder) = stowage_skip::reference_data("dra/dranet/examples") else { return };
    let aws = (
        "aws_eks_examples",
        "ip-192-168-153-160.ec2.internal",
        &[("gpu-efa-unaligned", 2), ("gpu-efa-aligned", 2)][..],
    );
    let sizes = [
        ("1nic-aligned", 2),
        ("1nic-unaligned", 2),
        ("2nic-aligned", 3),
        ("4nic-aligned", 5),
        ("4gpu-8nic", 12),
    ];
    for (sample, node, templates) in [aws, ("oci_oke_examples", "10.140.65.248", &sizes)] {
        for (template, devices) in templates {
            let run = run_files(
                &files(&folder.join(sample)),
                vec![bare_node(node), pod_of_template("p", template)],
            );
            assert_eq!(run.devices("p").split(' ').count(), *devices, "{template}");
        }
    }
}
