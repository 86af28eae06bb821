//! The metrics of scheduling attempts and queues. Every series that can be foreseen exists from the
//! start, so that `rate` sees its first increase.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use prometheus::{GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, Result};
use stowage_core::Backlog;
use stowage_core::EvictionCause;
use stowage_core::model::Name;

use super::PendingWork;
use crate::metrics::reasons::REASON_LABELS;
use crate::metrics::registry::{MetricRegistry, exponential_buckets, fine_exponential_buckets};
use crate::metrics::stages::{SUCCESS, Stage, Stages, UNSCHEDULABLE};

/// The plugins that are shown before any pod has waited for them.
const USUAL_PLUGINS: [&str; 4] =
    ["DeviceShare", "NodeResourcesFit", "ElasticQuota", "Coscheduling"];
const MOST_ATTEMPTS: u32 = 15;
/// Buckets for waiting times, from a second to a day.
const WAITS: [f64; 12] =
    [1.0, 5.0, 15.0, 30.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 10_800.0, 21_600.0, 86_400.0];

/// How an attempt ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum AttemptResult {
    Scheduled,
    Unschedulable,
    Error,
}

/// In the order of [`AttemptResult`].
const RESULTS: [&str; 3] = ["scheduled", "unschedulable", "error"];

/// How a pod enters a queue.
#[derive(Clone, Copy)]
pub(super) enum QueueEvent {
    New,
    Ungated,
    AfterChange,
    AfterBackoff,
    Gated,
    Unschedulable,
    Backoff,
}

/// The queue and the event, in the order of [`QueueEvent`].
const QUEUE_EVENTS: [[&str; 2]; 7] = [
    ["active", "PodAdd"],
    ["active", "PodSchedulingGatesRemoved"],
    ["active", "ClusterChange"],
    ["active", "BackoffComplete"],
    ["gated", "PodAdd"],
    ["unschedulable", "ScheduleAttemptFailure"],
    ["backoff", "ScheduleAttemptFailure"],
];

pub(super) struct Series {
    entries: [IntCounter; QUEUE_EVENTS.len()],
    attempts: IntCounterVec,
    attempt_times: [HistogramVec; 2],
    attempts_per_pod: Histogram,
    time_to_bind: HistogramVec,
    evictions: IntCounterVec,
    waits: HistogramVec,
    waiting: GaugeVec,
    longest_wait: GaugeVec,
    pending: GaugeVec,
    tasks: [GaugeVec; 2],
    unschedulable_pods: GaugeVec,
    /// The plugins and profiles that `unschedulable_pods` has a series for.
    rejecting_plugins: BTreeSet<(&'static str, Name)>,
    pub gang_waits: HistogramVec,
    pub slow: IntCounterVec,
    pub volume_errors: IntCounterVec,
    pub before_bind: Stage,
    pub bind: Stage,
    pub failed_bind: Stage,
}

impl Series {
    pub fn new(registry: &MetricRegistry, stages: &Stages, profiles: &[Name]) -> Result<Self> {
        let entries = registry.counters(
            "scheduler_queue_incoming_pods_total",
            "Pods that entered a queue, by what put them there",
            &["queue", "event"],
        )?;
        let attempt_time = |name| {
            let help = "Time that an attempt took, to the end of its bind if it had one";
            registry.histograms(
                name,
                help,
                &["profile", "result"],
                fine_exponential_buckets(0.001, 2.0, 20),
            )
        };
        let tasks = |name, label| registry.gauges(name, "Tasks in flight", &[label]);
        let by_reason = |name, help| registry.gauges(name, help, &["reason"]);
        let usual = |profile: &Name| USUAL_PLUGINS.map(|plugin| (plugin, profile.clone()));
        let mut series = Self {
            entries: QUEUE_EVENTS.map(|labels| entries.with_label_values(&labels)),
            attempts: registry.counters(
                "scheduler_schedule_attempts_total",
                "Attempts to schedule a pod, by their result",
                &["profile", "result"],
            )?,
            attempt_times: [
                attempt_time("scheduler_scheduling_attempt_duration_seconds")?,
                attempt_time("scheduler_e2e_scheduling_duration_seconds")?,
            ],
            attempts_per_pod: registry.histogram(
                "scheduler_pod_scheduling_attempts",
                "Attempts that it took to bind a pod",
                exponential_buckets(1.0, 2.0, 5),
            )?,
            time_to_bind: registry.histograms(
                "scheduler_pod_scheduling_duration_seconds",
                "Time from first seeing a pod to seeing it bound",
                &["attempts"],
                [vec![0.001, 0.0025, 0.005], exponential_buckets(0.01, 2.0, 24)].concat(),
            )?,
            evictions: registry.counters(
                "stowage_evictions_total",
                "Pods evicted, by the right that was claimed and by who claimed it",
                &["cause", "beneficiary"],
            )?,
            waits: registry.histograms(
                "stowage_wait_duration_seconds",
                "Time that a pod waited for one reason, counted when that ends",
                &["reason"],
                WAITS.into(),
            )?,
            waiting: by_reason("stowage_waiting_pods", "Pods that wait, each under one reason")?,
            longest_wait: by_reason(
                "stowage_longest_wait_seconds",
                "The longest that a pod has now waited for this reason",
            )?,
            pending: registry.gauges(
                "scheduler_pending_pods",
                "Pods that have no place, by queue",
                &["queue"],
            )?,
            tasks: [
                tasks("scheduler_goroutines", "operation")?,
                tasks("scheduler_scheduler_goroutines", "work")?,
            ],
            unschedulable_pods: registry.gauges(
                "scheduler_unschedulable_pods",
                "Pods that wait, under each check that stands in their way",
                &["plugin", "profile"],
            )?,
            rejecting_plugins: profiles.iter().flat_map(usual).collect(),
            gang_waits: registry.histograms(
                "scheduler_permit_wait_duration_seconds",
                "Time that a pod waited for its gang, until it was placed or went away",
                &["result"],
                exponential_buckets(0.001, 2.0, 27),
            )?,
            slow: registry.counters(
                "scheduler_scheduling_timeout",
                "Pods that had a place for 30 seconds without being bound",
                &["profile"],
            )?,
            volume_errors: registry.counters(
                "scheduler_volume_scheduling_stage_error_total",
                "Claims that could not be used at all (predicate), or not be bound (bind)",
                &["operation"],
            )?,
            before_bind: stages.stage("PreBind", "VolumesAndLock", SUCCESS),
            bind: stages.stage("Bind", "DefaultBinder", SUCCESS),
            failed_bind: stages.stage("Bind", "DefaultBinder", "Error"),
        };
        series.start_at_zero(profiles);
        Ok(series)
    }

