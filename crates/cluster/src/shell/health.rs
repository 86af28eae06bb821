//! The process's liveness, readiness and right to write, and the routes `/healthz`, `/readyz` and
//! `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use http::StatusCode;
use stowage_observe::SnapshotChannel;
use stowage_observe::metrics::Metrics;
use tokio::sync::watch;
use tokio::time::Instant;

/// An event loop without a heartbeat for this long is stuck.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Health {
    ready: watch::Sender<bool>,
    heartbeat: watch::Sender<Instant>,
    /// Until when the lease allows writes; `None` if it does not, or if there is no election.
    write_deadline: watch::Sender<Option<Instant>>,
    has_election: bool,
    metrics: Metrics,
    channel: SnapshotChannel,
}

impl Health {
    pub fn new(has_election: bool, metrics: Metrics, channel: SnapshotChannel) -> Self {
        Self {
            ready: watch::Sender::new(false),
            heartbeat: watch::Sender::new(Instant::now()),
            write_deadline: watch::Sender::new(None),
            has_election,
            metrics,
            channel,
        }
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
        self.heartbeat.borrow().elapsed() < STALL_TIMEOUT
    }

    pub fn allow_writes_until(&self, end: Option<Instant>) {
        self.write_deadline.send_replace(end);
    }

    pub fn may_write(&self) -> bool {
        !self.has_election || self.write_deadline.borrow().is_some_and(|end| Instant::now() < end)
    }

    /// Shows that the event loop is still running.
    pub fn record_heartbeat(&self) {
        self.heartbeat.send_replace(Instant::now());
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
            health.metrics.scrape(&health.channel, health.may_write()).await
        };
        let router = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
        router.route("/metrics", get(metrics)).with_state(self)
    }
}
