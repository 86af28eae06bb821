//! The real kube-scheduler driving our extender.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use stowage_lab::*;

use crate::cluster::*;
use crate::webhook::listening_address;

struct Extender {
    process: Process,
    address: String,
}

impl Extender {
    /// Started with arguments as HAMi's chart writes them.
    fn start(cluster: &Cluster, more: &[&str]) -> Self {
        let mut command = Command::new(STOWAGE);
        command.args(["extender", "--http_bind=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0"]);
        command.args([
            "--scheduler-name=hami-scheduler",
            "--node-scheduler-policy=binpack",
            "--debug",
            "-v=4",
        ]);
        let process = Process::spawn(
            command.args(more).arg("--kubeconfig").arg(cluster.plane.kubeconfig()),
            40,
        );
        Self { address: listening_address(&process), process }
    }

    fn post(&self, route: &str, body: &Value) -> Value {
        let (mut stream, body) = (TcpStream::connect(&self.address).unwrap(), body.to_string());
        write!(stream, "POST {route} HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        serde_json::from_str(response.split_once("\r\n\r\n").unwrap().1).unwrap()
    }

    fn filter(&self, pod: &Value) -> Value {
        self.post("/filter", &json!({"Pod": pod, "NodeNames": ["n1"]}))
    }
}

#[test]
fn kube_scheduler_gets_each_pod_its_own_slice_through_the_extender() {
    let cluster = Cluster::with_nodes([node("n1").cards(2, 16_000), node("plain")]);
    let extender = Extender::start(&cluster, &[]);
    let managed = ["nvidia.com/gpu", "nvidia.com/gpumem"]
        .map(|name| json!({"name": name, "ignoredByScheduler": true}));
    let _kube_scheduler = cluster.plane.kube_scheduler(json!({"extenders": [{
        "urlPrefix": format!("http://{}", extender.address),
        "filterVerb": "filter", "bindVerb": "bind", "nodeCacheCapable": true, "httpTimeout": "30s",
        "managedResources": managed,
    }]}));

    let slice = |name: &str, mib| of_scheduler("default-scheduler", pod(name, Ask::slice(mib)));
    cluster.api.create_all((0..10).map(|number| slice(&format!("p{number}"), 3000 + number)));
    cluster.await_counts(10, 0);
    assert_eq!(cluster.kubelet.grants().len(), 10);
    let reason = cluster.submit_waiting(slice("large", 9000));
    assert_mentions(&reason, &["needs 9,000 MiB on one card", "no NVIDIA card"]);
    assert!(cluster.events("p0", "Scheduled").len() <= 1);
    cluster.assert_sound();
}

#[test]
fn a_hold_is_not_doubled_by_asking_again_and_expires() {
    let cluster = Cluster::with_cards(1, 16_000);
    let extender = Extender::start(&cluster, &[]);
    let [first, second] = ["first", "second"].map(|name| {
        cluster.api.create(of_scheduler("hami-scheduler", pod(name, Ask::slice(10_000))))
    });

    for _ in 0..2 {
        assert_eq!(extender.filter(&first)["NodeNames"], json!(["n1"]));
    }
    assert_mentions(extender.filter(&second)["FailedNodes"]["n1"].as_str().unwrap(), &["6,000"]);
    let nodes = json!({"items": [cluster.api.get(&node_path("n1"))]});
    assert_eq!(extender.post("/filter", &json!({"Pod": second, "Nodes": nodes}))["Nodes"], nodes);
    eventually_within(Duration::from_secs(90), "the hold expires", || {
        extender.filter(&second)["NodeNames"] == json!(["n1"])
    });

    let bind = |pod: &Value| {
        extender.post("/bind", &json!({"PodUID": pod["metadata"]["uid"], "Node": "n1"}))
    };
    assert_mentions(bind(&first)["Error"].as_str().unwrap(), &["6,000"]);
    assert_eq!(bind(&second), json!({"Error": ""}));
    cluster.await_running("second");
    assert_mentions(
        extender.post("/filter", &json!({"Pod": 5}))["Error"].as_str().unwrap(),
        &["pod"],
    );
    cluster.assert_sound();
}

#[test]
fn it_leads_only_while_the_kube_scheduler_beside_it_does() {
    let cluster = Cluster::with_cards(1, 16_000);
    let lease = cluster.api.create(json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"namespace": "kube-system", "name": "hami-scheduler"},
        "spec": {"holderIdentity": "elsewhere_1", "leaseTransitions": 0},
    }));
    let hand_to = |host: &str, term: u32| {
        let spec =
            json!({"holderIdentity": format!("{}_1", host.trim()), "leaseTransitions": term});
        cluster
            .api
            .patch(&format!("{}/hami-scheduler", collection_path(&lease)), json!({"spec": spec}));
    };
    let mut extender = Extender::start(&cluster, &["--leader-elect=true"]);
    let waiting = cluster.api.create(of_scheduler("hami-scheduler", pod("p", Ask::slice(1000))));
    assert_eq!(extender.filter(&waiting)["Error"], "this replica does not lead");

    hand_to(&std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap(), 1);
    eventually("it answers", || extender.filter(&waiting)["NodeNames"] == json!(["n1"]));
    hand_to("elsewhere", 2);
    assert_eq!(extender.process.wait_for_exit().code(), Some(1));
}
