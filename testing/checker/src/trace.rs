//! The output of one run, as text and numbers. A pod is given by its position in [`Trace::pods`].

use std::collections::BTreeMap;
use std::fmt;

/// Everything that the judge is told of a run.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// Replacements for evicted pods too.
    pub pods: Vec<Pod>,
    /// In order. Several can have the same time.
    pub steps: Vec<Step>,
}

/// A pod at the end of the run.
#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// Its workload's name, a dash and a number.
    pub name: String,
    /// The node that it was bound to.
    pub node: Option<String>,
    /// What its Binding carried.
    pub annotations: BTreeMap<String, String>,
    /// What its ResourceClaim was given.
    pub allocation: Option<serde_json::Value>,
    /// Why it waits.
    pub message: Option<String>,
}

/// One step of the scheduler, after the changes that it had not seen yet.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// Whole seconds since the start.
    pub at: u64,
    /// In order.
    pub events: Vec<Event>,
}

/// Something that happened, or that the scheduler did.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The pod was created.
    Arrived(usize),
    /// The pod ran to its end.
    Finished(usize),
    /// The pod was evicted and has shut down, or its node was removed.
    Gone(usize),
    /// A node or a pod group changed, as the scenario says.
    ObjectChanged,
    /// The pod was bound.
    Bound(usize),
    /// The pod was evicted for the pod or gang with this name, and this is the cause that was given.
    Evicted(usize, String, &'static str),
    /// Pods were preempted on this node for the pod, or that no longer holds.
    Nominated(usize, Option<String>),
    /// Capacity on this node is reserved for the pod as others end, or that no longer holds.
    Reserved(usize, Option<String>),
    /// The Reservation of the workload with this name is available on this node, or no longer is.
    Held(String, Option<String>),
}

/// Where pods would go after the run, if nodes were emptied.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// The nodes that were to be drained. None for a repack.
    pub drained: Vec<String>,
    /// In no particular order.
    pub moves: Vec<Move>,
    /// The pods that are said to fit nowhere else.
    pub stuck: Vec<usize>,
    /// The nodes that are said to be free afterwards.
    pub freed: Vec<String>,
}

/// One pod's new place.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Move {
    pub pod: usize,
    pub node: String,
    pub cards: Vec<String>,
    pub cpus: Vec<u32>,
}

/// One line for each step.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |pod: &usize| &self.pods[*pod].name;
        let or_none = |node: &Option<String>| node.clone().unwrap_or_else(|| "no node".to_owned());
        let describe = |event: &Event| match event {
            Event::Arrived(pod) => Some(format!("{} arrives", name(pod))),
            Event::Finished(pod) => Some(format!("{} finishes", name(pod))),
            Event::Gone(pod) => Some(format!("{} is gone", name(pod))),
            Event::ObjectChanged => None,
            Event::Held(name, node) => {
                Some(format!("the Reservation of {name} is on {}", or_none(node)))
            }
            Event::Bound(pod) => {
                Some(format!("bind {} to {}", name(pod), or_none(&self.pods[*pod].node)))
            }
            Event::Evicted(pod, beneficiary, cause) => {
                Some(format!("evict {} for {beneficiary} ({cause})", name(pod)))
            }
            Event::Nominated(pod, node) => {
                Some(format!("nominate {} to {}", name(pod), or_none(node)))
            }
            Event::Reserved(pod, node) => {
                Some(format!("reserve {} for {}", or_none(node), name(pod)))
            }
        };
        for step in &self.steps {
            let events: Vec<String> = step.events.iter().filter_map(describe).collect();
            writeln!(f, "{:>5} s  {}", step.at, events.join(", "))?;
        }
        Ok(())
    }
}
