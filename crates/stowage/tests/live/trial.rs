//! A first day: `doctor`, shadow mode, a confined install, and a way in through a proxy.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use stowage_lab::*;

use crate::chart::{CHART, NAMESPACE, admit, asking_for, has_helm, run, start};
use crate::cluster::*;

/// The exit status, and each check that did not pass or get skipped, as `name:status`.
fn doctor(command: &mut Command) -> (Option<i32>, String) {
    let output = command.args(["-o", "json"]).output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let troubles = report.items("/checks").iter().filter(|check| !check["advice"].is_null());
    let troubles: Vec<_> =
        troubles.map(|it| format!("{}:{}", it.text("/name"), it.text("/status"))).collect();
    (output.status.code(), troubles.join(" "))
}

fn doctor_of(plane: &ControlPlane) -> Command {
    let mut command = Command::new(stowage());
    command.arg("doctor").arg("--kubeconfig").arg(plane.kubeconfig());
    command
}

#[test]
fn a_shadow_needs_only_to_read_and_shows_what_it_would_have_done() {
    let plane = ControlPlane::start();
    let api = plane.api();
    api.create_all([node("n1").cards(1, 16_000), node("n2").cards(1, 16_000)]);
    plane.kubectl(&["create", "clusterrole", "read", "--verb=list,watch", "--resource=*.*"]);
    plane.kubectl(&[
        "create",
        "clusterrolebinding",
        "read",
        "--clusterrole=read",
        "--serviceaccount=default:default",
    ]);
    let proxy = Proxy::start(&plane.log_in("default", "default").api, 0);
    let arguments = ["--shadow", "--scheduler-name=other", "--console-listen=127.0.0.1:0"];
    let shadow = Scheduler::spawn(&stowage(), proxy.kubeconfig(), &arguments).ready();

    let submit = |pod: PodBuilder| api.create(of_scheduler("other", pod));
    let bind = |pod: Value, node: &str| {
        let binding = json!({"metadata": {"name": pod.name()}, "target": {"name": node}});
        api.call(http::Method::POST, &format!("{}/binding", pod_path(pod.name())), &binding)
            .unwrap();
    };
    bind(submit(only_on("n1", pod("same", Ask::cpus(1)))), "n1");
    bind(submit(only_on("n1", pod("elsewhere", Ask::cpus(1)))), "n2");
    bind(submit(pod("too-large", Ask::cpus(100_000))), "n2");
    let waiting = submit(only_on("n1", pod("left", Ask::slice(1000))));
    eventually("each outcome is counted once", || {
        let metrics = shadow.fetch("/metrics").unwrap();
        ["same_node", "other_node", "would_wait", "would_bind"].iter().all(|it| {
            metrics.contains(&format!("stowage_shadow_comparisons_total{{outcome=\"{it}\"}} 1\n"))
        })
    });
    let log = shadow.log();
    let address = log.split_once("console at http://").unwrap().1.lines().next().unwrap();
    let page = Api::plain_http(address).raw(http::Method::GET, "/shadow", &Value::Null).unwrap();
    assert_mentions(
        &String::from_utf8_lossy(&page),
        &[
            "1 of 4 pods",
            "It was bound to n2. Stowage would have bound it to n1.",
            "It was left waiting.",
        ],
    );
    assert_eq!(proxy.calls(Call::is_write).len(), 0);
    assert_eq!(api.pod("left").version(), waiting.version());
}

#[test]
fn a_trial_keeps_to_its_pool_and_its_team_and_doctor_follows_the_install() {
    if !has_helm() {
        return;
    }
    let plane = ControlPlane::start();
    let api = plane.api();
    api.create_all([
        node("trial").cards(1, 16_000).label("pool", "trial"),
        node("other").cards(1, 16_000),
    ]);
    api.create_namespace("others", json!({}));
    plane.kubectl(&["label", "namespace", "default", "trial=yes"]);
    let _kubelet = Kubelet::start(api, KubeletOptions::default());
    assert_eq!(doctor(&mut doctor_of(&plane)), (Some(0), String::new()));

    let mut release = Release::new(&plane, Path::new(CHART), NAMESPACE);
    release
        .apply(json!({"nodePool": "pool in (trial)", "namespaceLabels": {"trial": "yes"}}))
        .unwrap();
    eventually("it misses the pods", || {
        doctor(&mut doctor_of(&plane)) == (Some(1), "scheduler:fail webhook:fail".into())
    });
    let card = |name| asking_for(name, "nvidia.com/gpu", 1);
    assert_eq!(
        admit(api, card("p").namespace("others")).unwrap()["spec"]["schedulerName"],
        "default-scheduler"
    );

    let mut scheduler = release.pod("scheduler");
    scheduler["metadata"]["name"] = "stowage-scheduler-0".into();
    let host = tempfile::tempdir().unwrap();
    let _running = (
        Component::start(&plane, Path::new(&stowage()), &scheduler, host.path()),
        start(&release, "webhook"),
    );
    assert_eq!(run(api, card("first")).node(), Some("trial"));
    api.create(card("second"));
    eventually("the other node is not used", || api.pod("second").why_waiting().is_some());
    assert_eq!(doctor(&mut doctor_of(&plane)), (Some(0), String::new()));

    api.create(
        node("bare").label("stowage.dev/agent", "true").label("nvidia.com/gpu.present", "true"),
    );
    api.create(node("unified").cards(1, 0).offers("nvidia.com/gpu", "1"));
    let expected = "agents:fail kubelet-count:warn card-memory:fail";
    assert_eq!(doctor(&mut doctor_of(&plane)), (Some(1), expected.into()));

    ["bare", "unified"].iter().for_each(|name| api.delete(&node_path(name)));
    let troubled =
        node("troubled").cards(1, 16_000).served_by_agent().offers("nvidia.com/gpu", "1");
    let old_runtime =
        json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://1.6.20"}}});
    api.create(
        troubled
            .annotation("stowage.dev/card-faults", r#"{"GPU-1": "Xid 79"}"#)
            .label("karpenter.sh/nodepool", "gpus")
            .with(old_runtime),
    );
    let hamis = json!({"name": "vgpu.hami.io", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": {"url": "https://127.0.0.1:1"}});
    api.create(json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "hami"}, "webhooks": [hamis]}));
    plane.kubectl(&["delete", "flowschemas", "--selector=app.kubernetes.io/name=stowage"]);
    let expected = "hami-webhook:warn api-priority:warn other-plugins:fail card-faults:warn autoscaling:warn runtimes:warn";
    assert_eq!(doctor(&mut doctor_of(&plane)), (Some(1), expected.into()));
}

