//! Watches this node and its pods, and keeps a copy of them for the other parts.

use std::sync::Arc;

use stowage_api::objects::{Node, Object, ObjectKind, Pod};
use stowage_client::{Api, Reflector, WatchEvent};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use crate::Pods;
use crate::health::Readiness;

const CHANNEL_CAPACITY: usize = 16;

fn start_reflector(
    api: &Api,
    kind: ObjectKind,
    field: &str,
    node: &str,
) -> mpsc::Receiver<WatchEvent> {
    let (sender, events) = mpsc::channel(CHANNEL_CAPACITY);
    let reflector = Reflector::new(api.clone(), kind, sender, |_, event| event);
    tokio::spawn(reflector.with_field(field, node).run());
    events
}

pub(crate) fn node(
    api: &Api,
    name: &str,
    readiness: &Readiness,
) -> watch::Receiver<Option<Arc<Node>>> {
    let mut events = start_reflector(api, ObjectKind::Node, "metadata.name", name);
    let condition = readiness.condition(format!("the node {name} has not been found"));
    let (current, receiver) = watch::channel(None);
    let name = name.to_owned();
    tokio::spawn(async move {
        let mut is_listed = false;
        while let Some(event) = events.recv().await {
            match event {
                WatchEvent::ListBegins => is_listed = false,
                WatchEvent::Present(Object::Node(node)) => {
                    is_listed = true;
                    current.send_replace(Some(node.into()));
                }
                WatchEvent::ListEnds(_) if is_listed => {}
                WatchEvent::ListEnds(_) | WatchEvent::Deleted(_) => {
                    warn!("there is no node called {name}");
                    current.send_replace(None);
                }
                WatchEvent::Unreadable(_, error) => warn!("the node cannot be read: {error}"),
                WatchEvent::Present(_) | WatchEvent::Bookmark(_) => {}
            }
            condition.set(current.borrow().is_some());
        }
    });
    receiver
}

pub(crate) fn pods(api: &Api, node: &str, readiness: &Readiness) -> watch::Receiver<Option<Pods>> {
    let mut events = start_reflector(api, ObjectKind::Pod, "spec.nodeName", node);
    let condition = readiness.condition("the node's pods have not been listed yet");
    let (current, receiver) = watch::channel(None);
    tokio::spawn(async move {
        // A list is published only once it is complete, as a missing pod counts as deleted.
        let mut list: Option<Pods> = None;
        while let Some(event) = events.recv().await {
            let pod: Arc<Pod> = match event {
                WatchEvent::Present(Object::Pod(pod)) => pod.into(),
                WatchEvent::Unreadable(stub, error) => {
                    warn!("pod {} cannot be read: {error}", stub.metadata.key());
                    stub.into()
                }
                WatchEvent::ListBegins => {
                    list = Some(Pods::new());
                    continue;
                }
                WatchEvent::ListEnds(_) => {
                    current.send_replace(list.take());
                    condition.set(true);
                    continue;
                }
                WatchEvent::Deleted(meta) => {
                    edit(&current, |pods| drop(pods.remove(&meta.uid.0)));
                    continue;
                }
                WatchEvent::Present(_) | WatchEvent::Bookmark(_) => continue,
            };
            let insert = |pods: &mut Pods| drop(pods.insert(pod.metadata.uid.0.clone(), pod));
            match &mut list {
                Some(list) => insert(list),
                None => edit(&current, insert),
            }
        }
    });
    receiver
}

fn edit(current: &watch::Sender<Option<Pods>>, edit: impl FnOnce(&mut Pods)) {
    current.send_if_modified(|pods| pods.as_mut().map(edit).is_some());
}
