//! The kubelet's device plugin for one kind of card.
//!
//! The kubelet is shown one opaque, healthy device for each slot. Which card a container gets is in
//! its pod's record, and which cards work is in the node's annotation.

mod allocate;
mod kubelet;
mod node_view;
mod proto;
mod service;

use std::sync::Arc;
use std::time::Duration;

use stowage_api::Profile;
use stowage_api::objects::Node;
use stowage_api::protocol::agent::Mark;
use stowage_core::device::KindId;
use tokio::net::UnixListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::UnixListenerStream;
use tracing::{info, warn};

use self::proto::device_plugin::device_plugin_server::DevicePluginServer;
use self::service::Service;
use super::cdi::CdiSpec;
use super::metrics::AllocationCounters;
use super::{Enforcement, OfferedCards};
use crate::Context;
use crate::health::Condition;

const POLL_EVERY: Duration = Duration::from_secs(1);
/// A kubelet that has just started fails every device pod that it admits before we are back.
const EAGER_POLL: Duration = Duration::from_millis(20);
const EAGER_FOR: Duration = Duration::from_secs(60);
const WATCH_BEGINS_WITHIN: Duration = Duration::from_secs(10);
/// Keeps the list within the size of one message.
const MAX_DEVICES: u32 = 100_000;

pub(super) struct Plugin {
    pub context: Context,
    pub kind: KindId,
    pub offered: watch::Receiver<OfferedCards>,
    pub enforcement: Arc<Enforcement>,
    pub cdi: Arc<CdiSpec>,
    pub allocations: AllocationCounters,
}

struct Conditions {
    ready: Condition,
    lease: Condition,
}

impl Plugin {
    fn profile(&self) -> &Profile {
        &self.context.translator.profiles()[self.kind.0]
    }

    fn resource(&self) -> &str {
        &self.profile().resources.count
    }

    fn slots(&self) -> u32 {
        let offered = self.offered.borrow();
        let slots = offered.get(&self.kind).into_iter().flatten().map(|card| card.slots);
        slots.sum::<u32>().min(MAX_DEVICES)
    }

    /// Registers with the kubelet, and again with each new one that starts.
    pub fn start(self) {
        let (readiness, resource) = (&self.context.readiness, self.resource());
        let conditions = Conditions {
            ready: readiness.condition(format!("the kubelet has not taken {resource}")),
            lease: readiness.lease_condition(resource),
        };
        tokio::spawn(Arc::new(self).run(conditions));
    }

    async fn run(self: Arc<Self>, conditions: Conditions) {
        let resource = self.resource();
        let (mut warning, mut lost) = (None, None);
        loop {
            self.until_published().await;
            let cause = self.serve(&conditions).await.err();
            match &cause {
                None => lost = Some(Instant::now()),
                Some(text) if cause != warning => warn!("cannot register {resource}: {text}"),
                Some(_) => {}
            }
            warning = cause;
            conditions.ready.set(false);
            // A kubelet that has never had our devices says so itself, in the node's status.
            conditions.lease.set(lost.is_none());
            let is_eager = lost.is_some_and(|lost| lost.elapsed() < EAGER_FOR);
            sleep(if is_eager { EAGER_POLL } else { POLL_EVERY }).await;
        }
    }

    /// On a node that lists no cards, the scheduler would take our slots for whole devices.
    async fn until_published(&self) {
        let is_marked = |node: &Option<Arc<Node>>| {
            let mark = node.as_ref().and_then(|node| Mark::of(&node.metadata).ok()?);
            mark.is_some_and(|mark| mark.resources.iter().any(|own| own == self.resource()))
        };
        drop(self.context.node.clone().wait_for(is_marked).await);
    }

    /// Registers, and serves until the kubelet has gone.
    async fn serve(self: &Arc<Self>, conditions: &Conditions) -> Result<(), String> {
        let (paths, resource) = (&self.context.paths, self.resource());
        // A kubelet that starts removes every socket in the folder, and only then opens its own.
        let registrar = kubelet::Registrar::connect(paths).await?;
        let endpoint = format!("stowage-{}.sock", resource.replace('/', "-"));
        let socket = paths.device_plugins.join(&endpoint);
        // If one is left and cannot be removed, binding says so.
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket);
        let listener = listener.map_err(|error| format!("{}: {error}", socket.display()))?;

        // Each receiver is a kubelet that watches the devices.
        let slots = Arc::new(watch::Sender::new(self.slots()));
        let is_watched = Arc::new(Notify::new());
        let routes = DevicePluginServer::new(Service {
            plugin: self.clone(),
            slots: Arc::downgrade(&slots),
            is_watched: is_watched.clone(),
        });
        let incoming = UnixListenerStream::new(listener);
        let server = tonic::transport::Server::builder().serve_with_incoming(routes, incoming);
        let session = async {
            registrar.register(resource, &endpoint).await?;
            info!("registered {resource} with the kubelet");
            // The kubelet begins to watch a moment after it has answered.
            let _ = timeout(WATCH_BEGINS_WITHIN, is_watched.notified()).await;
            conditions.ready.set(true);
            conditions.lease.set(true);
            while timeout(POLL_EVERY, slots.closed()).await.is_err() {
                let now = self.slots();
                slots.send_if_modified(|shown| std::mem::replace(shown, now) != now);
            }
            warn!("the kubelet has stopped watching {resource}");
            Ok(())
        };
        tokio::select! {
            ended = session => ended,
            Err(error) = server => Err(error.to_string()),
        }
    }
}
