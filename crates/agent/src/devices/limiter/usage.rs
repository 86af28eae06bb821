//! Reads what each container uses, for the metrics and for the Lease.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use stowage_api::objects::Pod;
use stowage_api::protocol::usage::{self, Usage};
use stowage_limiter_files::limits::{Limits, Slice};
use stowage_limiter_files::{LIMITS, STATE};
use tokio::sync::watch;
use tracing::warn;

use super::metrics::ContainerMetrics;
use super::state::{self, CardState};
use crate::devices::folders;
use crate::{Context, Pods};

const READ_EVERY: Duration = Duration::from_secs(5);

/// One container's slice of one card.
pub struct SliceUsage {
    pub pod: Arc<Pod>,
    /// The container's position in its pod, counting init containers first.
    pub position: usize,
    pub container: String,
    /// The slice's position among the container's slices.
    pub index: usize,
    pub slice: Slice,
    /// Missing if the state file is corrupt.
    pub state: Option<CardState>,
    /// The percentage of the card's time since the last reading.
    pub percent: Option<f64>,
}

/// Gives the value for the Lease's annotation. Containers that an earlier agent has set up are read
/// too, whatever enforces slices now.
pub fn watch_usage(context: &Context) -> prometheus::Result<watch::Receiver<Option<String>>> {
    let (metrics, (report, reported)) =
        (ContainerMetrics::new(&context.registry)?, watch::channel(None));
    let (pods, state) = (context.pods.clone(), context.paths.state.clone());
    // A thread, because a read can hang with the host's disk.
    std::thread::spawn(move || {
        let mut reader = UsageReader { state, last: HashMap::new() };
        loop {
            let pods = pods.borrow().clone().unwrap_or_default();
            let readings = reader.read(&pods, Instant::now());
            metrics.update(&readings);
            let slices: Vec<Usage> = readings.iter().filter_map(SliceUsage::usage).collect();
            report.send_replace(usage::write(&slices));
            std::thread::sleep(READ_EVERY);
        }
    });
    Ok(reported)
}

impl SliceUsage {
    fn usage(&self) -> Option<Usage> {
        Some(Usage {
            pod: self.pod.metadata.uid.to_string(),
            container: self.position,
            card: self.slice.card.clone(),
            memory: u32::try_from(self.state?.used_bytes() >> 20).unwrap_or(u32::MAX),
            cores: self.percent.map(|percent| percent.round() as u32),
        })
    }
}

struct UsageReader {
    state: PathBuf,
    /// For each container's folder: when it was last read, and each card's state if that went well.
    last: HashMap<PathBuf, (Instant, Option<Vec<CardState>>)>,
}

impl UsageReader {
    fn read(&mut self, pods: &Pods, now: Instant) -> Vec<SliceUsage> {
        let (last, mut readings) = (std::mem::take(&mut self.last), Vec::new());
        for pod in pods.values().filter(|pod| !pod.is_terminal()) {
            for (position, container) in pod.all_containers().enumerate() {
                let folder = folders::path(&self.state, &pod.metadata.uid, &container.name);
                let limits = fs::read_to_string(folder.join(LIMITS)).map(|text| text.parse());
                let Ok(Ok(Limits { slices, .. })) = limits else { continue };
                let before = last.get(&folder);
                let cards = state::read(&folder.join(STATE)).inspect_err(|cause| {
                    if before.is_none_or(|(_, cards)| cards.is_some()) {
                        warn!(pod = %pod.metadata.key(), container = %container.name, "cannot read its use: {cause}");
                    }
                });
                let cards = cards.ok().map(Vec::from);
                for (index, slice) in slices.into_iter().enumerate() {
                    let state = cards.as_ref().map(|cards| cards[index]);
                    let percent = before.and_then(|(then, cards)| {
                        percent(cards.as_ref()?[index], state?, now - *then)
                    });

                    let (pod, container) = (pod.clone(), container.name.to_string());
                    readings.push(SliceUsage {
                        pod,
                        position,
                        container,
                        index,
                        slice,
                        state,
                        percent,
                    });
                }
                self.last.insert(folder, (now, cards));
            }
        }
        readings
    }
}

/// `None` for launches that were not timed, as under the policy `disable`.
fn percent(before: CardState, after: CardState, span: Duration) -> Option<f64> {
    let busy = after.busy_nanoseconds.saturating_sub(before.busy_nanoseconds);
    let is_timed = after.busy_nanoseconds > 0 || after.last_launch == 0;
    let untimed_launches = busy == 0 && after.last_launch != before.last_launch;
    // Time is billed at the launch, so a span can seem to hold more than it is long.
    let percent = (100.0 * Duration::from_nanos(busy).div_duration_f64(span)).min(100.0);
    (is_timed && !untimed_launches).then_some(percent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn use_is_a_percentage_of_the_span_unless_launches_went_untimed() {
        let state = |seconds: u64, last_launch| CardState {
            busy_nanoseconds: seconds * 1_000_000_000,
            last_launch,
            ..CardState::default()
        };
        let between = |before, after| percent(before, after, Duration::from_secs(8));
        assert_eq!(between(state(1, 1), state(3, 2)), Some(25.0));
        assert_eq!(between(state(1, 1), state(99, 2)), Some(100.0));
        assert_eq!(between(state(0, 0), state(0, 0)), Some(0.0));
        assert_eq!(between(state(3, 2), state(3, 2)), Some(0.0));
        assert_eq!(between(state(3, 2), state(3, 4)), None);
        assert_eq!(between(state(0, 2), state(0, 2)), None);
    }
}
