//! Places the members one after another, each on its best node, and never goes back on a choice.

use super::domains::Scope;
use super::draft::Draft;
use crate::holder::NodeId;
use crate::preemption::{DryRun, Policy, VictimSearch};
use crate::reason::Cause;
use crate::search::NoFit;

/// How many orders of unlike members are tried.
const ORDERS: usize = 4;

/// One way of going through the members.
#[derive(Clone, Copy)]
pub(super) struct Greedy<'a> {
    /// The nodes that each member may use. Members of one kind have equal or disjoint scopes.
    pub scopes: &'a [Scope],
    /// Displace other pods where a member does not fit.
    pub preemption: Option<(&'a Policy<'a>, &'a DryRun)>,
    /// Use the nodes that earlier members took before any others, whatever the packing policy says.
    pub fill_nodes: bool,
    /// Work out why the member that fails does so.
    pub diagnose: bool,
}

/// How far a failed pass got.
pub(super) struct Failure {
    /// How many of the needed members found a place.
    pub placed: usize,
    /// The first member that was needed and found none.
    pub member: usize,
    pub no_fit: NoFit,
    pub cause: Option<Box<Cause>>,
}

impl<'a> Greedy<'a> {
    pub fn within(scopes: &'a [Scope]) -> Self {
        Self { scopes, preemption: None, fill_nodes: false, diagnose: false }
    }

    /// Places every group's minimum, or nobody. After a failure it tries again with the members
    /// like the one that failed first.
    pub fn place_minimum(self, draft: &mut Draft<'_>) -> Result<(), Failure> {
        let members = &draft.request.members;
        let mut order: Vec<usize> = (0..members.len()).collect();
        let mut outcome = self.place_in_order(draft, &order);
        for _ in 1..ORDERS {
            let Err(Failure { member, .. }) = outcome else { break };
            let failed = members[member].class();
            let differs = |other: &usize| {
                let other = members[*other].class();
                other.shape != failed.shape || other.inter_pod.affinity != failed.inter_pod.affinity
            };
            // A member with a pod affinity needs the others to go before it instead.
            let goes_last = |other: &usize| differs(other) == failed.inter_pod.affinity.is_empty();
            if order.is_sorted_by_key(goes_last) {
                break;
            }
            order.sort_by_key(goes_last);
            outcome = self.place_in_order(draft, &order);
        }
        outcome
    }

    /// Adds every other member that fits.
    pub fn place_surplus(self, draft: &mut Draft<'_>) {
        let mut is_placed = vec![false; draft.request.members.len()];
        draft.placed.iter().for_each(|member| is_placed[*member] = true);
        let mut failed = Vec::new();
        for member in (0..is_placed.len()).filter(|member| !is_placed[*member]) {
            self.place_one(draft, member, &mut None, &mut failed);
        }
    }

    fn place_in_order(self, draft: &mut Draft<'_>, order: &[usize]) -> Result<(), Failure> {
        let (start, request) = (draft.checkpoint(), draft.request);
        let mut victims =
            self.preemption.map(|(policy, dry_run)| VictimSearch::new(policy, dry_run));
        let mut missing: Vec<usize> = request.groups.iter().map(|group| group.minimum).collect();
        let wants_any = request.minimum() == 0;
        let (mut left, mut failed) = (order.to_vec(), Vec::new());
        // Through affinity or spread, one member's place can open one for a member that had none.
        loop {
            let before = left.len();
            failed.clear();
            left.retain(|&member| {
                let missing = &mut missing[request.members[member].group];
                let is_wanted = *missing > 0 || (wants_any && draft.placed.is_empty());
                let is_placed =
                    is_wanted && self.place_one(draft, member, &mut victims, &mut failed);
                *missing -= usize::from(is_placed && *missing > 0);
                !is_placed
            });
            if draft.is_complete() {
                return Ok(());
            }
            if left.len() == before
                || !failed.iter().any(|(member, _)| request.members[*member].depends_on_order())
            {
                break;
            }
        }
        let is_decisive =
            |(member, _): &&(usize, NoFit)| missing[request.members[*member].group] > 0;
        let (member, no_fit) =
            failed.iter().find(is_decisive).or(failed.first()).copied().unwrap_or((0, NoFit::Full));
        let over_share = failed.iter().any(|(_, no_fit)| *no_fit == NoFit::OverShare);
        let query = draft.query(member, self.scopes[member].as_deref());
        let failure = Failure {
            placed: draft.placed.len(),
            member,
            no_fit: if over_share { NoFit::OverShare } else { no_fit },
            cause: self
                .diagnose
                .then(|| draft.search.diagnose(&draft.trial, query))
                .flatten()
                .map(Box::new),
        };
        draft.roll_back(start);
        Err(failure)
    }

    /// A member is not tried if an interchangeable one is in `failed`, and joins that list if it fails.
    fn place_one(
        self,
        draft: &mut Draft<'_>,
        index: usize,
        victims: &mut Option<VictimSearch<'_>>,
        failed: &mut Vec<(usize, NoFit)>,
    ) -> bool {
        let members = &draft.request.members;
        let member = &members[index];
        let sort_of = |member: usize| {
            (
                members[member].kind,
                self.scopes[member].as_ref().and_then(|own| own.first().copied()),
            )
        };
        if failed.iter().any(|(other, _)| sort_of(*other) == sort_of(index)) {
            return false;
        }
        let within = self.scopes[index].as_deref();
        let mut first_choice = Vec::from_iter(member.reserved.map(|reserved| reserved.node));
        if self.fill_nodes {
            first_choice = draft
                .placed
                .iter()
                .filter_map(|other| draft.node_of(*other))
                .collect::<Vec<NodeId>>();
            first_choice.dedup();
        }
        let allocation = draft.best(index, &first_choice, within).or_else(|no_fit| {
            let query = (sort_of(index), draft.query(index, within));
            let Draft { trial, search, victims: taken, .. } = draft;
            victims
                .as_mut()
                .and_then(|victims| victims.free_capacity((trial, search), query, taken))
                .ok_or(no_fit)
        });
        match allocation {
            Ok(allocation) => draft.place(index, allocation),
            Err(no_fit) => failed.push((index, no_fit)),
        }
        draft.placed.last() == Some(&index)
    }
}
