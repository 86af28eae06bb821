//! Stowage with HAMi's own programs. `cargo xtask peers FOLDER hami` runs these tests.

#![allow(clippy::unwrap_used)]

mod examples;
mod hand_over;

use serde_json::json;
use stowage_lab::*;

fn hami() -> Hami {
    Hami(Peer::find("hami").expect("a folder called hami"))
}

fn start_hami(plane: &ControlPlane) -> Replica {
    hami().start(plane, &[], json!({"podMaxBackoffSeconds": 1}))
}

/// Stowage as docs/migrate-from-hami.md starts it, with HAMi's default policies.
fn start_stowage(plane: &ControlPlane) -> Scheduler {
    let config = hami().0.file("device-config.yaml");
    let arguments = [
        "--leader-elect=false",
        "--config",
        config.to_str().unwrap(),
        "--scheduler-name",
        Hami::SCHEDULER,
        "--node-scheduler-policy=binpack",
        "--gpu-scheduler-policy=spread",
    ];
    Scheduler::spawn(&stowage_binary(), &plane.kubeconfig(), &arguments).ready()
}

/// HAMi reads the nodes some seconds after its start, and does not try a pod again that came before.
fn await_hami(api: &Api) {
    eventually("HAMi binds a pod", || {
        api.create(pod("probe", Ask::slice(1)).spec(json!({"schedulerName": Hami::SCHEDULER})));
        std::thread::sleep(std::time::Duration::from_secs(2));
        let probe = api.pod("probe");
        api.delete(&pod_path("probe"));
        probe.annotation(BIND_PHASE) == Some("success")
    });
}
