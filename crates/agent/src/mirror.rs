//! Keeps a copy of this node and its pods.

use std::sync::Arc;

use stowage_api::objects::{Node, Object, ObjectKind, Pod};
use stowage_client::{Api, Reflector, WatchEvent};
use tokio::sync::{mpsc, watch};
use tracing::warn;

use crate::Pods;
use crate::health::Readiness;

const BACKLOG: usize = 16;

fn follow(api: &Api, kind: ObjectKind, field: &str, node: &str) -> mpsc::Receiver<WatchEvent> {
    let (sender, changes) = mpsc::channel(BACKLOG);
    let reflector = Reflector::new(api.clone(), kind, sender, |_, change| change);
    tokio::spawn(reflector.with_field(field, node).run());
    changes
}

pub(crate) fn node(
    api: &Api,
    name: &str,
    readiness: &Readiness,
) -> watch::Receiver<Option<Arc<Node>>> {
    let mut changes = follow(api, ObjectKind::Node, "metadata.name", name);
    let gate = readiness.gate(format!("the node {name} has not been found"));
    let (current, receiver) = watch::channel(None);
    let name = name.to_owned();
    tokio::spawn(async move {
        let mut is_listed = false;
        while let Some(change) = changes.recv().await {
            match change {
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
            gate.set(current.borrow().is_some());
        }
    });
    receiver
}

pub(crate) fn pods(api: &Api, node: &str, readiness: &Readiness) -> watch::Receiver<Option<Pods>> {
    let mut changes = follow(api, ObjectKind::Pod, "spec.nodeName", node);
    let gate = readiness.gate("the node's pods have not been listed yet");
    let (current, receiver) = watch::channel(None);
    tokio::spawn(async move {
        // A list is shown only once it is whole, as a pod that is missing counts as gone.
        let mut list: Option<Pods> = None;
        while let Some(change) = changes.recv().await {
            let pod: Arc<Pod> = match change {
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
                    gate.set(true);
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
