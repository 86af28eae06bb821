//! The metrics of containers, under the names of HAMi's monitor.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Registry};
use stowage_limiter_files::state::Purpose;

use super::usage::SliceUsage;

const LABELS: [&str; 5] = ["namespace", "pod", "container", "vdevice_index", "device_uuid"];

/// A slice's value. Where it has none, it has no series.
type GaugeValue = fn(&SliceUsage) -> Option<f64>;

const GAUGES: [(&str, &str, GaugeValue); 8] = [
    ("hami_vgpu_memory_limit_bytes", "The container's slice of the card's memory", |it| {
        Some(it.slice.mib as f64 * f64::from(1 << 20))
    }),
    ("hami_vgpu_memory_used_bytes", "Memory that the container holds on the card", used),
    ("hami_container_device_memory_bytes", "Memory that the container holds on the card", used),
    ("hami_vgpu_memory_context_bytes", "Memory of its contexts", |it| held(it, Purpose::Context)),
    ("hami_vgpu_memory_module_bytes", "Memory of its code, and the driver's overhead", |it| {
        held(it, Purpose::Module)
    }),
    ("hami_vgpu_memory_buffer_bytes", "Memory that it has allocated", |it| {
        held(it, Purpose::Buffer)
    }),
    (
        "hami_container_device_utilization_ratio",
        "Its part of the card's time, from 0 to 100",
        |it| it.percent,
    ),
    ("hami_container_last_kernel_elapsed_seconds", "Time since its last launch", |it| {
        let launched = Duration::from_nanos(it.state?.last_launch);
        let up = Duration::from_secs(rustix::system::sysinfo().uptime.try_into().ok()?);
        (!launched.is_zero()).then(|| up.saturating_sub(launched).as_secs() as f64)
    }),
];

fn used(reading: &SliceUsage) -> Option<f64> {
    reading.used_bytes.map(|bytes| bytes as f64)
}

fn held(reading: &SliceUsage, purpose: Purpose) -> Option<f64> {
    reading.state.map(|state| state.bytes[purpose as usize] as f64)
}

/// A scrape sees all of one reading, and never gauges that are half filled in.
#[derive(Clone)]
pub struct ContainerMetrics {
    gauges: Vec<(GaugeVec, GaugeValue)>,
    published: Arc<Mutex<Vec<MetricFamily>>>,
}

impl ContainerMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let gauge = |(name, help, value): (&str, &str, GaugeValue)| {
            let options = Opts::new(name, help).const_label("zone", "vGPU");
            GaugeVec::new(options, &LABELS).map(|gauge| (gauge, value))
        };
        let gauges = GAUGES.into_iter().map(gauge).collect::<Result<_, _>>()?;
        let own = Self { gauges, published: Arc::default() };
        registry.register(Box::new(own.clone())).map(|()| own)
    }

    pub fn update(&self, readings: &[SliceUsage]) {
        for (gauge, value) in &self.gauges {
            gauge.reset();
            for it in readings {
                let (pod, index) = (&it.pod.metadata, it.index.to_string());
                let labels = [&*pod.namespace, &*pod.name, &it.container, &index, &it.slice.card];
                value(it).inspect(|value| gauge.with_label_values(&labels).set(*value));
            }
        }
        let families = self.gauges.iter().flat_map(|(gauge, _)| gauge.collect()).collect();
        *self.published.lock().unwrap_or_else(PoisonError::into_inner) = families;
    }
}

impl Collector for ContainerMetrics {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(|(gauge, _)| gauge.desc()).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        self.published.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}
