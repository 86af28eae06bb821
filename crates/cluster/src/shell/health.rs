//! The process's liveness, readiness and right to write, and the routes `/healthz`, `/readyz` and
//! `/metrics`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::routing::get;
use http::StatusCode;
use stowage_client::FailureStreak;
use stowage_observe::metrics::Metrics;
use stowage_observe::{Contact, SnapshotChannel};
use stowage_server::MetricsAccess;
use tokio::sync::watch;
use tokio::time::Instant;

/// An event loop without a heartbeat for this long is stuck.
const STALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A replica that has failed to watch for this long is not fit to lead.
const WATCH_TIMEOUT: Duration = Duration::from_secs(20);
/// The same for binds, of which each may take ten seconds to fail.
const BIND_TIMEOUT: Duration = Duration::from_secs(45);

pub(super) struct Health {
    pub pod_watch: FailureStreak,
    pub node_watch: FailureStreak,
    pub binds: FailureStreak,
    ready: watch::Sender<bool>,
    heartbeat: watch::Sender<Instant>,
    /// Until when the lease allows writes; `None` if it does not, or if there is no election.
    write_deadline: watch::Sender<Option<Instant>>,
    /// The pod that held the lease when this replica last read it.
    leader: watch::Sender<Option<String>>,
    has_election: bool,
    metrics: Metrics,
    access: MetricsAccess,
    channel: SnapshotChannel,
    started: Instant,
}

impl Health {
    pub fn new(
        has_election: bool,
        metrics: Metrics,
        access: MetricsAccess,
        channel: SnapshotChannel,
    ) -> Self {
        Self {
            pod_watch: FailureStreak::default(),
            node_watch: FailureStreak::default(),
            binds: FailureStreak::with_longest_gap(Duration::from_secs(60)),
            ready: watch::Sender::new(false),
            heartbeat: watch::Sender::new(Instant::now()),
            write_deadline: watch::Sender::new(None),
            leader: watch::Sender::new(None),
            has_election,
            metrics,
            access,
            channel,
            started: Instant::now(),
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

    /// What this replica has failed to do for too long, counting from `start` at the earliest.
    pub fn failure_since(&self, start: Instant) -> Option<&'static str> {
        let tasks = [
            ("watch pods", &self.pod_watch, WATCH_TIMEOUT),
            ("watch nodes", &self.node_watch, WATCH_TIMEOUT),
            ("bind pods", &self.binds, BIND_TIMEOUT),
        ];
        let mut failing =
            tasks.into_iter().filter(|(_, streak, most)| streak.length(start) > *most);
        failing.next().map(|(task, ..)| task)
    }

    /// `identity` is a host name and a random part, with `_` between them.
    pub fn set_leader(&self, identity: Option<&str>) {
        self.leader.send_replace(identity.and_then(|own| own.split('_').next()).map(str::to_owned));
    }

    pub fn contact(&self) -> Contact {
        Contact {
            lost_at: self.pod_watch.start().into_iter().chain(self.node_watch.start()).min(),
            leader: self.leader.borrow().clone(),
        }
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
        let answer = |problem: Option<String>| match problem {
            None => (StatusCode::OK, "ok\n".to_owned()),
            Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        };
        let healthz = async move |State(health): State<Arc<Self>>| {
            answer((!health.is_alive()).then(|| "the scheduler is stuck".to_owned()))
        };
        let readyz = async move |State(health): State<Arc<Self>>| {
            let unread =
                (!health.is_ready()).then(|| "the cluster has not been read yet".to_owned());
            let failure = health.failure_since(health.started);
            answer(unread.or(failure.map(|task| format!("the scheduler cannot {task}"))))
        };
        let metrics = async |State(health): State<Arc<Self>>, request: Request| {
            let names_pods = health.access.may_see_pods(&request);
            health.metrics.scrape(&health.channel, health.may_write(), names_pods).await
        };
        let router = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
        router.route("/metrics", get(metrics)).with_state(self)
    }
}
