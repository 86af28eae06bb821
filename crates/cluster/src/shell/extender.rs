//! HAMi's HTTP routes for kube-scheduler, and leadership that follows kube-scheduler's own.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::routing::post;
use axum::{Json, Router};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use stowage_api::Translator;
use stowage_api::objects::{Node, ObjectKind, Pod, Unreadable};
use stowage_client::{Api, leases};
use stowage_core::model::{Name, ObjectKey};
use stowage_core::{Event, Scheduler};
use stowage_server::{Server, Tls};
use stowage_webhook::Routing;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Input;
use super::health::Health;
use super::lease::Lost;
use crate::{ExtenderRequest, FilterResult, Handover};

/// These kinds are all that devices depend on, and all that HAMi's service account may list.
pub(super) const WATCHED_KINDS: [ObjectKind; 3] =
    [ObjectKind::Node, ObjectKind::Pod, ObjectKind::ResourceQuota];

const POLL_EVERY: Duration = Duration::from_millis(500);
/// How long one read of the Lease allows writes. A successor waits longer than that to begin.
const WRITE_WINDOW: Duration = Duration::from_secs(2);
const TAKEOVER_DELAY: Duration = Duration::from_secs(3);

/// How to serve kube-scheduler.
#[derive(Clone, Debug)]
pub struct ExtenderOptions {
    /// Where `/filter`, `/bind` and `/webhook` are served.
    pub listen: SocketAddr,
    /// `None` serves plain HTTP.
    pub tls: Option<Tls>,
    /// Which pods `/webhook` takes.
    pub routing: Routing,
}

#[derive(Clone)]
struct Handlers {
    translator: Arc<Translator>,
    inputs: mpsc::Sender<Input<ExtenderRequest>>,
}

impl ExtenderOptions {
    pub(super) async fn serve(
        self,
        translator: Arc<Translator>,
        health: Arc<Health>,
        inputs: mpsc::Sender<Input<ExtenderRequest>>,
    ) -> Result<(), stowage_server::Error> {
        let routes = Router::new()
            .route(
                "/filter",
                post(async |State(handlers): State<Handlers>, body: Bytes| {
                    answer(handlers.filter(&body).await)
                }),
            )
            .route(
                "/bind",
                post(async |State(handlers): State<Handlers>, body: Bytes| {
                    answer(handlers.bind(&body).await)
                }),
            )
            .with_state(Handlers { translator: translator.clone(), inputs })
            .merge(stowage_webhook::router(translator, self.routing))
            .merge(health.routes());
        let server = Server::bind(self.listen, self.tls).await?;
        info!("listening on {}", server.address());
        server.serve(routes).await;
        Ok(())
    }
}

/// kube-scheduler shows the text of an error only if it comes with status 200.
fn answer(result: Result<Value, String>) -> Json<Value> {
    Json(result.unwrap_or_else(|cause| json!({"Error": cause})))
}

/// Go reads these keys in any letter case, and kube-scheduler's releases have differed.
fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let fields: serde_json::Map<String, Value> =
        serde_json::from_slice(body).map_err(|error| error.to_string())?;
    let fields: Value =
        fields.into_iter().map(|(key, value)| (key.to_ascii_lowercase(), value)).collect();
    Unreadable::deserialize(fields).map_err(|error| error.0)
}

impl Handlers {
    async fn filter(&self, body: &[u8]) -> Result<Value, String> {
        #[derive(Deserialize)]
        struct Arguments {
            pod: Box<Pod>,
            nodenames: Option<Vec<Name>>,
            nodes: Option<Value>,
        }
        let (FilterResult { nodes, failed }, listed) = match read(body)? {
            Arguments { pod, nodenames: None, nodes: Some(list) } => self.dry_run(&pod, &list)?,
            Arguments { pod, .. } if pod.metadata.uid.is_empty() => {
                return Err("the pod has no uid".to_owned());
            }
            Arguments { pod, nodenames, .. } => {
                let request =
                    |reply| ExtenderRequest::Filter(pod, nodenames.unwrap_or_default(), reply);
                (self.submit(request).await?, Value::Null)
            }
        };
        Ok(json!({"Nodes": listed, "NodeNames": nodes, "FailedNodes": failed, "Error": ""}))
    }

