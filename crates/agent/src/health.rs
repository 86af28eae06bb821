//! `/healthz`, `/readyz` and `/metrics`.

use std::collections::BTreeSet;

use axum::Router;
use axum::extract::Request;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::proto::MetricFamily;
use prometheus::{Registry, TextEncoder};
use stowage_server::MetricsAccess;
use tokio::sync::watch;

/// The conditions that must be met for the agent to be ready, and to hold its Lease.
#[derive(Clone, Default)]
pub struct Readiness {
    ready: UnmetConditions,
    serving: UnmetConditions,
}

type UnmetConditions = watch::Sender<BTreeSet<String>>;

/// One condition, which starts out unmet.
pub struct Condition {
    unmet: UnmetConditions,
    reason: String,
}

impl Readiness {
    /// Adds a condition of `/readyz`, which gives `reason` while it is unmet.
    pub fn condition(&self, reason: impl Into<String>) -> Condition {
        Condition::new(&self.ready, reason.into())
    }

    /// Adds a condition without which no device pod should be sent here, so the Lease is not held.
    pub(crate) fn lease_condition(&self, name: impl Into<String>) -> Condition {
        Condition::new(&self.serving, name.into())
    }

    /// Waits until all conditions of the Lease are met, or until one is not.
    pub(crate) async fn until_serving(&self, is_serving: bool) {
        // This fails only without a sender, which `self` holds.
        drop(self.serving.subscribe().wait_for(|unmet| unmet.is_empty() == is_serving).await);
    }
}

impl Condition {
    fn new(unmet: &UnmetConditions, reason: String) -> Self {
        let condition = Self { unmet: unmet.clone(), reason };
        condition.set(false);
        condition
    }

    /// Says whether the condition is met.
    pub fn set(&self, is_met: bool) {
        self.unmet.send_if_modified(|reasons| match is_met {
            true => reasons.remove(&self.reason),
            false => reasons.insert(self.reason.clone()),
        });
    }
}

pub(crate) fn routes(readiness: Readiness, registry: Registry, access: MetricsAccess) -> Router {
    let readyz = async move || {
        let reasons: String = readiness.ready.borrow().iter().map(|it| format!("{it}\n")).collect();
        if reasons.is_empty() {
            Ok("ok\n")
        } else {
            Err((StatusCode::SERVICE_UNAVAILABLE, reasons))
        }
    };
    let metrics = async move |request: Request| {
        let mut families = registry.gather();
        if !access.may_see_pods(&request) {
            families.retain(|family| !names_pods(family));
        }
        let text = TextEncoder::new().encode_to_string(&families);
        let text = text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
    };
    // All tasks share a thread, so any answer shows that none of them is stuck.
    let router = Router::new().route("/healthz", get(async || "ok\n"));
    router.route("/readyz", get(readyz)).route("/metrics", get(metrics))
}

fn names_pods(family: &MetricFamily) -> bool {
    family.get_metric().iter().flat_map(|series| series.get_label()).any(|it| it.name() == "pod")
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use prometheus::{GaugeVec, Opts};
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn a_stranger_s_scrape_names_no_pod() {
        let registry = Registry::new();
        for (label, value) in [("pod", "secret"), ("node", "public")] {
            let gauges = GaugeVec::new(Opts::new(label, "help"), &[label]).unwrap();
            gauges.with_label_values(&[value]).set(1.0);
            registry.register(Box::new(gauges)).unwrap();
        }
        let routes = routes(Readiness::default(), registry, MetricsAccess::default());
        let response = routes.oneshot(Request::get("/metrics").body(Body::empty()).unwrap()).await;
        let text = to_bytes(response.unwrap().into_body(), usize::MAX).await.unwrap();
        let text = String::from_utf8_lossy(&text);
        assert!(text.contains("public") && !text.contains("secret"), "{text}");
    }
}
