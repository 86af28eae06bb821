//! The scheduler's Prometheus metrics.
//!
//! ```text
//! core ───── phases ──────▶ AttemptTimer ──────┐
//! driver ─── milestones ──▶ PodLatencyTracker ─┼─▶ counters and histograms ─┐
//! client ─── requests ────▶ Requests ──────────┘                            ├─▶ /metrics
//! core ───── a snapshot ──▶ state ───────────────▶ gauges ──────────────────┘
//! ```
//!
//! Events are counted as they happen. The current state is computed from a snapshot at
//! each scrape, so a pod or card that is gone leaves no series behind.

mod attempt_timer;
mod pod_latency;
mod reasons;
mod registry;
mod requests;
mod stages;
mod state;
#[cfg(test)]
mod tests;

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus::{IntCounterVec, IntGauge, TextEncoder};
use stowage_core::model::Name;

pub use self::attempt_timer::AttemptTimer;
pub use self::pod_latency::{Milestone, PendingWork, PodLatencyTracker};
use self::registry::MetricRegistry;
pub use self::requests::Requests;
pub use self::stages::Stages;
pub use self::state::gauges;
use crate::{Comparison, Role, SnapshotChannel};

/// How long a scrape waits for a snapshot before it answers without the cluster's gauges.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

/// The registry, and what answers a scrape.
pub struct Metrics {
    registry: MetricRegistry,
    profiles: Vec<Name>,
    stages: Stages,
    leader: IntGauge,
}

impl Metrics {
    /// Metrics for a scheduler with these names.
    pub fn new(scheduler_names: &[Name]) -> prometheus::Result<Self> {
        let registry = MetricRegistry::default();
        #[cfg(target_os = "linux")]
        registry
            .0
            .register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let leader = IntGauge::new("stowage_leader", "1 while this replica may bind pods")?;
        let first_name = scheduler_names.first().cloned().unwrap_or_default();
        Ok(Self {
            stages: Stages::new(&registry, first_name)?,
            leader: registry.add(leader)?,
            profiles: scheduler_names.to_vec(),
            registry,
        })
    }

    /// Registers the metric that shows our version, and which command this process runs.
    pub fn register_build_info(&self, command: &str) -> prometheus::Result<()> {
        let build =
            self.registry.gauges("stowage_build_info", "Always 1", &["version", "command"])?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION"), command]).set(1.0);
        Ok(())
    }

    /// The timings of stages outside the core.
    pub fn stages(&self) -> &Stages {
        &self.stages
    }

    /// The observer that times the core's attempts. A second call fails, as it registers metrics.
    pub fn attempt_timer(&self) -> prometheus::Result<AttemptTimer> {
        AttemptTimer::new(&self.registry, &self.stages)
    }

    /// The tracker that follows each pod from its arrival to its bind. A second call fails.
    pub fn pod_latency_tracker(&self) -> prometheus::Result<PodLatencyTracker> {
        PodLatencyTracker::new(&self.registry, &self.stages, &self.profiles)
    }

    /// The metrics of requests to the API server at `host`. A second call fails.
    pub fn requests(&self, host: &str) -> prometheus::Result<Requests> {
        Requests::new(&self.registry, host)
    }

    /// The counters of shadow mode, by outcome. A second call fails.
    pub fn comparisons(&self) -> prometheus::Result<IntCounterVec> {
        let help = "Pods for which shadow mode has compared its choice with the other scheduler's";
        let counters =
            self.registry.counters("stowage_shadow_comparisons_total", help, &["outcome"])?;
        Comparison::OUTCOMES
            .iter()
            .for_each(|outcome| drop(counters.with_label_values(&[outcome])));
        Ok(counters)
    }

    /// The counters and histograms, as text.
    pub fn counts(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.0.gather())
    }

    /// Answers a scrape. Only the leader describes the cluster, so that sums over replicas are true.
    /// Unless `names_pods`, the series of single pods and gangs are left out.
    pub async fn scrape(
        &self,
        channel: &SnapshotChannel,
        may_write: bool,
        names_pods: bool,
    ) -> Response {
        self.leader.set(may_write.into());
        let snapshot = match may_write && channel.role() == Role::Leader {
            true => tokio::time::timeout(SNAPSHOT_TIMEOUT, channel.snapshot()).await.ok(),
            false => None,
        };
        let counts = match self.counts() {
            Ok(counts) => counts,
            Err(error) => {
                return (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response();
            }
        };
        let catalog = channel.translator().catalog();
        let state =
            snapshot.and_then(Result::ok).map(|snapshot| gauges(snapshot, catalog, names_pods));
        // The text of a large cluster is made as it is sent, and is never in memory whole.
        let pieces = std::iter::once(counts).chain(state.into_iter().flatten());
        let body = Body::from_stream(tokio_stream::iter(pieces.map(Ok::<_, Infallible>)));
        ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], body).into_response()
    }
}
