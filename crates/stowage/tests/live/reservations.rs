//! Reservations on a real API server, with our CRD and with Koordinator's.

use serde_json::{Value, json};
use stowage_lab::*;

use crate::batch::Crd;
use crate::cluster::*;

const PATH: &str = "/apis/scheduling.koordinator.sh/v1alpha1/reservations";

fn reservation(name: &str, cards: u64, once: bool) -> Value {
    json!({
        "apiVersion": "scheduling.koordinator.sh/v1alpha1", "kind": "Reservation", "metadata": {"name": name},
        "spec": {
            "template": {"spec": Value::from(pod(name, Ask::cards(cards)))["spec"]},
            "owners": [{"labelSelector": {"matchLabels": {"owns": name}}}],
            "allocateOnce": once,
        },
    })
}

#[test]
fn a_reservation_keeps_its_cards_and_its_status_through_a_restart() {
    for crd in Crd::ours_and_upstream("scheduling.koordinator.sh", "reservations") {
        let cluster = Cluster::with_cards(3, 16_000);
        crd.install(&cluster);
        let scheduler = cluster.scheduler();
        let await_status = |name: &str, pointer: &str, expected: Value| {
            let status = || cluster.api.get(&format!("{PATH}/{name}"))["status"].clone();
            eventually(&format!("{pointer} of {name} is {expected}"), || {
                *status().pointer(pointer).unwrap_or(&Value::Null) == expected
            });
            status()
        };
        cluster.api.create(reservation("spare", 2, false));
        let status = await_status("spare", "/phase", json!("Available"));
        assert_eq!(
            (&status["nodeName"], &status["allocatable"]["nvidia.com/gpu"]),
            (&json!("n1"), &json!("2"))
        );
        cluster.run(pod("chat", Ask::cards(1)).label("owns", "spare"));
        let status = await_status("spare", "/currentOwners/0/name", json!("chat"));
        assert_eq!(status["allocated"]["nvidia.com/gpu"], "1");

        drop(scheduler);
        let _next = cluster.scheduler();
        cluster.run(pod("fits", Ask::cards(1)));
        cluster.submit_waiting(pod("outsider", Ask::cards(1)));
        assert_eq!(await_status("spare", "/phase", json!("Available")), status);
        cluster.api.try_delete(&pod_path("chat"), 0).unwrap();
        await_status("spare", "/currentOwners", Value::Null);
        cluster.assert_stays_unbound("outsider");

        cluster.api.create(reservation("once", 1, true));
        await_status("once", "/conditions/0/reason", json!("Unschedulable"));
        cluster.api.patch(&format!("{PATH}/spare"), json!({"spec": {"ttl": "1s"}}));
        await_status("spare", "/phase", json!("Failed"));
        await_status("once", "/phase", json!("Available"));
        cluster.run(pod("late", Ask::cards(1)).label("owns", "once"));
        await_status("once", "/phase", json!("Succeeded"));
        cluster.await_bound("outsider");
        cluster.assert_sound();
    }
}
