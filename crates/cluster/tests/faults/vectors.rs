//! The lock and the handshake against the cases of HAMi's protocol.

use serde_json::json;
use stowage_api::objects::ObjectKind;
use stowage_cluster::Handover;
use stowage_hami_cases::cases;

use crate::bench::{Bench, LOCK, node, pod, slice};

#[test]
fn lock_is_taken_when_hami_would_take_it() {
    for vector in cases("lock") {
        let (input, expected, note) = (&vector["input"], &vector["expected"], &vector["note"]);
        let mut bench = Bench::new(input["now"].as_str().unwrap());
        let mut node = node();
        if !input["value"].is_null() {
            node["metadata"]["annotations"][LOCK] = input["value"].clone();
        }
        bench.add(ObjectKind::Node, node);
        bench.add(ObjectKind::Pod, slice("train-1", 1000));
        if input["holder_exists"] == true {
            let mut holder = slice("train-0", 1000);
            holder["spec"]["schedulerName"] = json!("another");
            bench.add(ObjectKind::Pod, holder);
        }
        bench.start(Handover::Clean);
        bench.run(2);

        // HAMi is stuck for good behind a malformed lock, which it calls an error.
        let is_busy = expected["result"] == "busy";
        assert_eq!(bench.is_bound("train-1"), !is_busy, "{note}");
        let lock = bench.node_annotation(LOCK).unwrap();
        if is_busy || input["value"].is_null() {
            assert_eq!(lock, expected["value"], "{note}");
        } else {
            // A lock that was there has had a second's grace, and ours is always written anew.
            let now: jiff::Timestamp = input["now"].as_str().unwrap().parse().unwrap();
            let taken = now + jiff::SignedDuration::from_secs(1);
            assert_eq!(lock, format!("{taken},ml,train-1"), "{note}");
        }
    }
}

#[test]
fn handshake_closes_cards_when_hami_would_drop_them() {
    const KEY: &str = "hami.io/node-handshake-mydevice";
    let civil = |text: &str| text.parse::<jiff::civil::DateTime>().ok();
    for vector in cases("handshake") {
        let (input, expected, note) = (&vector["input"], &vector["expected"], &vector["note"]);
        let (now, value) =
            (civil(input["now"].as_str().unwrap()).unwrap(), input["value"].as_str());
        // The driver goes by how long it has seen a request, so it is shown each from its start.
        let asked = value.and_then(|value| value.strip_prefix("Requesting_"));
        let never_expires = asked.is_some_and(|time| civil(time).is_none());
        let age =
            asked.map_or(0, |it| civil(it).map_or(3600, |it| now.duration_since(it).as_secs()));
        let start = now - jiff::SignedDuration::from_secs(age);

        let mut bench = Bench::new(&format!("{start}Z"));
        let mut node = node();
        node["metadata"]["annotations"] =
            json!({"hami.io/node-mydevice-register": "card0,10,8000,100,MYDEVICE,0,true:"});
        if let Some(value) = value {
            node["metadata"]["annotations"][KEY] = json!(value);
        }
        node["status"]["allocatable"]["myvendor.com/device"] = input["allocatable"].clone();
        bench.add(ObjectKind::Node, node);
        bench.start(Handover::Clean);
        bench.run(age as u64);
        bench.add(ObjectKind::Pod, pod("a", json!({"myvendor.com/device": 1})));
        bench.run(0);

        // In HAMi a time that cannot be read never expires, which is a defect.
        assert_eq!(bench.is_bound("a"), expected["healthy"] == true && !never_expires, "{note}");
        let removed = expected["action"] == "delete" || never_expires;
        let standing = expected["action"]["set"].as_str().or(value).filter(|_| !removed);
        assert_eq!(bench.node_annotation(KEY), standing, "{note}");
    }
}
