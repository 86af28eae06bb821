//! Creates and registers metrics, and computes the buckets of histograms.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry,
    Result,
};

/// Buckets below kube-scheduler's smallest, which would otherwise hold nearly all of our decisions.
const FINE: [f64; 9] = [1e-6, 2.5e-6, 5e-6, 1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4];

/// `count` bounds, each `factor` times the one before.
pub(super) fn exponential_buckets(first: f64, factor: f64, count: usize) -> Vec<f64> {
    std::iter::successors(Some(first), |bound| Some(bound * factor)).take(count).collect()
}

/// Like [`exponential_buckets`], with extra buckets at the start that go down to a microsecond.
pub(super) fn fine_exponential_buckets(first: f64, factor: f64, count: usize) -> Vec<f64> {
    let finer = FINE.into_iter().take_while(|bound| *bound < first);
    finer.chain(exponential_buckets(first, factor, count)).collect()
}

/// A registry whose methods create a metric, register it and return it.
#[derive(Default)]
pub(super) struct MetricRegistry(pub Registry);

impl MetricRegistry {
    pub fn add<C: Collector + Clone + 'static>(&self, collector: C) -> Result<C> {
        self.0.register(Box::new(collector.clone()))?;
        Ok(collector)
    }

    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.add(IntCounter::new(name, help)?)
    }

    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauges(&self, name: &str, help: &str, labels: &[&str]) -> Result<GaugeVec> {
        self.add(GaugeVec::new(Opts::new(name, help), labels)?)
    }

    pub fn histogram(&self, name: &str, help: &str, bounds: Vec<f64>) -> Result<Histogram> {
        self.add(Histogram::with_opts(HistogramOpts::new(name, help).buckets(bounds))?)
    }

    pub fn histograms(
        &self,
        name: &str,
        help: &str,
        labels: &[&str],
        bounds: Vec<f64>,
    ) -> Result<HistogramVec> {
        self.add(HistogramVec::new(HistogramOpts::new(name, help).buckets(bounds), labels)?)
    }
}
