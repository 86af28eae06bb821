//! Stands in for the controller that works out what a disruption budget allows.

use stowage_api::objects::{DisruptionBudget, Meta, Object, Text};
use stowage_api::translate::selector;
use stowage_core::Event;
use stowage_core::model::{self, Labels, ObjectKey, Selector};

/// The budgets that came without a status.
pub(crate) struct Budgets(Vec<Budget>);

impl Budgets {
    pub fn new(objects: &[Object]) -> Self {
        let budget = |object: &Object| match object {
            Object::DisruptionBudget(own) => Budget::new(own),
            _ => None,
        };
        Self(objects.iter().filter_map(budget).collect())
    }

    /// Counts a change to a pod, and returns the new state of each budget that covers it.
    pub fn count(&mut self, pod: &Meta, expected: i64, healthy: i64) -> Vec<Event> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let labels = pod.labels.to_labels();
        let budgets = self.0.iter_mut();
        budgets.filter_map(|own| own.count(&pod.namespace, &labels, expected, healthy)).collect()
    }
}

struct Budget {
    key: ObjectKey,
    selector: Selector,
    min_available: Option<Text>,
    max_unavailable: Option<Text>,
    lets_unready_pods_go: bool,
    expected: i64,
    healthy: i64,
}

impl Budget {
    /// `None` if the object has a status, which is then taken as it is.
    fn new(DisruptionBudget { metadata, spec, status }: &DisruptionBudget) -> Option<Self> {
        stowage_api::limits::check_budget(spec.selector.as_ref()).ok()?;
        (status.observed_generation == 0 && status.disruptions_allowed == 0).then(|| Self {
            key: metadata.key(),
            selector: selector::labels(spec.selector.as_ref()),
            min_available: spec.min_available.clone(),
            max_unavailable: spec.max_unavailable.clone(),
            lets_unready_pods_go: &*spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
            expected: 0,
            healthy: 0,
        })
    }

    fn count(
        &mut self,
        namespace: &str,
        labels: &Labels,
        expected: i64,
        healthy: i64,
    ) -> Option<Event> {
        if *self.key.namespace != *namespace || !self.selector.matches(labels) {
            return None;
        }
        self.expected += expected;
        self.healthy += healthy;
        let needed = match (&self.min_available, &self.max_unavailable) {
            (Some(available), _) => self.pods(available),
            (_, Some(unavailable)) => self.pods(unavailable).map(|pods| self.expected - pods),
            _ => None,
        };
        let allowed =
            needed.map_or(0, |needed| (self.healthy - needed.max(0)).try_into().unwrap_or(0));
        let budget = model::DisruptionBudget {
            selector: self.selector.clone(),
            allowed,
            lets_unready_pods_go: self.lets_unready_pods_go,
        };
        Some(Event::Budget(self.key.clone(), Some(budget)))
    }

    /// A number of pods, or a percentage of those expected, rounded up.
    fn pods(&self, amount: &str) -> Option<i64> {
        let number = |text: &str| text.parse::<u32>().ok().map(i64::from);
        match amount.strip_suffix('%') {
            Some(percent) => Some((number(percent)? * self.expected + 99) / 100),
            None => number(amount),
        }
    }
}
