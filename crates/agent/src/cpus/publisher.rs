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

use super::topology_object::{MANAGED_BY, STOWAGE};
use super::warnings::WarningLog;
use crate::Context;

/// The least time between two writes, which limits writes when pods churn or another writer interferes.
const MIN_WRITE_INTERVAL: Duration = Duration::from_millis(500);
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Who writes this node's topology. An object that another program manages is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Manager {
    Us,
    Koordlet,
    Other,
}

fn manager_of(object: Option<&Topology>) -> Manager {
    match object.map(|object| object.metadata.labels.get(MANAGED_BY)) {
        None | Some(Some(STOWAGE)) => Manager::Us,
        Some(Some("Koordinator")) => Manager::Koordlet,
        Some(_) => Manager::Other,
    }
}

/// `manager` is `None` until the object has been looked for.
pub(super) async fn run(
    context: Context,
    mut wanted: watch::Receiver<Option<Value>>,
    manager: watch::Sender<Option<Manager>>,
) {
    let (sender, mut events) = mpsc::channel(4);
    let reflector = Reflector::new(context.api.clone(), ObjectKind::Topology, sender, |_, it| it);
    let reflector = reflector.with_field("metadata.name", &context.node_name);
    tokio::spawn(reflector.empty_if_forbidden().with_slow_crd_polling().run());

    let (mut object, mut is_listed, mut has_crd) = (None, false, false);
    let (mut next_write, mut is_due) = (Instant::now(), false);
    let mut warnings = WarningLog::default();
    loop {
        tokio::select! {
            biased;
            Some(event) = events.recv() => match event {
                WatchEvent::ListBegins => (object, is_listed) = (None, false),
                WatchEvent::ListEnds(at) => (is_listed, has_crd) = (true, at != ResourceVersion::default()),
                WatchEvent::Present(Object::Topology(present)) => object = Some(*present),
                WatchEvent::Unreadable(stub, _) => {
                    object = Some(Topology { metadata: stub.metadata, ..Topology::default() });
                }
                WatchEvent::Deleted(_) => object = None,
                WatchEvent::Present(_) | WatchEvent::Bookmark(_) => continue,
            },
            Ok(()) = wanted.changed() => {}
            () = sleep_until(next_write), if is_due && is_listed => {
                let topology_object = wanted.borrow().clone().unwrap_or_default();
                let failure = write(&context, object.as_ref(), &topology_object).await.err();
                next_write = Instant::now() + if failure.is_some() { RETRY_AFTER } else { MIN_WRITE_INTERVAL };
                is_due = failure.is_some();
                warnings.replace(failure.map(cannot_publish));
                continue;
            }
            else => return,
        }
        if is_listed && !has_crd {
            warnings.replace([cannot_publish("its CRD is missing, or may not be listed")]);
        }
        if is_listed {
            let current = manager_of(object.as_ref());
            manager.send_if_modified(|known| known.replace(current) != Some(current));
            let is_stale = |topology_object: &Value| {
                !object.as_ref().is_some_and(|it| is_up_to_date(it, topology_object))
            };
            is_due =
                has_crd && current == Manager::Us && wanted.borrow().as_ref().is_some_and(is_stale);
        }
    }
}

fn cannot_publish(cause: impl std::fmt::Display) -> String {
    format!("cannot publish the NodeResourceTopology, which exclusive CPUs need: {cause}")
}

/// Whether `object` has all that `topology_object` has. Others may add annotations.
fn is_up_to_date(object: &Topology, topology_object: &Value) -> bool {
    let Ok(wanted) = Topology::deserialize(topology_object) else { return false };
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
    topology_object: &Value,
) -> Result<(), RequestError> {
    let (api, all) = (&context.api, collection(ObjectKind::Topology, ""));
    if object.is_some() {
        return api
            .merge_patch(&format!("{all}/{}", context.node_name), topology_object)
            .await
            .map(drop);
    }
    match api.json::<IgnoredAny>(REQUEST_TIMEOUT, Method::POST, &all, Some(topology_object)).await {
        // The watch is about to show it.
        Err(error) if error.is(StatusCode::CONFLICT) => Ok(()),
        outcome => outcome.map(drop),
    }
}
