//! What the tasks know of each other, and the routes that show it: `/healthz`, `/readyz`, `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::{IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder};
use stowage_core::Backlog;
use stowage_core::model::Name;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{Attempt, Verdict};

/// A driver that has not come round for this long is stuck.
const LONGEST_STALL: Duration = Duration::from_secs(60);

pub(super) struct Health {
    ready: watch::Sender<bool>,
    heartbeat: watch::Sender<Instant>,
    /// Until when the lease allows writes; `None` if it does not, or if there is no election.
    authority: watch::Sender<Option<Instant>>,
    is_elected: bool,
    registry: Registry,
    attempts: IntCounterVec,
    pending: IntGaugeVec,
    leader: IntGauge,
}

impl Health {
    pub fn new(scheduler_names: &[Name], is_elected: bool) -> prometheus::Result<Self> {
        let help = "Attempts to schedule a pod, by their result";
        let attempts = Opts::new("scheduler_schedule_attempts_total", help);
        let attempts = IntCounterVec::new(attempts, &["profile", "result"])?;
        for name in scheduler_names {
            for verdict in [Verdict::Scheduled, Verdict::Unschedulable, Verdict::Error] {
                attempts.with_label_values(&[name, result(verdict)]);
            }
        }
        let pending = Opts::new("scheduler_pending_pods", "Pods that have no place, by queue");
        let pending = IntGaugeVec::new(pending, &["queue"])?;
        let leader = IntGauge::new("stowage_leader", "1 while this replica may bind pods")?;

        let registry = Registry::new();
        registry.register(Box::new(attempts.clone()))?;
        registry.register(Box::new(pending.clone()))?;
        registry.register(Box::new(leader.clone()))?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        Ok(Self {
            ready: watch::Sender::new(false),
            heartbeat: watch::Sender::new(Instant::now()),
            authority: watch::Sender::new(None),
            is_elected,
            registry,
            attempts,
            pending,
            leader,
        })
    }

    pub fn set_ready(&self) {
        self.ready.send_replace(true);
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    pub async fn until_ready(&self) {
        // This fails only without a sender, which `self` is.
        let _ = self.ready.subscribe().wait_for(|ready| *ready).await;
    }

    pub fn is_alive(&self) -> bool {
        self.heartbeat.borrow().elapsed() < LONGEST_STALL
    }

    pub fn authorise_until(&self, end: Option<Instant>) {
        self.authority.send_replace(end);
    }

    pub fn may_write(&self) -> bool {
        !self.is_elected || self.authority.borrow().is_some_and(|end| Instant::now() < end)
    }

    /// Shows that the driver has come round, and what it has left to do.
    pub fn beat(&self, Backlog { active, backoff, unschedulable, gated }: Backlog) {
        self.heartbeat.send_replace(Instant::now());
        for (queue, pods) in [
            ("active", active),
            ("backoff", backoff),
            ("unschedulable", unschedulable),
            ("gated", gated),
        ] {
            self.pending.with_label_values(&[queue]).set(pods.try_into().unwrap_or(i64::MAX));
        }
    }

    pub fn count(&self, Attempt { scheduler, verdict }: &Attempt) {
        self.attempts.with_label_values(&[scheduler, result(*verdict)]).inc();
    }

    pub fn routes(self: Arc<Self>) -> Router {
        let answer = |good, otherwise| match good {
            true => (StatusCode::OK, "ok\n"),
            false => (StatusCode::SERVICE_UNAVAILABLE, otherwise),
        };
        let healthz = async move |State(health): State<Arc<Self>>| {
            answer(health.is_alive(), "the scheduler is stuck\n")
        };
        let readyz = async move |State(health): State<Arc<Self>>| {
            answer(health.is_ready(), "the cluster has not been read yet\n")
        };
        let metrics = async |State(health): State<Arc<Self>>| {
            health.leader.set(health.may_write().into());
            let text = TextEncoder::new().encode_to_string(&health.registry.gather());
            let text = text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
            ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
        };
        let router = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
        router.route("/metrics", get(metrics)).with_state(self)
    }
}

fn result(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Scheduled => "scheduled",
        Verdict::Unschedulable => "unschedulable",
        Verdict::Error => "error",
    }
}
