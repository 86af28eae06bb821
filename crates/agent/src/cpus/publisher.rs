//! Writes the NodeResourceTopology when it differs from what it should be, and at no other time.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use stowage_api::objects::{Meta, Object, ObjectKind, Topology};
use stowage_client::{
    REQUEST_TIMEOUT, Reflector, RequestError, ResourceVersion, WatchEvent, collection,
};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until};

use super::complaints::Complaints;
use super::document::{MANAGED_BY, STOWAGE};
use crate::Context;

/// The least time between two writes, so that neither churn nor a rival makes many.
const SPACING: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_secs(5);

/// Who writes this node's topology. An object of another's is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Author {
    Us,
    Koordlet,
    Stranger,
}

fn author_of(object: Option<&Topology>) -> Author {
    match object.map(|object| object.metadata.labels.get(MANAGED_BY)) {
        None | Some(Some(STOWAGE)) => Author::Us,
        Some(Some("Koordinator")) => Author::Koordlet,
        Some(_) => Author::Stranger,
    }
}

/// `author` is `None` until the object has been looked for.
pub(super) async fn run(
    context: Context,
    mut wanted: watch::Receiver<Option<Value>>,
    author: watch::Sender<Option<Author>>,
) {
    let (sender, mut changes) = mpsc::channel(4);
    let reflector = Reflector::new(context.api.clone(), ObjectKind::Topology, sender, |_, it| it);
    let reflector = reflector.with_field("metadata.name", &context.node_name);
    tokio::spawn(reflector.empty_if_forbidden().with_slow_crd_polling().run());

    let (mut object, mut is_listed, mut is_served) = (None, false, false);
    let (mut next_write, mut is_due) = (Instant::now(), false);
    let mut complaints = Complaints::default();
    loop {
        tokio::select! {
            biased;
            Some(change) = changes.recv() => match change {
                WatchEvent::ListBegins => (object, is_listed) = (None, false),
                WatchEvent::ListEnds(at) => (is_listed, is_served) = (true, at != ResourceVersion::default()),
                WatchEvent::Present(Object::Topology(present)) => object = Some(*present),
                WatchEvent::Unreadable(stub, _) => {
                    object = Some(Topology { metadata: stub.metadata, ..Topology::default() });
                }
                WatchEvent::Deleted(_) => object = None,
                WatchEvent::Present(_) | WatchEvent::Bookmark(_) => continue,
            },
            Ok(()) = wanted.changed() => {}
            () = sleep_until(next_write), if is_due && is_listed => {
                let document = wanted.borrow().clone().unwrap_or_default();
                let failure = write(&context, object.as_ref(), &document).await.err();
                next_write = Instant::now() + if failure.is_some() { RETRY } else { SPACING };
                is_due = failure.is_some();
                complaints.replace(failure.map(cannot_publish));
                continue;
            }
            else => return,
        }
        if is_listed && !is_served {
            complaints.replace([cannot_publish("its CRD is missing, or may not be listed")]);
        }
        if is_listed {
            let current = author_of(object.as_ref());
            author.send_if_modified(|known| known.replace(current) != Some(current));
            let is_stale = |document: &Value| !object.as_ref().is_some_and(|it| says(it, document));
            is_due = is_served
                && current == Author::Us
                && wanted.borrow().as_ref().is_some_and(is_stale);
        }
    }
}

fn cannot_publish(cause: impl std::fmt::Display) -> String {
    format!("cannot publish the NodeResourceTopology, which exclusive CPUs need: {cause}")
}

/// Whether `object` has all that `document` has. Others may add annotations.
fn says(object: &Topology, document: &Value) -> bool {
    let Ok(wanted) = Topology::deserialize(document) else { return false };
    let Meta { annotations, owner_references, .. } = &wanted.metadata;
    (&object.zones, &object.topology_policies) == (&wanted.zones, &wanted.topology_policies)
        && object.metadata.owner_references == *owner_references
        && annotations
            .iter()
            .all(|(key, value)| object.metadata.annotations.get(key) == Some(value))
}

async fn write(
    context: &Context,
    object: Option<&Topology>,
    document: &Value,
) -> Result<(), RequestError> {
    let (api, all) = (&context.api, collection(ObjectKind::Topology, ""));
    if object.is_some() {
        return api.merge_patch(&format!("{all}/{}", context.node_name), document).await.map(drop);
    }
    match api.json::<IgnoredAny>(REQUEST_TIMEOUT, Method::POST, &all, Some(document)).await {
        // The watch is about to show it.
        Err(error) if error.is(StatusCode::CONFLICT) => Ok(()),
        outcome => outcome.map(drop),
    }
}
