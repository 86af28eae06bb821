//! Stowage in the place of Volcano and KAI, and behind Kueue, installed by the chart.

use std::path::Path;

use serde_json::{Value, json};
use stowage_lab::*;
use stowage_skip::optional_reference_data;

use crate::chart::{CHART, NAMESPACE, has_helm, start};
use crate::cluster::*;

const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
const VOLCANO_QUEUES: &str = "/apis/scheduling.volcano.sh/v1beta1/queues";
const KAI_QUEUES: &str = "/apis/scheduling.run.ai/v2/queues";

/// Installs the peer's own definition if the reference data has it, and else one that takes any field.
fn define(plane: &ControlPlane, api_version: &str, kind: &str, scope: &str) {
    let (group, version) = api_version.split_once('/').unwrap();
    let path = collection_path(&json!({"apiVersion": api_version, "kind": kind}));
    let plural = path.rsplit('/').next().unwrap();
    let peer = if group.contains("volcano") { "volcano" } else { "kai" };
    let is_published = !group.contains("kueue");
    let file = format!("peers/{peer}/{group}_{plural}.yaml");
    if let Some(file) = is_published.then(|| optional_reference_data(&file)).flatten() {
        plane.kubectl(&["create", "--validate=false", "-f", file.to_str().unwrap()]);
    } else {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        plane.api().create(json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group, "scope": scope, "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": version, "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": schema},
                    "subresources": (kind == "Queue").then(|| json!({"status": {}})),
                }],
            },
        }));
    }
    eventually("the CRD is served", || plane.api().try_get(&path).is_ok());
}

/// Runs `test` on two nodes of two cards, once the scheduler and the webhook answer to all three names.
fn with_peers_names(test: impl FnOnce(&ControlPlane)) {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let api = plane.api();
    define(&plane, VOLCANO, "PodGroup", "Namespaced");
    define(&plane, VOLCANO, "Queue", "Cluster");
    define(&plane, "topology.volcano.sh/v1alpha1", "HyperNode", "Cluster");
    define(&plane, "scheduling.run.ai/v2", "Queue", "Cluster");
    define(&plane, "kueue.x-k8s.io/v1beta2", "Workload", "Namespaced");
    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    release.apply(json!({"schedulerNames": ["stowage", "volcano", "kai-scheduler"]})).unwrap();
    api.create_all(["n1", "n2"].map(|name| node(name).cards(2, 16_000)));
    let (kubelet, auditor) = (Kubelet::start(api, KubeletOptions::default()), Auditor::start(api));
    let _components = ["scheduler", "webhook"].map(|component| start(&release, component));
    eventually("the webhook answers", || crate::chart::admit(api, pod("p", Ask::cards(1))).is_ok());
    test(&plane);
    assert_eq!((auditor.violations(), kubelet.faults()), (vec![], vec![]));
}

#[track_caller]
fn await_counts(api: &Api, what: &str, expected: (usize, usize)) {
    eventually(&format!("{what}: {expected:?} pods run and wait"), || {
        counts(&api.pods()) == expected
    });
}

#[test]
fn what_real_controllers_write_starts_whole_or_waits_whole() {
    let jobs: Vec<Value> = serde_saphyr::from_str(include_str!("operators.yaml")).unwrap();
    with_peers_names(|plane| {
        let api = plane.api();
        for job in jobs {
            let controller = job.text("/controller");
            api.create(pod("in-the-way", Ask::cards(1)));
            await_counts(api, controller, (1, 0));
            for object in job.items("/objects") {
                let mut object = object.clone();
                object["metadata"]["namespace"] = "default".into();
                let path = format!("{}/{}", collection_path(&object), object.name());
                // Volcano's controller creates no pod before this.
                if api.create(object)["kind"] == "PodGroup" {
                    eventually("the group is admitted", || api.get(&path).phase() == "Inqueue");
                }
            }
            let member = |name: &str, ask, metadata: Value| {
                of_scheduler(job.text("/schedulerName"), pod(name, ask))
                    .with(json!({"metadata": metadata}))
            };
            let workers = ["0", "1"].map(|index| {
                let metadata = job["worker"].to_string().replace("INDEX", index);
                let metadata = serde_json::from_str(&metadata).unwrap();
                member(&format!("worker-{index}"), Ask::cards(2), metadata)
            });
            let head = job.get("head").map(|head| member("head", Ask::cpus(1), head.clone()));
            let size = workers.len() + head.iter().len();
            api.create_all(workers.into_iter().chain(head));
            await_counts(api, controller, (1, size));
            throughout(A_WHILE, controller, || counts(&api.pods()) == (1, size));

            api.delete(&pod_path("in-the-way"));
            await_counts(api, controller, (size, 0));
            api.delete("/api/v1/namespaces/default/pods");
        }
    });
}

