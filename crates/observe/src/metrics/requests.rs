//! Requests to the API server, under client-go's names.

use std::time::Duration;

use prometheus::{Histogram, HistogramVec, IntCounterVec, Result};

use super::registry::{MetricRegistry, fine_exponential_buckets};

const BOUNDS: [f64; 15] =
    [0.0001, 0.001, 0.0025, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];
const NO_RESPONSE: &str = "<error>";
/// Each method that we use, with the status of its success.
const METHODS: [(&str, &str); 5] =
    [("GET", "200"), ("POST", "201"), ("PUT", "200"), ("PATCH", "200"), ("DELETE", "200")];

/// Counts and times the requests to one API server.
#[derive(Clone)]
pub struct Requests {
    host: String,
    responses: IntCounterVec,
    latency: HistogramVec,
    queueing: HistogramVec,
    quota_status: Histogram,
}

impl Requests {
    pub(super) fn new(registry: &MetricRegistry, host: &str) -> Result<Self> {
        let timing = |name, help| registry.histograms(name, help, &["verb", "host"], BOUNDS.into());
        let requests = Self {
            host: host.to_owned(),
            responses: registry.counters(
                "rest_client_requests_total",
                "Requests to the API server, by the status of the response",
                &["code", "method", "host"],
            )?,
            latency: timing(
                "rest_client_request_duration_seconds",
                "Time until the API server began to answer",
            )?,
            queueing: timing(
                "rest_client_rate_limiter_duration_seconds",
                "Time that a request waited because too many others were in flight",
            )?,
            quota_status: registry.histogram(
                "scheduler_update_elastic_quota_status_duration_seconds",
                "Time that one write to an elastic quota took",
                fine_exponential_buckets(0.001, 2.0, 15),
            )?,
        };
        for (method, success) in METHODS {
            requests.responses.with_label_values(&[success, method, host]);
            requests.responses.with_label_values(&[NO_RESPONSE, method, host]);
            requests.latency.with_label_values(&[method, host]);
            requests.queueing.with_label_values(&[method, host]);
        }
        Ok(requests)
    }

    /// Records a request that has ended, with no status if no response came.
    pub fn ended(&self, method: &str, status: Option<&str>, took: Duration) {
        let host = self.host.as_str();
        self.responses.with_label_values(&[status.unwrap_or(NO_RESPONSE), method, host]).inc();
        self.latency.with_label_values(&[method, host]).observe(took.as_secs_f64());
    }

    /// Records how long a request waited for the client's own limit on concurrency.
    pub fn queued(&self, method: &str, waited: Duration) {
        self.queueing.with_label_values(&[method, &self.host]).observe(waited.as_secs_f64());
    }

    /// Records how long it took to write a quota's status.
    pub fn wrote_quota(&self, took: Duration) {
        self.quota_status.observe(took.as_secs_f64());
    }
}
