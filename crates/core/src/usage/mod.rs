//! Counts the GPU time that each team holds and really uses.
//!
//! The meter keeps what is held on each node, and looks again only at nodes that have changed. As time
//! passes it adds what is held to each team's days, to its recent usage, and to its counters.

mod activity;
mod record;
mod run_times;

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use self::activity::Activity;
pub use self::activity::CardActivity;
pub use self::record::{
    DAY, GpuTime, IdlePod, RunTimeEstimate, TeamUsage, UsageCounter, UsageRecord,
};
pub(crate) use self::run_times::{RunTimes, cards_asked};
use crate::holder::{EquivalenceClass, Holder, HolderId, HolderState, NodeId, PodId};
use crate::ledger::{Ledger, Revision};
use crate::model::{Amount, Name, WallTime};
use crate::primitives::between;
use crate::quota_resource::fraction_of_device;

/// For how many days the GPU time of each day is kept.
pub const DAYS_KEPT: i64 = 92;
/// The meter counts at most this often, in milliseconds, so a start or an end is off by about as much.
const RESOLUTION: WallTime = 1000;
/// Looking at so many full nodes takes about 2 ms.
const NODES_AT_ONCE: usize = 512;
const MOST_IDLE_PODS: usize = 100;

/// A team, and a model of card.
type Key = (Name, Name);

/// A pod's quota, or its namespace if it has none.
pub(crate) fn team_of<'a>(ledger: &'a Ledger, class: &'a EquivalenceClass) -> &'a Name {
    ledger.accounts.quota_of(class).unwrap_or(&class.inter_pod.namespace)
}

/// Thousandths of cards at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Cards {
    held: Amount,
    /// The part of that whose activity an agent reports.
    measured: Amount,
    busy: Amount,
}

impl Cards {
    fn add(&mut self, other: Self, times: Amount) {
        self.held += other.held * times;
        self.measured += other.measured * times;
        self.busy += other.busy * times;
    }

    fn over(self, time: Duration) -> GpuTime {
        let seconds = |thousandths: Amount| thousandths as f64 / 1000.0 * time.as_secs_f64();
        GpuTime {
            held: seconds(self.held),
            measured: seconds(self.measured),
            busy: seconds(self.busy),
        }
    }
}

#[derive(Default)]
struct Row {
    now: Cards,
    recent: f64,
    days: BTreeMap<i64, GpuTime>,
    /// Since this scheduler started.
    total: GpuTime,
}

impl Row {
    /// Adds `cards` for the time between the two to the days, and to the recent usage as of `to`.
    fn add(&mut self, cards: Cards, [from, to]: [WallTime; 2], half_life: Duration) {
        self.recent +=
            cards.held as f64 / 1000.0 * (1.0 - remaining_after(between(from, to), half_life));
        let from = from.max(to.saturating_sub(DAYS_KEPT * DAY));
        for day in (from.div_euclid(DAY)..=to.div_euclid(DAY)).filter(|_| cards.held > 0) {
            let time =
                between(from.max(day.saturating_mul(DAY)), to.min((day + 1).saturating_mul(DAY)));
            if !time.is_zero() {
                *self.days.entry(day).or_default() += cards.over(time);
            }
        }
    }
}

/// The part of a recent usage that is left after `time`.
pub(crate) fn remaining_after(time: Duration, half_life: Duration) -> f64 {
    0.5_f64.powf(time.as_secs_f64() / half_life.as_secs_f64().max(1.0))
}

#[derive(Default)]
pub(crate) struct Meter {
    pub run_times: RunTimes,
    activity: Activity,
    rows: BTreeMap<Key, Row>,
    /// By node id.
    by_node: Vec<SmallVec<[(Key, Cards); 1]>>,
    as_of: Revision,
    /// Nodes that changed before `as_of`, and have yet to be looked at.
    stale: Vec<NodeId>,
    quota_generation: u64,
    counted_until: Option<WallTime>,
    /// A stored record ends at `counted_until`, and it is not known since when the pods have run.
    has_gap: bool,
    /// Rises whenever what a team holds or has used changes.
    pub generation: u64,
}

