//! Combines a pod's CPU and NUMA policies with those that its node imposes.

use super::{CpuRejection, Layout, Need, ONE_CPU};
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

/// What a pod prefers not to share with other pods that have the same setting.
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
    /// On the fewest zones in which it fits.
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
    /// The bind policy is required, not just preferred.
    pub bind_required: bool,
    /// What it prefers not to share.
    pub apart: Option<Apart>,
    /// The NUMA policy that the pod itself asks for.
    pub alignment: Option<Alignment>,
    /// On one zone, it avoids pods that span several; on several, pods confined to one.
    pub segregated: bool,
    /// What nodes impose does not apply. No pod has this; it is for shapes that must fit wherever a larger one does.
    pub ignores_node_rules: bool,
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
pub(crate) struct CpuRequest {
    /// The pod's demand, after the node's rules have been applied to it.
    pub demand: CpuDemand,
    pub cpu: Amount,
    pub memory: Amount,
    pub fullest_first: bool,
}

impl CpuRequest {
    /// `None` if the pod may float over the whole node.
    pub fn of(
        demand: CpuDemand,
        requests: &Resources,
        rules: CpuRules,
        layout: Option<&Layout>,
    ) -> Result<Option<Self>, CpuRejection> {
        let (cpu, memory) = (requests.cpu, requests.memory);
        let mut request = Self { demand, cpu, memory, fullest_first: rules.fullest_first };
        let Some(layout) = layout.filter(|_| !demand.ignores_node_rules) else {
            let insists = request.demand.exclusive || request.is_strict();
            return if insists { Err(CpuRejection::NoLayout) } else { Ok(None) };
        };
        let demand = &mut request.demand;
        if let Some(imposed) = rules.alignment.or(layout.alignment)
            && demand.alignment.replace(imposed).is_some_and(|own| own != imposed)
        {
            return Err(CpuRejection::OtherAlignment(imposed));
        }
        demand.exclusive = (demand.exclusive || rules.bind.is_some()) && cpu > 0;
        if demand.exclusive {
            if let Some(imposed) =
                rules.bind.or(layout.whole_cores_only.then_some(Bind::WholeCores))
            {
                if demand.bind_required && demand.bind != imposed {
                    return Err(CpuRejection::OtherBind(imposed));
                }
                (demand.bind, demand.bind_required) = (imposed, true);
            }
            let whole_cores = demand.bind_required && demand.bind == Bind::WholeCores;
            let step = if whole_cores { layout.threads() } else { 1 };
            if cpu % (Amount::from(step) * ONE_CPU) != 0 {
                return Err(CpuRejection::Indivisible { wanted: cpu, step });
            }
        }
        Ok(demand.is_special().then_some(request))
    }

    /// Whether the pod would rather wait than be spread further than its alignment allows.
    pub fn is_strict(&self) -> bool {
        matches!(self.demand.alignment, Some(Alignment::Restricted | Alignment::Single))
    }

    /// The request in the form that a rejection reports.
    pub fn need(&self) -> Need {
        let CpuDemand { exclusive, bind, bind_required, .. } = self.demand;
        let bind = (exclusive && bind_required).then_some(bind);
        Need { cpu: self.cpu, memory: self.memory, exclusive, bind }
    }
}
