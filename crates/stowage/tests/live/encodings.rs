//! The scheduler follows pods in protobuf, and must see in them all that it would see in JSON.

use serde_json::{Value, json};
use stowage_api::objects::{Object, ObjectKind};
use stowage_client::{Reflector, WatchEvent};
use stowage_lab::{ControlPlane, PATIENCE, pod_path};

const EVERYTHING: &str = include_str!("encodings.yaml");

#[test]
fn pod_with_every_field_reads_the_same_from_a_list_a_watch_and_json() {
    let plane = ControlPlane::start_with_all_of_dra();
    let api = plane.api();
    let documents: Vec<Value> = serde_saphyr::from_multiple(EVERYTHING).unwrap();
    let (pod, classes) = documents.split_last().unwrap();
    api.create_all(classes.to_vec());
    stowage_lab::eventually("admission knows the classes", || api.try_create(pod).is_ok());
    let status = format!("{}/status", pod_path("everything"));
    let as_json = |pod: Value| Object::from_json(ObjectKind::Pod, &pod.to_string()).unwrap();
    let listed = as_json(api.patch(&status, json!({"status": pod["status"]})));

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let client = runtime.block_on(stowage_client::Api::connect(Some(plane.kubeconfig()))).unwrap();
    let (sender, mut changes) = tokio::sync::mpsc::channel(8);
    runtime.spawn(Reflector::new(client, ObjectKind::Pod, sender, |_, change| change).run());
    let mut next_pod = || loop {
        let next = async { tokio::time::timeout(PATIENCE, changes.recv()).await };
        match runtime.block_on(next).unwrap().unwrap() {
            WatchEvent::Present(pod) => break pod,
            WatchEvent::Unreadable(_, error) => panic!("{error}"),
            _ => {}
        }
    };
    assert_eq!(next_pod(), listed);
    // Its finalizer keeps it, with the time of its deletion.
    let watched = as_json(api.try_delete(&pod_path("everything"), 30).unwrap());
    assert_eq!(next_pod(), watched);
    assert_ne!(listed, watched);
}
