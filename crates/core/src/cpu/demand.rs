//! What a pod asks of CPUs and zones, what a node demands, and the two squared with each other.

use super::{CpuMiss, Layout, Need, ONE_CPU};
use crate::primitives::{Amount, Resources};

/// How a pod's CPUs lie on cores.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Bind {
    /// All the threads of as few cores as possible.
    #[default]
    WholeCores,
    /// One thread each of as many cores as possible.
    OnePerCore,
}

/// What a pod had better not share with pods that say the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Apart {
    /// A core.
    Core,
    /// A zone.
    Zone,
}

/// How closely a pod's CPUs, memory and cards must lie together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Alignment {
    /// On the fewest zones that have room.
    BestEffort,
    /// On as few zones as would do on an empty node.
    Restricted,
    /// On one zone.
    Single,
}

/// What a pod asks of CPUs and zones. The amounts are its requests. The default asks nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuDemand {
    /// It wants CPUs of its own.
    pub exclusive: bool,
    /// How those lie on cores.
    pub bind: Bind,
    /// It would rather wait than have them lie otherwise.
    pub bind_required: bool,
    /// What it had better not share.
    pub apart: Option<Apart>,
    /// Its own alignment.
    pub alignment: Option<Alignment>,
    /// On one zone, it avoids pods that span several; on several, pods confined to one.
    pub segregated: bool,
}

impl CpuDemand {
    /// Whether it asks for anything on a node that demands nothing.
    pub fn is_special(&self) -> bool {
        self.exclusive || self.alignment.is_some()
    }
}

/// What a node's operator demands of every pod. It applies once the node's layout is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CpuRules {
    /// Every pod that requests CPU gets CPUs of its own, which lie so.
    pub bind: Option<Bind>,
    /// Every pod is aligned so. This overrides the layout's.
    pub alignment: Option<Alignment>,
    /// Take the fullest zone that fits, rather than the emptiest.
    pub fullest_first: bool,
}

/// What one pod needs on one node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Wish {
    /// The pod's demand, with the node's rules laid over it.
    pub demand: CpuDemand,
    pub cpu: Amount,
    pub memory: Amount,
    pub fullest_first: bool,
}

impl Wish {
    /// `None` if the pod may float over the whole node.
    pub fn of(
        demand: CpuDemand,
        requests: &Resources,
        rules: CpuRules,
        layout: Option<&Layout>,
    ) -> Result<Option<Self>, CpuMiss> {
        let (cpu, memory) = (requests.cpu, requests.memory);
        let mut wish = Self { demand, cpu, memory, fullest_first: rules.fullest_first };
        let Some(layout) = layout else {
            let insists = wish.demand.exclusive || wish.is_strict();
            return if insists { Err(CpuMiss::NoLayout) } else { Ok(None) };
        };
        let demand = &mut wish.demand;
        if let Some(imposed) = rules.alignment.or(layout.alignment)
            && demand.alignment.replace(imposed).is_some_and(|own| own != imposed)
        {
            return Err(CpuMiss::OtherAlignment(imposed));
        }
        demand.exclusive = (demand.exclusive || rules.bind.is_some()) && cpu > 0;
        if demand.exclusive {
            if let Some(imposed) =
                rules.bind.or(layout.whole_cores_only.then_some(Bind::WholeCores))
            {
                if demand.bind_required && demand.bind != imposed {
                    return Err(CpuMiss::OtherBind(imposed));
                }
                (demand.bind, demand.bind_required) = (imposed, true);
            }
            let whole_cores = demand.bind_required && demand.bind == Bind::WholeCores;
            let step = if whole_cores { layout.threads() } else { 1 };
            if cpu % (Amount::from(step) * ONE_CPU) != 0 {
                return Err(CpuMiss::Indivisible { wanted: cpu, step });
            }
        }
        Ok(demand.is_special().then_some(wish))
    }

    /// Whether the pod would rather wait than be spread further than its alignment allows.
    pub fn is_strict(&self) -> bool {
        matches!(self.demand.alignment, Some(Alignment::Restricted | Alignment::Single))
    }

    /// The wish as a reason quotes it.
    pub fn need(&self) -> Need {
        let CpuDemand { exclusive, bind, bind_required, .. } = self.demand;
        let bind = (exclusive && bind_required).then_some(bind);
        Need { cpu: self.cpu, memory: self.memory, exclusive, bind }
    }
}
