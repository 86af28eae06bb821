//! Checks what waiting pods say: the figures are right, and what they name is really in their way.

use super::cluster::Cluster;
use super::{Rule, Violation, quotas};
use crate::scenario::{Node, Resource, WHOLE_CARD, Workload};

/// For the end of the run.
pub(super) fn check_reasons(cluster: &Cluster<'_>) -> Result<(), Violation> {
    for pod in cluster.waiting() {
        let (name, text) =
            (cluster.name(pod), cluster.trace.pods[pod].message.as_deref().unwrap_or(""));
        if let Some(problem) = (Message { cluster, pod, text }).first_untruth() {
            return Err(
                Rule::ReasonIsTrue.broken(format_args!("{name} says {text:?}, but {problem}"))
            );
        }
    }
    Ok(())
}

struct Message<'m, 'a> {
    cluster: &'m Cluster<'a>,
    pod: usize,
    text: &'m str,
}

impl Message<'_, '_> {
    fn first_untruth(&self) -> Option<&'static str> {
        let checks = [
            (!self.text.is_empty(), "it must give a reason"),
            (
                self.cluster.pods[self.pod].nominated_to.is_none(),
                "it is nominated with no victim left to wait for",
            ),
            (self.is_right_about_own_reservation(), "nothing is reserved for it"),
            (self.is_right_about_others_reservation(), "nothing is reserved on that node"),
            (self.is_right_about_members(), "enough members wait"),
            (self.is_right_about_cap(), "the quota's figures are others, or leave enough"),
            (self.is_right_about_closed_quota(), "that is not the quota that it names"),
            (self.is_right_about_node_rules(), "another number of nodes is ruled out that way"),
            (self.is_right_about_safeguard(), "no pod of lower priority there has that"),
            (!self.names_another_teams_pod(), "that names another team's pod or gang"),
        ];
        checks.into_iter().find(|(holds, _)| !holds).map(|(_, problem)| problem)
    }

    fn workload(&self) -> &Workload {
        self.cluster.pods[self.pod].workload
    }

    /// The text between two phrases.
    fn between(&self, before: &str, after: &str) -> Option<&str> {
        Some(self.text.split_once(before)?.1.split_once(after)?.0)
    }

    /// Any member of the pod's gang, or of the gang linked to that, may hold the reservation.
    fn is_right_about_own_reservation(&self) -> bool {
        let cluster = self.cluster;
        let mut gangs =
            cluster.gang_of(self.pod).into_iter().flat_map(|gang| cluster.with_linked(gang));
        !self.text.contains("reserved for it")
            || !cluster.pods[self.pod].reserved_on.is_empty()
            || gangs
                .any(|gang| cluster.reserved().any(|(it, _)| it.gang.as_ref() == Some(&gang.name)))
    }

    fn is_right_about_others_reservation(&self) -> bool {
        self.between("it would fit on ", ",").is_none_or(|node| {
            self.cluster.reserved().any(|(_, at)| Some(at) == self.cluster.find_node(node))
        })
    }

    fn is_right_about_members(&self) -> bool {
        self.cluster.scenario.gangs.iter().all(|gang| {
            let minimum = self.cluster.minimum(gang);
            let says_incomplete = |present: usize| {
                self.text.contains(&format!("/{} has {present} of {minimum} members", gang.name))
                    && !self.text.contains("with the role")
            };
            self.cluster.waiting_members(gang).len() < minimum || !(0..minimum).any(says_incomplete)
        })
    }

    /// A gang's message counts the members before the one that failed, so only single pods are checked.
    fn is_right_about_cap(&self) -> bool {
        let (cluster, own) = (self.cluster, self.workload());
        quotas::path(cluster.scenario, &own.namespace).into_iter().all(|quota| {
            [(Resource::Cards, "nvidia.com/gpu"), (Resource::Cpu, "cpu")].iter().all(
                |(resource, name)| {
                    let prefix = if cluster.scenario.quotas_are_queues { "volcano:" } else { "" };
                    let start = format!("quota {prefix}{} has used ", quota.name);
                    let said = self.between(&start, &format!(" of {name} and"));
                    let unit = if *resource == Resource::Cards { WHOLE_CARD } else { 1 };
                    let amount = |text: &str| {
                        text.parse::<f64>().ok().map(|own| (own * unit as f64).round() as u64)
                    };
                    let Some(said) = said.and_then(amount) else { return true };
                    if own.gang.is_some()
                        || !self.text.starts_with(&start)
                        || !self.text.contains("its cap")
                    {
                        return true;
                    }
                    let is_under =
                        |other: &Workload| quotas::is_under(cluster.scenario, other, quota);
                    let held = quotas::held(cluster, *resource, is_under);
                    let costs = quotas::lowest_cost(cluster.scenario, own, *resource)
                        ..=quotas::highest_cost(own, *resource);
                    // Until there is a card to measure it on, a slice is only known to cost something.
                    let has_cards = |node: &Node| {
                        !node.only_counts && !node.cards.is_empty() && cluster.exists(node)
                    };
                    let is_unknown = own.slice.is_some()
                        && (cluster.scenario.uses_claims
                            || !cluster.scenario.nodes.iter().any(has_cards));
                    let asked = self
                        .between("asks for ", ", but")
                        .and_then(amount)
                        .filter(|own| is_unknown || costs.contains(own));
                    quota.max.get(resource).zip(asked).is_some_and(|(cap, asked)| {
                        (held..=held + quotas::reserved(cluster, *resource, is_under))
                            .contains(&said)
                            && said + asked > *cap
                            && self.text.contains(&format!("but its cap is {}", cap / unit))
                    })
                },
            )
        })
    }

    fn is_right_about_closed_quota(&self) -> bool {
        let (own, text) = (self.workload(), self.text);
        let what = if self.cluster.scenario.quotas_are_queues { "queue" } else { "quota" };
        own.gang.is_some()
            || match &own.names_quota {
                Some(name) if self.cluster.scenario.quota(name).is_some() => text.starts_with(
                    &format!("{what} {name} is not open to namespace {}", own.namespace),
                ),
                Some(name) => text.starts_with(&format!("there is no {what} {name:?}")),
                None => !text.contains("is not open to") && !text.contains("there is no qu"),
            }
    }

    /// A node is counted under the first rule that it breaks, and the selector comes before taints.
    fn is_right_about_node_rules(&self) -> bool {
        let (cluster, own) = (self.cluster, self.workload());
        let nodes = cluster.scenario.nodes.iter().filter(|node| cluster.exists(node));
        let (selected, others): (Vec<_>, Vec<_>) =
            nodes.partition(|node| own.zone.is_none_or(|zone| node.zone == Some(zone)));
        let tainted = selected.iter().filter(|node| node.tainted && !own.tolerates).count();
        let counts =
            [("an untolerated taint", tainted), ("not match its node selector", others.len())];
        own.gang.is_some()
            || counts.into_iter().all(|(phrase, count)| {
                let mut clauses = self.text.split("; ").filter(|own| !own.starts_with("claim "));
                let clause = clauses.find(|clause| clause.contains(phrase));
                clause.is_none_or(|clause| clause.starts_with(&format!("{count} node")))
            })
    }

    fn is_right_about_safeguard(&self) -> bool {
        let (cluster, own) = (self.cluster, self.workload());
        let Some(node) = self.between("free enough; on ", ",").filter(|_| own.gang.is_none())
        else {
            return true;
        };
        let has_budget = |pod: &Workload| {
            let mut budgets = cluster.scenario.budgets.iter();
            budgets.any(|budget| (&budget.namespace, budget.app) == (&pod.namespace, pod.app))
        };
        let there =
            cluster.running().filter(|(_, place)| Some(place.node) == cluster.find_node(node));
        // A gang on the node goes whole, so the safeguard may be that of a member elsewhere.
        let gangs: Vec<_> =
            there.clone().filter_map(|(pod, _)| pod.workload.gang.as_ref()).collect();
        let mates = cluster
            .running()
            .filter(|(pod, _)| pod.workload.gang.as_ref().is_some_and(|it| gangs.contains(&it)));
        there.chain(mates).map(|(pod, _)| pod.workload).any(|pod| {
            pod.priority < own.priority
                && if self.text.contains("budget") {
                    has_budget(pod)
                } else {
                    pod.protection.is_some()
                }
        })
    }

    fn names_another_teams_pod(&self) -> bool {
        let others = self.cluster.scenario.workloads.iter();
        others.filter(|other| other.namespace != self.workload().namespace).any(|other| {
            let names = [Some(&other.name), other.gang.as_ref()];
            names
                .into_iter()
                .flatten()
                .any(|name| self.text.contains(&format!("{}/{name}", other.namespace)))
        })
    }
}
