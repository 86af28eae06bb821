//! Reads the topology from sysfs, counts each attempt, and keeps the agent unready until one works.

use prometheus::IntCounterVec;
use stowage_core::model::Name;
use stowage_topology::{Collector, Machine, Tick};

use super::warnings::WarningLog;
use crate::Context;
use crate::health::Condition;

/// Attempts at each step, by node and by how they ended.
pub(super) struct Counters {
    pub cpus: IntCounterVec,
    pub numa: IntCounterVec,
}

pub(super) struct TopologyCollector {
    collector: Collector,
    counters: Counters,
    node: Name,
    condition: Condition,
    warnings: WarningLog,
}

impl TopologyCollector {
    pub fn new(context: &Context, counters: Counters) -> Self {
        Self {
            collector: Collector::new(context.paths.sysroot.clone()),
            counters,
            node: context.node_name.clone(),
            condition: context.readiness.condition("the CPU topology has not been read yet"),
            warnings: WarningLog::default(),
        }
    }

    pub fn machine(&self) -> Option<&Machine> {
        self.collector.machine()
    }

    /// Returns whether the layout has changed.
    pub fn tick(&mut self) -> bool {
        let tick = self.collector.tick();
        let Counters { cpus, numa } = &self.counters;
        let (steps, status, error): (&[_], _, _) = match &tick {
            Tick::Same | Tick::Changed => (&[cpus, numa], "succeeded", None),
            Tick::CpusFailed(error) => (&[cpus], "failed", Some(error)),
            Tick::NumaFailed(error) => (&[numa], "failed", Some(error)),
        };
        steps.iter().for_each(|step| step.with_label_values(&[&*self.node, status]).inc());
        self.warnings.replace(error.map(|error| format!("cannot read the topology: {error}")));
        self.condition.set(self.machine().is_some());
        matches!(tick, Tick::Changed)
    }
}
