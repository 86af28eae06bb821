//! Tells the pods that have waited a while where they stand in the queue, at a bounded rate.

use std::collections::HashMap;
use std::time::Duration;

use stowage_api::protocol::queue::CONDITION;
use stowage_api::wording;
use stowage_core::model::Moment;

use super::PodStatusWriter;
use crate::driver::handle::Handle;
use crate::driver::pods::PodCache;
use crate::driver::work_queue::Step;

const TIME_BETWEEN_ROUNDS: Duration = Duration::from_secs(10);
const MOST_WRITES_IN_A_ROUND: usize = 100;
/// How many pods' texts are compared in one round.
const MOST_PODS_IN_A_ROUND: usize = 2000;

#[derive(Default)]
pub(crate) struct QueuePlaceWriter {
    /// Set while a round is due.
    next_round: Option<Moment>,
    /// The place in the queue at which the last round stopped.
    resume_at: usize,
    /// The core's generation when a round last began at the head of the queue.
    generation: u64,
}

impl QueuePlaceWriter {
    pub fn advance(
        &mut self,
        status: &mut PodStatusWriter,
        pods: &PodCache,
        handle: &mut Handle,
    ) -> Option<Step> {
        let now = handle.now().moment;
        if !status.has_waiting_pods() {
            self.next_round = None;
            return None;
        } else if now < *self.next_round.get_or_insert(now + TIME_BETWEEN_ROUNDS) {
            return Some(Step::Sleep(self.next_round));
        }
        let (queue, quotas) = (handle.core_mut().queue(), handle.core_mut().quota_reports());
        let quotas = HashMap::<_, _>::from_iter(quotas.iter().map(|own| (&own.name, own)));
        let (mut writes, start) =
            (0, if self.resume_at < queue.len() { self.resume_at } else { 0 });
        self.resume_at = start;
        for own in queue[start..].iter().take(MOST_PODS_IN_A_ROUND) {
            if writes == MOST_WRITES_IN_A_ROUND {
                break;
            }
            self.resume_at += 1;
            let quota = own.pod.quota.as_ref().and_then(|name| quotas.get(name).copied());
            let text = wording::place_in_queue(
                handle.translator().profiles(),
                own.ahead.unwrap_or(0),
                quota,
            );
            let written =
                pods.pending(&own.pod.uid).and_then(|pod| pod.object().condition(CONDITION));
            if written.is_none_or(|written| *written.message != *text) {
                writes += usize::from(status.set_place(&own.pod.uid, text, handle));
            }
        }
        if start == 0 {
            self.generation = handle.core_generation();
        }
        // Once the whole queue has been gone through with no change meanwhile, the next round waits for one.
        let is_done = self.resume_at == queue.len() && self.generation == handle.core_generation();
        self.next_round = (!is_done).then_some(now + TIME_BETWEEN_ROUNDS);
        Some(Step::Sleep(self.next_round))
    }
}
