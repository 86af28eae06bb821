//! The CPUs and zones that one pod holds, and their sum over a node.

use super::Apart;
use crate::primitives::Amount;

/// The CPUs and zones that one pod holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CpuGrant {
    /// Its own CPUs, in order. Empty if it shares those of its zones.
    pub cpus: Vec<u32>,
    /// What it takes of each zone, in order of zone.
    pub shares: Vec<Share>,
}

/// What a pod takes of one zone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// The zone's id.
    pub zone: u32,
    /// Millicores.
    pub cpu: Amount,
    /// Bytes.
    pub memory: Amount,
}

/// The sum of a node's grants. It names CPUs and zones by id, so it holds whatever the layout is
/// and whenever that arrives. Both lists are in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CpuLoad {
    /// A CPU is listed once for each holder, as a reservation overlaps the pods that it waits for.
    pins: Vec<(u32, Option<Apart>)>,
    zones: Vec<(u32, ZoneUse)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct ZoneUse {
    /// Millicores of the pods that have no CPUs of their own.
    pub shared_cpu: Amount,
    pub memory: Amount,
    /// Pods that are on this zone alone.
    pub confined: Amount,
    /// Pods that are on others too.
    pub spanning: Amount,
}

impl CpuLoad {
    pub fn add(&mut self, grant: &CpuGrant, apart: Option<Apart>) {
        self.pins.extend(grant.cpus.iter().map(|cpu| (*cpu, apart)));
        self.pins.sort();
        self.add_shares(grant, 1);
    }

    pub fn remove(&mut self, grant: &CpuGrant, apart: Option<Apart>) {
        let mut leaving = grant.cpus.iter().peekable();
        self.pins.retain(|pin| leaving.next_if(|cpu| (**cpu, apart) == *pin).is_none());
        self.add_shares(grant, -1);
    }

    /// Whether some CPU has two holders.
    pub fn overlaps(&self) -> bool {
        self.pins.windows(2).any(|pair| pair[0].0 == pair[1].0)
    }

    /// What each holder of `cpu` keeps apart from.
    pub(super) fn holders(&self, cpu: u32) -> impl Iterator<Item = Option<Apart>> {
        let from = &self.pins[self.pins.partition_point(|pin| pin.0 < cpu)..];
        from.iter().take_while(move |pin| pin.0 == cpu).map(|pin| pin.1)
    }

    pub(super) fn zone(&self, id: u32) -> ZoneUse {
        self.zones.iter().find(|zone| zone.0 == id).map(|zone| zone.1).unwrap_or_default()
    }

    fn add_shares(&mut self, grant: &CpuGrant, times: Amount) {
        for share in &grant.shares {
            let at = self.zones.binary_search_by_key(&share.zone, |zone| zone.0);
            let at = at.unwrap_or_else(|at| {
                self.zones.insert(at, (share.zone, ZoneUse::default()));
                at
            });
            let used = &mut self.zones[at].1;
            used.memory += share.memory * times;
            if grant.cpus.is_empty() {
                used.shared_cpu += share.cpu * times;
            }
            *(if grant.shares.len() == 1 { &mut used.confined } else { &mut used.spanning }) +=
                times;
        }
        self.zones.retain(|zone| zone.1 != ZoneUse::default());
    }
}