    /// Filters nodes that are sent with the request, as if they were empty. Autoscalers ask this way.
    fn dry_run(&self, pod: &Pod, list: &Value) -> Result<(FilterResult, Value), String> {
        let items = list["items"].as_array().map_or(&[][..], Vec::as_slice);
        let mut core = Scheduler::new(self.translator.catalog(), self.translator.settings());
        let mut names = Vec::new();
        for item in items {
            let node: Node = Unreadable::deserialize(item).map_err(|error| error.0)?;
            names.push(node.metadata.name.0.clone());
            core.handle(Event::Node(self.translator.node(&node).0));
        }
        let filtered = FilterResult::hold_devices(&mut core, &self.translator, pod, names.clone());
        let chosen = items.iter().zip(&names).filter(|(_, name)| filtered.nodes.contains(name));
        let listed = json!({"items": chosen.map(|(item, _)| item).collect::<Vec<_>>()});
        Ok((filtered, listed))
    }

    async fn bind(&self, body: &[u8]) -> Result<Value, String> {
        #[derive(Deserialize)]
        struct Arguments {
            poduid: Name,
            node: Name,
        }
        let Arguments { poduid, node } = read(body)?;
        self.submit(|reply| ExtenderRequest::Bind(poduid, node, reply)).await?;
        Ok(json!({"Error": ""}))
    }

    async fn submit<T: Send + 'static>(
        &self,
        request: impl FnOnce(Box<dyn FnOnce(Result<T, String>) + Send>) -> ExtenderRequest,
    ) -> Result<T, String> {
        let (reply, answer) = oneshot::channel();
        // A caller that has hung up needs no answer, and a driver that has stopped gives none.
        let _ = self
            .inputs
            .send(Input::FrontEnd(request(Box::new(|result| drop(reply.send(result))))))
            .await;
        answer.await.unwrap_or_else(|_| Err("this replica is stopping".to_owned()))
    }
}

/// Leads while the kube-scheduler on this host holds `lease`. The Lease is only ever read.
pub(super) async fn lead_with_kube_scheduler(
    api: Api,
    lease: ObjectKey,
    health: Arc<Health>,
    inputs: mpsc::Sender<Input<ExtenderRequest>>,
) {
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let ObjectKey { namespace, name } = &lease;
    let url = format!("{}/{name}", leases(namespace));
    // The term that this host's kube-scheduler holds, and when we first saw it.
    let mut held: Option<(Value, Instant)> = None;
    let mut leading = false;
    loop {
        sleep(POLL_EVERY).await;
        let sent = Instant::now();
        let spec = match api.json::<Value>(WRITE_WINDOW, Method::GET, &url, None).await {
            Ok(object) => object["spec"].clone(),
            Err(error) => {
                warn!(%lease, "cannot read kube-scheduler's lease: {error}");
                continue;
            }
        };
        let holder = spec["holderIdentity"].as_str().and_then(|identity| identity.rsplit_once('_'));
        let term = holder.filter(|(own, _)| *own == host.trim()).map(|_| &spec["leaseTransitions"]);
        if term != held.as_ref().map(|(term, _)| term) {
            if leading {
                health.allow_writes_until(None);
                let _ = inputs.send(Input::LeaseLost(Lost::ToAnother)).await;
                return;
            }
            held = term.map(|term| (term.clone(), Instant::now()));
        }
        if held.as_ref().is_some_and(|(_, since)| since.elapsed() >= TAKEOVER_DELAY) {
            health.allow_writes_until(Some(sent + WRITE_WINDOW));
            if !std::mem::replace(&mut leading, true) {
                info!(%lease, "leading, as kube-scheduler does");
                let _ = inputs.send(Input::Lead(Handover::Unsettled)).await;
            }
        }
    }
}
