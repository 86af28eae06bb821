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

use super::install::WHOLE_CARDS;
use super::metrics::ContainerMetrics;
use super::state::{self, CardState};
use crate::devices::{OfferedCards, folders};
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
    /// Missing for a whole card, and if the state file is corrupt.
    pub state: Option<CardState>,
    pub used_bytes: Option<u64>,
    /// The percentage of the card's time since the last reading.
    pub percent: Option<f64>,
}

/// Gives the value for the Lease's annotation. Containers that an earlier agent has set up are read
/// too, whatever enforces slices now.
pub(in crate::devices) fn watch_usage(
    context: &Context,
    offered: watch::Receiver<OfferedCards>,
) -> prometheus::Result<watch::Receiver<Option<String>>> {
    let (metrics, (report, reported)) =
        (ContainerMetrics::new(&context.registry)?, watch::channel(None));
    let (pods, state) = (context.pods.clone(), context.paths.state.clone());
    // A thread, because a read can hang with the host's disk.
    std::thread::spawn(move || {
        let mut reader = UsageReader { state, last: HashMap::new() };
        loop {
            let pods = pods.borrow().clone().unwrap_or_default();
            let cards = offered.borrow().clone();
            let readings = reader.read(&pods, &cards, Instant::now());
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
            memory: u32::try_from(self.used_bytes? >> 20).unwrap_or(u32::MAX),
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
    fn read(&mut self, pods: &Pods, cards: &OfferedCards, now: Instant) -> Vec<SliceUsage> {
        let (last, mut readings) = (std::mem::take(&mut self.last), Vec::new());
        for pod in pods.values().filter(|pod| !pod.is_terminal()) {
            for (position, container) in pod.all_containers().enumerate() {
                let folder = folders::path(&self.state, &pod.metadata.uid, &container.name);
                let unmeasured = |(index, slice)| SliceUsage {
                    pod: pod.clone(),
                    position,
                    container: container.name.to_string(),
                    index,
                    slice,
                    state: None,
                    used_bytes: None,
                    percent: None,
                };
                let slices_in = |file: &str| {
                    let limits =
                        fs::read_to_string(folder.join(file)).ok()?.parse::<Limits>().ok()?;
                    Some(limits.slices.into_iter().enumerate().map(unmeasured))
                };
                let Some(slices) = slices_in(LIMITS) else {
                    // An init container's card goes on to the pod's other containers.
                    let whole = slices_in(WHOLE_CARDS).filter(|_| !has_ended(pod, position));
                    readings.extend(whole.into_iter().flatten().map(|it| from_card(it, cards)));
                    continue;
                };
                let before = last.get(&folder);
                let states = state::read(&folder.join(STATE)).inspect_err(|cause| {
                    if before.is_none_or(|(_, states)| states.is_some()) {
                        warn!(pod = %pod.metadata.key(), container = %container.name, "cannot read its use: {cause}");
                    }
                });
                let states = states.ok().map(Vec::from);
                readings.extend(slices.map(|slice| {
                    let state = states.as_ref().map(|states| states[slice.index]);
                    let percent = before.and_then(|(then, earlier)| {
                        percent(earlier.as_ref()?[slice.index], state?, now - *then)
                    });
                    SliceUsage {
                        state,
                        used_bytes: state.map(|it| it.used_bytes()),
                        percent,
                        ..slice
                    }
                }));
                self.last.insert(folder, (now, states));
            }
        }
        readings
    }
}

fn has_ended(pod: &Pod, position: usize) -> bool {
    let init = pod.spec.init_containers.get(position);
    init.is_some_and(|own| !own.is_sidecar()) && &*pod.status.phase != "Pending"
}

/// All that happens on a whole card is its container's doing.
fn from_card(slice: SliceUsage, cards: &OfferedCards) -> SliceUsage {
    let mut detected = cards.values().flatten().map(|card| &card.detected);
    let Some(card) = detected.find(|card| card.id == slice.slice.card) else { return slice };
    let percent = card.utilization.compute_percent.map(f64::from);
    SliceUsage { used_bytes: card.utilization.memory_bytes, percent, ..slice }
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
    use stowage_core::device::KindId;

    use super::*;
    use crate::devices::card::{Card, DetectedCard, Utilization};

    #[test]
    fn a_whole_card_s_use_is_read_from_the_card() {
        let (state, id) =
            (tempfile::tempdir().unwrap(), "GPU-3f1c7a20-9b5e-41d7-a6c2-70e4d1b89f00");
        let pod = serde_json::json!({"metadata": {"uid": "u"}, "spec": {"containers": [{"name": "main"}]}});
        let pods = Pods::from_iter([("u".into(), Arc::new(serde_json::from_value(pod).unwrap()))]);
        let folder = folders::create(state.path(), "u", "main").unwrap();
        fs::write(
            folder.join(WHOLE_CARDS),
            format!("stowage-limits 1\npolicy default\ncard {id} 16000 100\n"),
        )
        .unwrap();
        let utilization = Utilization {
            memory_bytes: Some(5 << 20),
            compute_percent: Some(70),
            ..Utilization::default()
        };
        let card = Card {
            detected: DetectedCard { id: id.into(), utilization, ..DetectedCard::default() },
            ..Card::default()
        };

        let mut reader = UsageReader { state: state.path().into(), last: HashMap::new() };
        let readings = reader.read(&pods, &[(KindId(0), vec![card])].into(), Instant::now());
        let reported =
            readings.iter().filter_map(SliceUsage::usage).map(|own| (own.memory, own.cores));
        assert_eq!(Vec::from_iter(reported), [(5, Some(70))]);
    }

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