impl Meter {
    /// Counts the time up to `now`, during which the ledger was as it is.
    pub fn advance(&mut self, ledger: &Ledger, now: WallTime, half_life: Duration) {
        let from = *self.counted_until.get_or_insert(now);
        let elapsed = now.saturating_sub(from);
        if elapsed < RESOLUTION {
            return;
        }
        // After many changes, the count may be one period late so that no step is long.
        self.refresh_up_to(
            ledger,
            if elapsed < 2 * RESOLUTION { NODES_AT_ONCE } else { usize::MAX },
        );
        if !self.stale.is_empty() {
            return;
        }
        let remaining = remaining_after(between(from, now), half_life);
        self.rows.values_mut().for_each(|row| row.recent *= remaining);
        if std::mem::take(&mut self.has_gap) {
            self.count_running_pods(ledger, [from, now], half_life);
        } else {
            for row in self.rows.values_mut() {
                row.add(row.now, [from, now], half_life);
                row.total += row.now.over(between(from, now));
            }
        }
        if now.div_euclid(DAY) != from.div_euclid(DAY) {
            self.forget_days_before(now.div_euclid(DAY) + 1 - DAYS_KEPT);
        }
        self.activity.expire(now);
        self.counted_until = Some(now);
        self.generation += 1;
    }

    /// Brings what is held up to date with the ledger.
    pub fn refresh(&mut self, ledger: &Ledger) {
        self.refresh_up_to(ledger, usize::MAX);
    }

    fn refresh_up_to(&mut self, ledger: &Ledger, most_nodes: usize) {
        // A changed quota can change which team any pod belongs to.
        let generation = std::mem::replace(&mut self.quota_generation, ledger.accounts.generation);
        if generation != self.quota_generation {
            (self.as_of, self.stale) = Default::default();
        }
        let reported = self.activity.take_changed_nodes();
        let since = std::mem::replace(&mut self.as_of, ledger.journal.now());
        self.by_node.resize_with(ledger.node_id_limit(), SmallVec::new);
        self.stale.extend(ledger.journal.since(since));
        self.stale.extend(reported.iter().filter_map(|own| ledger.find_node(own)));
        for node in self.stale.split_off(self.stale.len().saturating_sub(most_nodes)) {
            let after = self.held_on(ledger, node);
            if after != self.by_node[node.index()] {
                let before = std::mem::replace(&mut self.by_node[node.index()], after.clone());
                let changes = before
                    .into_iter()
                    .map(|own| (own, -1))
                    .chain(after.into_iter().map(|own| (own, 1)));
                changes.for_each(|((key, cards), times)| {
                    self.rows.entry(key).or_default().now.add(cards, times)
                });
                self.generation += 1;
            }
        }
    }

    /// Each team's recent usage, as it will be if the team keeps what it holds until only `remaining` of
    /// today's is left.
    pub fn recent_by_team(&self, remaining: f64) -> HashMap<Name, f64> {
        let mut teams = HashMap::default();
        for ((team, _), row) in &self.rows {
            let held = row.now.held as f64 / 1000.0;
            *teams.entry(team.clone()).or_default() +=
                row.recent * remaining + held * (1.0 - remaining);
        }
        teams
    }

    /// Takes in an agent's report on its node.
    pub fn note_activity(&mut self, node: Name, cards: Vec<(PodId, CardActivity)>, now: WallTime) {
        self.activity.set(node, cards, now);
    }

    /// What has been counted since this scheduler started.
    pub fn counters(&self) -> Vec<UsageCounter> {
        let counter = |((team, model), row): (&Key, &Row)| UsageCounter {
            team: team.clone(),
            model: model.clone(),
            total: row.total,
        };
        self.rows.iter().map(counter).collect()
    }

    pub fn record(&mut self, ledger: &Ledger, now: WallTime) -> UsageRecord {
        self.refresh(ledger);
        let team = |((team, model), row): (&Key, &Row)| TeamUsage {
            team: team.clone(),
            model: model.clone(),
            cards: row.now.held as f64 / 1000.0,
            recent: row.recent,
            days: row.days.clone(),
        };
        UsageRecord {
            until: self.counted_until.unwrap_or(now),
            teams: self.rows.iter().map(team).collect(),
            run_times: self.run_times.estimates(),
            idle: self.idle_pods(ledger, now),
        }
    }

    /// Goes on from what an earlier scheduler has stored. Of the time since, only the pods that still
    /// run can be counted.
    pub fn restore(&mut self, record: UsageRecord, now: WallTime) {
        self.rows.values_mut().for_each(|row| (row.recent, row.days) = Default::default());
        for TeamUsage { team, model, recent, days, .. } in record.teams {
            let row = self.rows.entry((team, model)).or_default();
            (row.recent, row.days) =
                (if recent.is_finite() && recent > 0.0 { recent } else { 0.0 }, days);
        }
        self.run_times.restore(record.run_times);
        (self.counted_until, self.has_gap) = (Some(record.until.min(now)), true);
        self.generation += 1;
    }

