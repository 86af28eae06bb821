//! The chart's pods in real containers of our image: their users, capabilities, mounts and tokens at work.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use stowage_cuda_lab::{LIMITER, built};
use stowage_lab::*;

use super::{CHART, NAMESPACE, admit, has_helm};
use crate::cluster::*;

#[path = "../../../../../xtask/src/oci.rs"]
mod oci;

/// The GPU Operator's only CDI spec, with /dev/null for the cards and a variable for the driver.
const OPERATOR_S_SPEC: &str = "
cdiVersion: 0.5.0
kind: management.nvidia.com/gpu
devices:
- name: all
  containerEdits:
    deviceNodes:
    - {path: /dev/nvidia0, hostPath: /dev/null}
    - {path: /dev/nvidia1, hostPath: /dev/null}
    - {path: /dev/nvidiactl, hostPath: /dev/null}
containerEdits:
  env: [DRIVER=injected]
";

fn import_our_image(node: &RealNode, limiter: &Path) {
    let architecture = oci::ARCHITECTURES.iter().find(|own| own.is_this_machine_s()).unwrap();
    let programs =
        [oci::Programs { architecture, stowage: stowage().into(), limiter: limiter.into() }];
    let archive = node.folder().join("stowage.oci.tar");
    oci::pack(&programs, &archive).unwrap();
    node.import_image(&archive, "localhost/stowage");
    fs::remove_file(archive).unwrap();
}

#[test]
fn the_same_programs_give_the_same_image_whatever_their_age_and_folder() {
    let architecture = oci::ARCHITECTURES.iter().find(|own| own.is_this_machine_s()).unwrap();
    let [first, second] = [1, 2].map(|days| {
        let folder = tempfile::tempdir().unwrap();
        let (program, archive) = (folder.path().join("program"), folder.path().join("image.tar"));
        fs::write(&program, "stands for a program").unwrap();
        let age = std::time::UNIX_EPOCH + std::time::Duration::from_secs(days * 86_400);
        fs::File::open(&program).unwrap().set_modified(age).unwrap();
        oci::pack(
            &[oci::Programs { architecture, stowage: program.clone(), limiter: program }],
            &archive,
        )
        .unwrap();
        fs::read(archive).unwrap()
    });
    assert!(first == second && !first.is_empty());
}

/// Nothing here routes a Service's address, so a pod is told the API server's own.
fn way_to_api_server(node: &RealNode) -> Value {
    let address = node.api.get("/api")["serverAddressByClientCIDRs"][0]["serverAddress"].take();
    let (host, port) = address.text("").rsplit_once(':').unwrap();
    let env = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": host},
        {"name": "KUBERNETES_SERVICE_PORT", "value": port},
    ]);
    json!({"extraEnv": env})
}

#[test]
fn the_three_pods_serve_a_slice_and_an_exclusive_cpu_under_a_real_kubelet() {
    if !has_helm() {
        return;
    }
    let limiter = built(LIMITER);
    RealNode::run(json!({}), |node| {
        let (api, own) = (&node.api, way_to_api_server(node));
        import_our_image(node, &limiter);
        fs::create_dir_all("/run/cdi").unwrap();
        fs::write("/run/cdi/management.yaml", OPERATOR_S_SPEC).unwrap();
        let cards = node.folder().join("cards.yaml");
        let card = "{id: GPU-0, memory: 16000, details: {minor: 1}}";
        fs::write(&cards, format!("{{version: 1, devices: {{nvidia: [{card}]}}}}")).unwrap();
        let mut values = json!({
                        "scheduler": own, "webhook": own, "agent": own,
        });
        values["agent"]["hostPaths"] = json!({"inventory": cards});
        let mut release = Release::new(&node.plane, Path::new(CHART), NAMESPACE);
        release.apply(values).unwrap();
        let authority = node.plane.kubeconfig().with_file_name("pki/apiserver.crt");
        let authority = format!("--from-file=ca.crt={}", authority.display());
        node.plane.kubectl(&["-n", NAMESPACE, "create", "cm", "kube-root-ca.crt", &authority]);
        node.plane.kubectl(&["label", "node", RealNode::NAME, "stowage.dev/agent=true"]);

        for component in ["scheduler", "webhook", "agent"] {
            let mut pod = release.pod(component);
            merge(&mut pod["spec"], json!({"nodeName": RealNode::NAME, "hostNetwork": true}));
            api.create(pod);
        }
        eventually_within(3 * PATIENCE, "our pods are ready", || {
            api.pods().iter().all(|pod| {
                let container = &pod["status"]["containerStatuses"][0];
                let has_failed = pod.is_over() || container["restartCount"].as_u64() > Some(0);
                assert!(!has_failed, "{}: {}", pod.name(), pod["status"]);
                container["ready"] == true
            })
        });

        let ask = Ask::cpus(1).and("memory", "64Mi").and(Vendor::NVIDIA.memory, "3Gi");
        let pinned = of_scheduler("default-scheduler", pod("p", ask));
        let script = "echo $(nproc) $DRIVER $NVIDIA_VISIBLE_DEVICES /dev/nvidia* \
            $(cat /etc/ld.so.preload /usr/local/stowage/limits)";
        let pinned = running(script, pinned.label("koordinator.sh/qosClass", "LSR"));
        eventually("the webhook answers", || admit(api, pinned.clone()).is_ok());
        api.create(pinned);
        let output = node.await_output("p", "main-0");
        assert!(output.starts_with("1 injected void /dev/nvidia1 /dev/nvidiactl /usr"), "{output}");
        assert_mentions(&output, &[LIMITER, "card GPU-0 3072"]);

        let agent = format!("pod/{}", release.pod("agent").name());
        assert_mentions(
            &node.plane.kubectl(&["-n", NAMESPACE, "logs", &agent]),
            &["exclusive CPUs are set through NRI"],
        );
        api.delete(&pod_path("p"));
        api.create(running(
            "echo /dev/nvidia* $(cat /etc/ld.so.preload 2>/dev/null)",
            pod("whole", Ask::cards(1)),
        ));
        assert_eq!(node.await_output("whole", "main-0"), "/dev/nvidia1 /dev/nvidiactl\n");
    });
}
