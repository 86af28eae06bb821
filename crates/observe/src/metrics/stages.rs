//! The timings of our stages, filed under kube-scheduler's extension points and plugins.

use std::time::Duration;

use prometheus::{Histogram, HistogramVec, Result};
use stowage_api::objects::ObjectKind;
use stowage_core::model::Name;

use super::registry::{MetricRegistry, fine_exponential_buckets};

pub(super) const SUCCESS: &str = "Success";
pub(super) const UNSCHEDULABLE: &str = "Unschedulable";

/// The histograms that stages are timed in.
#[derive(Clone)]
pub struct Stages {
    profile: Name,
    points: HistogramVec,
    plugins: HistogramVec,
    quota: HistogramVec,
    read_pod: Histogram,
    read_node: Histogram,
    update_quota: Histogram,
}

/// A stage that is the only plugin at its extension point, so one timing goes into both histograms.
pub(super) struct Stage([Histogram; 2]);

impl Stages {
    pub(super) fn new(registry: &MetricRegistry, profile: Name) -> Result<Self> {
        let points = registry.histograms(
            "scheduler_framework_extension_point_duration_seconds",
            "Time that one attempt spent at an extension point",
            &["extension_point", "status", "profile"],
            fine_exponential_buckets(0.0001, 2.0, 20),
        )?;
        let plugins = registry.histograms(
            "scheduler_plugin_execution_duration_seconds",
            "Time that one attempt spent in a stage, or that one object took to translate",
            &["extension_point", "plugin", "status"],
            fine_exponential_buckets(0.00001, 1.5, 20)
                .into_iter()
                .chain([0.1, 0.5, 2.5, 10.0, 60.0])
                .collect(),
        )?;
        let quota = registry.histograms(
            "scheduler_elastic_quota_process_latency",
            "Seconds that one step of quota bookkeeping took",
            &["operation"],
            fine_exponential_buckets(0.00001, 2.0, 24),
        )?;
        let translation = |point, plugin| plugins.with_label_values(&[point, plugin, SUCCESS]);
        Ok(Self {
            read_pod: translation("BeforePreFilter", "PodTranslation"),
            read_node: translation("BeforeFilter", "NodeTranslation"),
            update_quota: quota.with_label_values(&["UpdateQuota"]),
            profile,
            points,
            plugins,
            quota,
        })
    }

    /// Records how long it took to turn an object into the core's view of it.
    pub fn translated(&self, kind: ObjectKind, took: Duration) {
        let histogram = match kind {
            ObjectKind::Pod => &self.read_pod,
            ObjectKind::Node => &self.read_node,
            ObjectKind::ElasticQuota(_) => &self.update_quota,
            _ => return,
        };
        histogram.observe(took.as_secs_f64());
    }

    pub(super) fn point(&self, point: &str, status: &str) -> Histogram {
        self.points.with_label_values(&[point, status, &self.profile])
    }

    pub(super) fn plugin(&self, point: &str, plugin: &str, status: &str) -> Histogram {
        self.plugins.with_label_values(&[point, plugin, status])
    }

    pub(super) fn stage(&self, point: &str, plugin: &str, status: &str) -> Stage {
        Stage([self.point(point, status), self.plugin(point, plugin, status)])
    }

    pub(super) fn quota(&self, operation: &str) -> Histogram {
        self.quota.with_label_values(&[operation])
    }
}

impl Stage {
    pub fn observe(&self, took: Duration) {
        self.0.iter().for_each(|histogram| histogram.observe(took.as_secs_f64()));
    }
}