    fn count_running_pods(
        &mut self,
        ledger: &Ledger,
        [from, to]: [WallTime; 2],
        half_life: Duration,
    ) {
        for (id, holder) in ledger.holders() {
            let Some(started_at) = holder.started_at.filter(|at| *at < to) else { continue };
            for (key, Cards { held, .. }) in self.held_by(ledger, id, holder) {
                let cards = Cards { held, ..Cards::default() };
                self.rows.entry(key).or_default().add(cards, [from.max(started_at), to], half_life);
            }
        }
    }

    fn forget_days_before(&mut self, first: i64) {
        self.rows.retain(|_, row| {
            row.days = row.days.split_off(&first);
            !row.days.is_empty() || row.now.held > 0
        });
    }

    fn held_on(&self, ledger: &Ledger, node: NodeId) -> SmallVec<[(Key, Cards); 1]> {
        let mut sums = SmallVec::<[(Key, Cards); 1]>::new();
        for (key, cards) in
            ledger.holders_on(node).flat_map(|(id, own)| self.held_by(ledger, id, own))
        {
            match sums.iter_mut().find(|(known, _)| *known == key) {
                Some((_, sum)) => sum.add(cards, 1),
                None => sums.push((key, cards)),
            }
        }
        sums
    }

    /// Nothing if its node is gone, or if the capacity is only reserved.
    fn held_by(
        &self,
        ledger: &Ledger,
        id: HolderId,
        holder: &Holder,
    ) -> SmallVec<[(Key, Cards); 1]> {
        let node = ledger.node(holder.node);
        if !node.exists
            || holder.state() == HolderState::Reserved
            || !holder.class.shape.has_devices()
        {
            return SmallVec::new();
        }
        let claimed = ledger.devices_paid_by(id, holder, true);
        let claimed = claimed.iter().filter_map(|used| {
            let kind = used
                .device
                .and_then(|own| own.kind)
                .or(used.class.kind)
                .or(used.class.stands_in_for)?;
            Some((kind, used.device.and_then(|own| own.model()), fraction_of_device(used)))
        });
        let mut sums = SmallVec::<[(Key, Cards); 1]>::new();
        for (kind, model, held) in holder.cards_on(&node.object).chain(claimed) {
            let model =
                model.filter(|own| !own.is_empty()).unwrap_or(&ledger.catalog[kind].count_resource);
            match sums.last_mut().filter(|((_, last), _)| last == model) {
                Some((_, sum)) => sum.held += held,
                None => {
                    let key = (team_of(ledger, &holder.class).clone(), model.clone());
                    sums.push((key, Cards { held, ..Cards::default() }));
                }
            }
        }
        if let Some(busy) = self.activity.busy(&node.object.name, holder) {
            let all: Amount = sums.iter().map(|(_, cards)| cards.held).sum();
            for (_, cards) in &mut sums {
                // A slice without a limit on its cores can be busier than the part that it is charged for.
                (cards.measured, cards.busy) = (cards.held, busy * cards.held / all.max(1));
            }
        }
        sums
    }

    /// Those that have left the most GPU time unused come first.
    fn idle_pods(&self, ledger: &Ledger, now: WallTime) -> Vec<IdlePod> {
        let mut pods = Vec::new();
        for (name, pod, since) in self.activity.idle(now) {
            let holders =
                ledger.find_node(name).into_iter().flat_map(|node| ledger.holders_on(node));
            for (id, holder) in holders.filter(|(_, own)| own.owner.pod() == pod) {
                let held: Amount =
                    self.held_by(ledger, id, holder).iter().map(|(_, own)| own.held).sum();
                let (key, team) = (holder.key.clone(), team_of(ledger, &holder.class).clone());
                pods.extend((held > 0).then_some(IdlePod {
                    key,
                    team,
                    cards: held as f64 / 1000.0,
                    since,
                }));
            }
        }
        let unused = |pod: &IdlePod| pod.cards * between(pod.since, now).as_secs_f64();
        pods.sort_by(|a, b| unused(b).total_cmp(&unused(a)).then_with(|| a.key.cmp(&b.key)));
        pods.truncate(MOST_IDLE_PODS);
        pods
    }
}