#[test]
fn a_gated_group_starts_on_the_nodes_that_are_chosen_as_its_last_gate_goes() {
    with_peers_names(|plane| {
        let api = plane.api();
        let member = |name| {
            pod(name, Ask::cards(1))
                .label("kueue.x-k8s.io/pod-group-name", "train")
                .annotation("kueue.x-k8s.io/pod-group-total-count", "2")
                .spec(json!({"schedulingGates": [{"name": "kueue.x-k8s.io/topology"}]}))
        };
        let ungate = |name, node: &str| {
            let selector = json!({"kubernetes.io/hostname": node});
            let spec = json!({"schedulingGates": null, "nodeSelector": selector});
            api.patch(&pod_path(name), json!({"spec": spec}));
        };
        api.create_all(["a", "b"].map(member));
        ungate("a", "n2");
        throughout(A_WHILE, "a waits for b", || api.pod("a").node().is_none());
        ungate("b", "n1");
        await_counts(api, "both", (2, 0));
        assert_eq!((api.pod("a").node(), api.pod("b").node()), (Some("n2"), Some("n1")));
    });
}

#[test]
fn queues_cap_the_peers_slices_and_show_what_they_hold() {
    with_peers_names(|plane| {
        let api = plane.api();
        let open = json!({"name": "team", "annotations": {"stowage.dev/open-to": "*"}});
        let unlimited = json!({"quota": -1, "limit": -1});
        let gpu = json!({"quota": 0.5, "limit": 0.5});
        api.create(json!({
            "apiVersion": VOLCANO, "kind": "Queue", "metadata": open,
            "spec": {"capability": {"volcano.sh/vgpu-memory": "3000"}},
        }));
        api.create(json!({
            "apiVersion": "scheduling.run.ai/v2", "kind": "Queue", "metadata": open,
            "spec": {"resources": {"gpu": gpu, "cpu": unlimited, "memory": unlimited}},
        }));
        for index in 0..2 {
            let ask = Ask::nothing().and("volcano.sh/vgpu-memory", 3000);
            let of_volcano = of_scheduler("volcano", pod(&format!("volcano-{index}"), ask));
            api.create(of_volcano.annotation("scheduling.volcano.sh/queue-name", "team"));
            let of_kai =
                of_scheduler("kai-scheduler", pod(&format!("kai-{index}"), Ask::nothing()));
            api.create(
                of_kai.label("kai.scheduler/queue", "team").annotation("gpu-fraction", "0.5"),
            );
            await_counts(api, "one of each", (2, 2 * index));
        }
        for (name, mib) in [("volcano-0", ",3000,"), ("kai-0", ",8000,")] {
            assert_mentions(api.pod(name).annotation(Vendor::NVIDIA.allocated).unwrap(), &[mib]);
        }
        for (queues, resource, amount) in [
            (VOLCANO_QUEUES, "volcano.sh/vgpu-memory", "3000"),
            (KAI_QUEUES, "nvidia.com/gpu", "500m"),
        ] {
            eventually(&format!("{queues} shows {amount} {resource}"), || {
                api.get(&format!("{queues}/team"))["status"]["allocated"][resource] == amount
            });
        }

        plane.kubectl(&["create", "role", "editor", "--verb=patch", "--resource=pods"]);
        let subject = "--serviceaccount=default:default";
        plane.kubectl(&["create", "rolebinding", "editor", "--role=editor", subject]);
        let tenant = plane.log_in("default", "default").api;
        for moved in [
            json!({"labels": {"kai.scheduler/queue": "other"}}),
            json!({"annotations": {"scheduling.volcano.sh/queue-name": "other"}}),
        ] {
            eventually("a bound pod cannot change its queue", || {
                let outcome = tenant.try_patch(&pod_path("kai-0"), &json!({"metadata": moved}));
                outcome.unwrap_err().message.contains("cannot be changed")
            });
        }
    });
}

#[test]
fn an_invalid_group_or_switch_gets_an_event_and_disturbs_no_other() {
    with_peers_names(|plane| {
        let api = plane.api();
        let annotations = json!({"gang.scheduling.koordinator.sh/groups": "["});
        api.create(json!({
            "apiVersion": VOLCANO, "kind": "PodGroup", "spec": {"minMember": 1},
            "metadata": {"name": "bad", "namespace": "default", "annotations": annotations},
        }));
        let member = json!({"type": "Node", "selector": {"regexMatch": {"pattern": "("}}});
        api.create(json!({
            "apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode",
            "metadata": {"name": "leaf"}, "spec": {"tier": 1, "members": [member]},
        }));
        for (reason, cause) in [("InvalidGang", "JSON list"), ("InvalidTopology", "members[0]")] {
            eventually(reason, || {
                let events = api.list(&format!("/api/v1/events?fieldSelector=reason%3D{reason}"));
                events.iter().any(|event| event.text("/message").contains(cause))
            });
        }
        api.create(of_scheduler("volcano", pod("other", Ask::cards(1))));
        await_counts(api, "another pod", (1, 0));
    });
}
