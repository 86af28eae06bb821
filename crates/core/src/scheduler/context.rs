//! What planning and applying both need, borrowed for one step.

use super::state::State;
use crate::ledger::Ledger;
use crate::model::Moment;
use crate::preemption::{Policy, Preemptor, VictimRecords};
use crate::reservations::Purpose;
use crate::search::Search;
use crate::settings::Settings;

pub(super) struct Context<'a> {
    pub state: &'a mut State,
    pub search: &'a mut Search,
    pub records: &'a mut VictimRecords,
    pub settings: Settings,
    pub now: Moment,
}

impl Context<'_> {
    /// The planner's inputs: the ledger, the search, and the policy for one preemptor.
    pub fn for_planner<'p>(
        &'p mut self,
        purpose: Purpose,
        preemptor: &'p Preemptor,
    ) -> (&'p mut Ledger, &'p mut Search, Policy<'p>) {
        let State { ledger, gangs, reservations, priority_classes, epoch, .. } = &mut *self.state;
        let (records, settings, now) = (&*self.records, self.settings, self.now);
        let policy = Policy {
            purpose,
            preemptor,
            settings,
            now,
            epoch: *epoch,
            gangs,
            priority_classes,
            reservations,
            records,
            conservative: false,
            ignores_safeguards: false,
        };
        (ledger, self.search, policy)
    }
}