    fn start_at_zero(&mut self, profiles: &[Name]) {
        for profile in profiles {
            self.slow.with_label_values(&[profile.as_ref()]);
            for result in RESULTS {
                self.attempts.with_label_values(&[profile, result]);
                for times in &self.attempt_times {
                    times.with_label_values(&[profile, result]);
                }
            }
        }
        for attempts in 1..=MOST_ATTEMPTS {
            self.time_to_bind(attempts);
        }
        for cause in EvictionCause::ALL {
            self.evictions(cause, false);
            self.evictions(cause, true);
        }
        for reason_label in REASON_LABELS {
            self.waits.with_label_values(&[reason_label]);
            self.set_waiting(reason_label, 0, Duration::ZERO);
        }
        for (result, operation) in [(SUCCESS, "predicate"), (UNSCHEDULABLE, "bind")] {
            self.gang_waits.with_label_values(&[result]);
            self.volume_errors.with_label_values(&[operation]);
        }
        self.set_unschedulable_pods(&BTreeMap::new());
        self.set_pending_work(PendingWork::default());
    }

    pub fn entered(&self, entry: QueueEvent) {
        self.entries[entry as usize].inc();
    }

    pub fn attempted(&self, profile: &str, verdict: AttemptResult, took: Duration) {
        let labels = [profile, RESULTS[verdict as usize]];
        self.attempts.with_label_values(&labels).inc();
        for times in &self.attempt_times {
            times.with_label_values(&labels).observe(took.as_secs_f64());
        }
    }

    pub fn bound(&self, attempts: u32, took: Duration) {
        self.attempts_per_pod.observe(attempts.into());
        self.time_to_bind(attempts).observe(took.as_secs_f64());
    }

    pub fn waited(&self, reason_label: &str, time: Duration) {
        self.waits.with_label_values(&[reason_label]).observe(time.as_secs_f64());
    }

    pub fn evicted(&self, cause: EvictionCause, for_gang: bool) {
        self.evictions(cause, for_gang).inc();
    }

    pub fn set_waiting(&self, reason_label: &str, pods: u32, longest: Duration) {
        self.waiting.with_label_values(&[reason_label]).set(pods.into());
        self.longest_wait.with_label_values(&[reason_label]).set(longest.as_secs_f64());
    }

    /// Sets the number of unschedulable pods by plugin and profile. A series that is left out goes
    /// to zero.
    pub fn set_unschedulable_pods(&mut self, pods: &BTreeMap<(&'static str, &Name), u32>) {
        self.rejecting_plugins
            .extend(pods.keys().map(|&(plugin, profile)| (plugin, profile.clone())));
        for (plugin, profile) in &self.rejecting_plugins {
            let pods = pods.get(&(*plugin, profile)).copied().unwrap_or(0);
            self.unschedulable_pods.with_label_values(&[plugin, &**profile]).set(pods.into());
        }
    }

    pub fn set_pending_work(
        &self,
        PendingWork { backlog, binds, evictions, requests }: PendingWork,
    ) {
        let Backlog { active, backoff, unschedulable, gated } = backlog;
        for (queue, pods) in [
            ("active", active),
            ("backoff", backoff),
            ("unschedulable", unschedulable),
            ("gated", gated),
        ] {
            self.pending.with_label_values(&[queue]).set(pods as f64);
        }
        for (work, count) in [("binding", binds), ("evicting", evictions), ("request", requests)] {
            self.tasks.iter().for_each(|tasks| tasks.with_label_values(&[work]).set(count as f64));
        }
    }

    fn time_to_bind(&self, attempts: u32) -> Histogram {
        let attempts = match attempts {
            ..MOST_ATTEMPTS => attempts.to_string(),
            _ => format!("{MOST_ATTEMPTS}+"),
        };
        self.time_to_bind.with_label_values(&[attempts])
    }

    fn evictions(&self, cause: EvictionCause, for_gang: bool) -> IntCounter {
        self.evictions.with_label_values(&[cause.name(), if for_gang { "gang" } else { "pod" }])
    }
}
