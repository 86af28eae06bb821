//! Tracks what is free on each node independently of the core, to check each policy's decisions.

use std::collections::HashMap;

use super::{TraceNode, TracePod, WHOLE};

/// The pod limit of a node in the paper's simulator.
pub(super) const PODS_PER_NODE: i64 = 1001;

/// The indexes of a node and of some of its cards.
pub(super) struct Assignment {
    pub node: usize,
    pub cards: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct FreeNode<'a> {
    pub cpu: i64,
    memory: i64,
    pods: i64,
    /// The free thousandths of each card.
    pub cards: Vec<i64>,
    model: &'a str,
    /// Counts the changes to the node.
    pub revision: u64,
}

impl FreeNode<'_> {
    pub fn fits(&self, job: &TracePod) -> bool {
        self.memory >= job.memory && self.pods > 0 && self.fits_but_for_memory(job)
    }

    /// Whether the CPU, the model and the cards would do.
    pub fn fits_but_for_memory(&self, job: &TracePod) -> bool {
        self.cpu >= job.cpu
            && self.cards_for(job).count() >= job.cards as usize
            && job.accepts(self.model)
    }

    pub fn cards_for(&self, job: &TracePod) -> impl Iterator<Item = usize> {
        (0..self.cards.len()).filter(|card| self.cards[*card] >= job.milli.into())
    }

    /// Takes `times` such pods from these cards; a negative number gives back.
    pub fn take(&mut self, job: &TracePod, cards: &[usize], times: i64) {
        self.cpu -= times * job.cpu;
        self.memory -= times * job.memory;
        self.pods -= times;
        cards.iter().for_each(|card| self.cards[*card] -= times * i64::from(job.milli));
        self.revision += 1;
    }
}

pub(super) struct FreeCapacity<'a> {
    pub nodes: Vec<FreeNode<'a>>,
    held: u64,
    /// Every node, and then each again whenever a pod has left it.
    freed: Vec<usize>,
    /// For each sort of pod that has been dropped, how many of `freed` are known not to fit it.
    checked: HashMap<TracePod, usize>,
}

impl<'a> FreeCapacity<'a> {
    pub fn new(machines: &[&'a TraceNode]) -> Self {
        let free = |machine: &&'a TraceNode| FreeNode {
            cpu: machine.cpu,
            memory: machine.memory,
            pods: PODS_PER_NODE,
            cards: vec![WHOLE.into(); machine.cards as usize],
            model: &machine.model,
            revision: 0,
        };
        Self {
            nodes: machines.iter().map(free).collect(),
            held: 0,
            freed: (0..machines.len()).collect(),
            checked: HashMap::new(),
        }
    }

    /// Thousandths of a GPU that placed pods hold.
    pub fn held(&self) -> u64 {
        self.held
    }

    /// Applies a policy's decision, or says what is wrong with it.
    pub fn apply(
        &mut self,
        job: &TracePod,
        assignment: Option<&Assignment>,
    ) -> Result<(), &'static str> {
        let Some(Assignment { node, cards }) = assignment else {
            let checked = self.checked.entry(job.clone()).or_default();
            if self.freed[*checked..].iter().any(|node| self.nodes[*node].fits(job)) {
                return Err("dropped a pod that fits");
            }
            *checked = self.freed.len();
            return Ok(());
        };
        let node = &mut self.nodes[*node];
        let fitting = node.cards_for(job).filter(|card| cards.contains(card)).count();
        if !node.fits(job) || fitting != cards.len() || fitting != job.cards as usize {
            return Err("placed a pod where it does not fit");
        }
        node.take(job, cards, 1);
        self.held += job.demand();
        Ok(())
    }

    pub fn release(&mut self, job: &TracePod, assignment: &Assignment) {
        self.nodes[assignment.node].take(job, &assignment.cards, -1);
        self.held -= job.demand();
        self.freed.push(assignment.node);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_that_breaks_the_rules_is_caught() {
        let machine = TraceNode { cpu: 8, memory: 8, cards: 2, model: "T4".into() };
        let job = TracePod { cpu: 1, memory: 1, cards: 1, milli: 600, models: Vec::new() };
        let mut free_capacity = FreeCapacity::new(&[&machine]);
        let on = |cards: &[usize]| Assignment { node: 0, cards: cards.to_vec() };
        assert_eq!(free_capacity.apply(&job, Some(&on(&[0]))), Ok(()));
        for assignment in [Some(on(&[0])), Some(on(&[])), Some(on(&[1, 1])), None] {
            assert!(free_capacity.apply(&job, assignment.as_ref()).is_err());
        }
        assert_eq!(free_capacity.apply(&job, Some(&on(&[1]))), Ok(()));
        assert_eq!((free_capacity.apply(&job, None), free_capacity.held()), (Ok(()), 1200));
        free_capacity.release(&job, &on(&[1]));
        assert!(free_capacity.apply(&job, None).is_err());
    }
}