#[test]
fn doctor_names_what_is_wrong_with_a_machine() {
    let host = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = host.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    let check =
        || doctor(Command::new(stowage()).args(["doctor", "--node", "--sysroot"]).arg(host.path()));
    write("sys/bus/pci/devices/0/vendor", "0x10de\n");
    write("sys/bus/pci/devices/0/class", "0x030200\n");
    write("sys/fs/selinux/enforce", "1");
    write(
        "proc/1/mounts",
        "a / ext4 rw 0 0\nb /var ext4 rw,noexec 0 0\nc /var/lib/stow ext4 rw 0 0\n",
    );
    write("proc/7/cmdline", "/usr/bin/kubelet\0--config-dir\0/etc/kubelet.d\0");
    let all = "driver:fail nri:warn state-folder:fail selinux:warn kubelet-config:warn";
    assert_eq!(check(), (Some(1), all.into()));

    write("sys/module/nvidia/version", "580");
    write("run/nri/nri.sock", "");
    write("sys/fs/selinux/enforce", "0");
    write("proc/1/mounts", "a / ext4 rw 0 0\n");
    write("proc/7/cmdline", "kubelet\0--config=/var/lib/kubelet/config.yaml\0");
    assert_eq!(check(), (Some(0), "cdi:warn".into()));
    write("run/cdi/nvidia.yaml", "kind: nvidia.com/gpu");
    assert_eq!(check(), (Some(0), String::new()));
    write(
        "var/lib/kubelet/config.yaml",
        "{cpuManagerPolicy: static, topologyManagerPolicy: single-numa-node}",
    );
    assert_eq!(check(), (Some(0), "topology-manager:warn".into()));
    write("var/lib/kubelet/config.yaml", "cpuManagerPolicy: static");
    write(
        "proc/7/cmdline",
        "kubelet\0--topology-manager-policy=none\0--topology-manager-policy=restricted\0",
    );
    assert_eq!(check(), (Some(0), "topology-manager:warn".into()));
    write("var/lib/kubelet/config.yaml", "reservedSystemCPUs: abc");
    assert_eq!(check(), (Some(1), "kubelet-config:fail".into()));
    write("var/lib/kubelet/config.yaml", "");
    write("etc/containerd/config.toml", "version = 2\n# enable_cdi = true");
    write("proc/7/cmdline", "kubelet\0--root-dir=/data\0--config=/var/lib/kubelet/config.yaml\0");
    assert_eq!(check(), (Some(0), "cdi:warn kubelet-config:warn".into()));
}

/// Takes one CONNECT request after another, and passes each on to `upstream` whatever it names.
fn start_http_proxy(upstream: String) -> (String, std::sync::mpsc::Receiver<String>) {
    use std::io::{BufRead, BufReader, Write, copy};
    use std::net::{TcpListener, TcpStream};
    let (listener, (sender, requests)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), std::sync::mpsc::channel());
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let _ = sender.send(head.collect::<String>());
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let server = TcpStream::connect(&upstream).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || copy(&mut from, &mut to));
            }
        }
    });
    (url, requests)
}

#[test]
fn a_shell_s_proxy_is_used_unless_it_exempts_the_cluster() {
    let plane = ControlPlane::start();
    let address =
        plane.api().get("/api").text("/serverAddressByClientCIDRs/0/serverAddress").to_owned();
    let (url, requests) = start_http_proxy(address.clone());
    let through = |exempt: &str| {
        doctor(doctor_of(&plane).env_clear().env("HTTPS_PROXY", &url).env("NO_PROXY", exempt)).0
    };
    assert_eq!((through("127.0.0.1"), requests.try_iter().count()), (Some(0), 0));
    assert_eq!(through("example.com"), Some(0));
    assert_mentions(&requests.try_recv().unwrap(), &["CONNECT", &address]);
}

#[test]
fn a_busy_server_s_retry_after_is_heeded_and_a_scheduler_without_rights_is_not_ready() {
    let cluster = Cluster::with_cards(1, 16_000);
    let proxy = cluster.proxy();
    proxy.add(Rule::new(Fault::Refuse(429), |call| call.lists("nodes")).times(3));
    let started = Instant::now();
    let scheduler = lone_scheduler(proxy.kubeconfig());
    eventually("it gets in", || scheduler.fetch("/readyz").is_ok());
    assert!(started.elapsed() >= Duration::from_secs(3), "each refusal asks for a second");

    proxy.add(Rule::new(Fault::Refuse(403), |_| true));
    proxy.cut_watches(|_| true);
    eventually_within(3 * PATIENCE, "it is not ready", || scheduler.fetch("/readyz").is_err());
}
