//! The Lease by which the scheduler knows that this agent is alive.

use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use stowage_api::objects::Meta;
use stowage_api::protocol::agent::MARK;
use stowage_api::protocol::usage;
use stowage_client::{REQUEST_TIMEOUT, RequestError, leases};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tracing::warn;

use crate::Context;
use crate::health::Condition;

const PREFIX: &str = "stowage-agent-";
const LONGEST_NAME: usize = 253;
const RETRY_AFTER: Duration = Duration::from_secs(1);
const RELEASE_DEADLINE: Duration = Duration::from_secs(2);

pub(crate) struct Lease {
    context: Context,
    collection: String,
    /// What containers use. Each renewal writes it into an annotation.
    usage: watch::Receiver<Option<String>>,
}

impl Lease {
    pub fn new(context: &Context, namespace: &str, usage: watch::Receiver<Option<String>>) -> Self {
        Self { context: context.clone(), collection: leases(namespace), usage }
    }

    /// Never returns. The Lease is given up for as long as the kubelet is not connected to us.
    pub async fn renew_every(&self, interval: Duration) {
        let readiness = &self.context.readiness;
        let condition = readiness.condition("the agent's Lease is not being renewed");
        loop {
            readiness.until_serving(true).await;
            tokio::select! {
                () = self.hold(interval, &condition) => return,
                () = readiness.until_serving(false) => condition.set(false),
            }
            self.release().await;
        }
    }

    async fn hold(&self, interval: Duration, condition: &Condition) {
        let mut nodes = self.context.node.clone();
        let mut warning = None;
        while let Some(node) = nodes.wait_for(Option::is_some).await.ok().and_then(|it| it.clone())
        {
            let error = self.renew(&node.metadata).await.err().map(|error| error.message);
            if let Some(error) = error.as_ref().filter(|_| error != warning) {
                warn!("cannot renew the Lease: {error}");
            }
            condition.set(error.is_none());
            sleep(if error.is_some() { interval.min(RETRY_AFTER) } else { interval }).await;
            warning = error;
        }
    }

    async fn renew(&self, node: &Meta) -> Result<(), RequestError> {
        // A null removes the annotation.
        let annotations = json!({usage::KEY: *self.usage.borrow()});
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": *node.name, "uid": *node.uid});
        let mut lease = json!({
            "metadata": {
                "name": name(node),
                "labels": {MARK: ""},
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            "spec": {"holderIdentity": *node.name, "renewTime": format!("{:.6}", Timestamp::now())},
        });
        match self.patch(node, &lease).await {
            Err(error) if error.is(StatusCode::NOT_FOUND) => {
                lease["metadata"]["annotations"].take();
                let (api, url) = (&self.context.api, &self.collection);
                api.json(REQUEST_TIMEOUT, Method::POST, url, Some(&lease))
                    .await
                    .map(|IgnoredAny| ())
            }
            done => done,
        }
    }

    /// Closes the node to device pods at once: the kubelet fails any that come while we are away.
    pub async fn release(&self) {
        let Some(node) = self.context.node.borrow().clone() else { return };
        let release = json!({"spec": {"holderIdentity": null}});
        let outcome = timeout(RELEASE_DEADLINE, self.patch(&node.metadata, &release)).await;
        if let Err(error) = outcome.map_err(RequestError::local).flatten() {
            warn!("cannot release the Lease, so it will expire: {error}");
        }
    }

    async fn patch(&self, node: &Meta, patch: &Value) -> Result<(), RequestError> {
        let url = format!("{}/{}", self.collection, name(node));
        self.context.api.merge_patch(&url, patch).await.map(drop)
    }
}

fn name(node: &Meta) -> String {
    let fits = PREFIX.len() + node.name.len() <= LONGEST_NAME;
    format!("{PREFIX}{}", if fits { &node.name } else { &node.uid })
}
