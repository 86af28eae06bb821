//! The invariants, judged from the API server's objects with no help from the scheduler's code.

use std::collections::BTreeMap;

use stowage_api::objects::{GroupApi, Object, ObjectKind, Pod};
use stowage_cluster::protocol::{Call, ObjectRef};
use stowage_core::Backlog;
use stowage_core::model::{Name, ObjectKey};

use crate::hardware::{CARD_MIB, CARD_SLOTS, Machine, Plugin, shares};
use crate::kubelet::is_allocating;
use crate::workload::{Ask, Gang, Quota, Template};
use crate::world::World;

/// What is taken of every machine and every quota.
#[derive(Clone)]
pub struct Usage {
    machines: Vec<Load>,
    teams: BTreeMap<Name, u64>,
    has_reservations: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Load {
    cpus: u64,
    /// The slots and MiB taken of each card. A plain count fills them from the front.
    cards: Vec<(usize, u64)>,
}

fn holds(pod: &Pod) -> bool {
    !pod.spec.node_name.is_empty() && !pod.is_terminal()
}

fn waits(pod: &Pod) -> bool {
    pod.spec.node_name.is_empty()
}

/// How many cards a pod wants, and how much of each.
fn demand(template: &Template) -> (usize, u64) {
    match template.ask {
        Ask::Nothing => (0, 0),
        Ask::Slice(mib) => (1, mib),
        Ask::Cards(count) => (count, CARD_MIB),
    }
}

fn bill(quota: Quota, template: &Template) -> u64 {
    let (cards, mib) = demand(template);
    if quota.counts_memory { cards as u64 * mib } else { template.cpus }
}

pub fn message(pod: &Pod) -> Option<&str> {
    pod.condition("PodScheduled").filter(|it| *it.status == *"False").map(|it| &*it.message)
}

impl World {
    fn template_of(&self, pod: &Pod) -> &Template {
        self.workload.template(&pod.metadata.key())
    }

    fn machine_of(&self, pod: &Pod) -> usize {
        self.machines.iter().position(|machine| machine.name == *pod.spec.node_name).unwrap()
    }

    pub fn snapshot(&self) -> Usage {
        let idle = |machine: &Machine| Load { cpus: 0, cards: vec![(0, 0); machine.cards.len()] };
        let machines = self.machines.iter().map(idle).collect();
        let has_reservations = self.reserving_gangs().next().is_some();
        let mut usage = Usage { machines, teams: BTreeMap::new(), has_reservations };
        self.server.pods().filter(|pod| holds(pod)).for_each(|pod| self.charge(&mut usage, pod));
        usage
    }

    fn charge(&self, usage: &mut Usage, pod: &Pod) {
        let (template, index) = (self.template_of(pod), self.machine_of(pod));
        let cards = &usage.machines[index].cards;
        let shares = match self.machines[index].plugin {
            Plugin::Counts => {
                let free = cards.iter().filter(|(slots, _)| *slots > 0).count()..;
                free.take(demand(template).0)
                    .map(|it| (it.min(cards.len() - 1), CARD_MIB))
                    .collect()
            }
            _ => shares(pod),
        };
        self.book(usage, template, index, &shares);
    }

    fn book(&self, usage: &mut Usage, template: &Template, index: usize, shares: &[(usize, u64)]) {
        let load = &mut usage.machines[index];
        load.cpus += template.cpus;
        for (card, mib) in shares {
            load.cards[*card] = (load.cards[*card].0 + 1, load.cards[*card].1 + mib);
        }
        let team = &template.key.namespace;
        let quota = self.workload.quotas.get(team);
        *usage.teams.entry(team.clone()).or_default() += quota.map_or(0, |it| bill(*it, template));
    }

    fn excess(&self, usage: &Usage) -> Option<String> {
        for (machine, load) in self.machines.iter().zip(&usage.machines) {
            let is_over = |(slots, mib): &(usize, u64)| *slots > CARD_SLOTS || *mib > CARD_MIB;
            if load.cpus > machine.cpus || load.cards.iter().any(is_over) {
                return Some(format!("{} is overcommitted: {load:?}", machine.name));
            }
        }
        let max = |team| self.workload.quotas.get(team).map_or(u64::MAX, |quota| quota.max);
        let (team, used) = usage.teams.iter().find(|(team, used)| **used > max(*team))?;
        Some(format!("{team} is above its max, at {used}"))
    }

    /// Whether `count` pods like `template` fit. They are identical, so first fit is exact.
    fn fits(&self, usage: &Usage, template: &Template, count: usize) -> bool {
        let (mut usage, mut placed) = (usage.clone(), 0);
        let (wanted, mib) = demand(template);
        for (index, machine) in self.machines.iter().enumerate() {
            let is_open = self.server.node(&machine.name).is_some_and(|it| !it.spec.unschedulable);
            let suits = match (template.ask, machine.plugin) {
                (Ask::Nothing, _) => true,
                (Ask::Slice(_), Plugin::Counts) => false,
                (_, plugin) => template.anonymous == (plugin == Plugin::Anonymous),
            };
            while is_open && suits && placed < count {
                let load = &usage.machines[index];
                let can_hold = |card: &usize| {
                    let (slots, used) = load.cards[*card];
                    machine.cards[*card] && slots < CARD_SLOTS && used + mib <= CARD_MIB
                };
                let cards = (0..machine.cards.len()).filter(can_hold).take(wanted);
                let shares: Vec<_> = cards.map(|card| (card, mib)).collect();
                if shares.len() < wanted || load.cpus + template.cpus > machine.cpus {
                    break;
                }
                self.book(&mut usage, template, index, &shares);
                placed += 1;
            }
        }
        placed == count && self.excess(&usage).is_none()
    }

    fn members<'a>(&'a self, template: &'a Template) -> impl Iterator<Item = &'a Pod> + Clone {
        let pods = self.server.pods().collect::<Vec<_>>().into_iter();
        pods.filter(|pod| template.gang.is_some() && self.template_of(pod).gang == template.gang)
    }

    /// Checks a request as it leaves the scheduler.
    pub fn audit_request(&mut self, call: &Call) {
        let Call::SetPodStatus { pod, condition: Some(condition), .. } = call else { return };
        if condition.kind != "DisruptionTarget" {
            return;
        }
        let victim = self.workload.template(&pod.key);
        let has_grounds = |other: &Template| {
            let team = &other.key.namespace;
            let is_owed = self.workload.quotas.get(team).is_some_and(|quota| quota.min > 0);
            let outranks = other.priority > victim.priority && !victim.protected;
            names(&condition.message, other)
                && (outranks || (is_owed && *team != pod.key.namespace))
        };
        if !self.workload.templates.iter().any(has_grounds) {
            self.violate(format!("{} is evicted without grounds: {}", pod.key, condition.message));
        }
    }

    /// Checks the cluster as a Binding lands.
    pub fn audit_binding(&mut self, pod: &ObjectRef) {
        self.count("binds");
        let violation = self
            .excess(&self.snapshot())
            .or_else(|| self.plugin_violation(pod))
            .or_else(|| self.claim_violation(&pod.key).filter(|_| self.rules.uses_claims));
        if let Some(violation) = violation {
            self.violate(format!("with {} bound, {violation}", pod.key));
        }
    }

    fn plugin_violation(&self, target: &ObjectRef) -> Option<String> {
        let pod = self.server.same_pod(target)?;
        let machine = &self.machines[self.machine_of(pod)];
        let (cards, mib) = demand(self.template_of(pod));
        let record = shares(pod);
        machine.vendor().filter(|_| cards > 0)?;
        let in_flight = |other: &&Pod| {
            other.spec.node_name == pod.spec.node_name && holds(other) && is_allocating(other)
        };
        let is_locked = machine.lock(&self.server).is_some()
            && machine.lock_holder(&self.server).is_none_or(|holder| holder == target.key);
        if record.len() != cards || record.iter().any(|(_, given)| *given != mib) {
            Some(format!("its record is {record:?}"))
        } else if self.server.pods().filter(in_flight).count() > 1 {
            Some("two pods are in flight at one plugin".to_owned())
        } else {
            (!is_locked && !machine.may_lack_lock).then(|| "the node is not locked for it".into())
        }
    }

    /// Checks a cluster that has come to rest.
    pub fn audit_rest(&mut self) {
        let usage = self.snapshot();
        let violation = (self.server.pods().find_map(|pod| self.pod_violation(pod, &usage)))
            .or_else(|| self.leaked_claim())
            .or_else(|| {
                self.server
                    .pods()
                    .filter(|_| self.rules.uses_claims)
                    .find_map(|pod| self.claim_violation(&pod.metadata.key()))
            })
            .or_else(|| self.ledger_violation(&usage))
            .or_else(|| self.status_violation(&usage))
            .or_else(|| {
                let locked = self.machines.iter().find(|it| it.lock(&self.server).is_some())?;
                Some(format!("{} is left locked", locked.name))
            });
        if let Some(violation) = violation {
            self.violate(format!("at rest, {violation}"));
        }
    }

    fn pod_violation(&self, pod: &Pod, usage: &Usage) -> Option<String> {
        let (template, key) = (self.template_of(pod), pod.metadata.key());
        if !waits(pod) {
            return message(pod).map(|message| format!("{key} is bound but says: {message}"));
        }
        let Some(message) = message(pod) else { return Some(format!("{key} waits in silence")) };
        let members = self.members(template);
        let started =
            members.clone().filter(|it| holds(it) || *it.status.phase == *"Succeeded").count();
        let missing = template.gang.as_ref().map_or(0, |it| it.minimum.saturating_sub(started));
        let has_enough = members.filter(|it| waits(it)).count() >= missing;
        // A gang that has started goes on one by one only if it has too few left for its minimum.
        let (needed, is_complete) =
            (if has_enough { missing.max(1) } else { 1 }, has_enough || started > 0);
        let is_kept_out = self.reserving_gangs().any(|other| other.gang != template.gang);
        (is_complete && !is_kept_out && self.fits(usage, template, needed))
            .then(|| format!("{key} fits but waits: {message}"))
    }

    /// Every replica's ledger must equal the truth.
    fn ledger_violation(&self, usage: &Usage) -> Option<String> {
        let waiting = self.server.pods().filter(|pod| waits(pod)).count();
        for replica in &self.replicas {
            let Backlog { active, backoff, unschedulable, gated } = replica.driver.backlog();
            if active + backoff + unschedulable + gated != waiting {
                return Some(format!("{waiting} pods wait, not {:?}", replica.driver.backlog()));
            }
            for report in replica.driver.core().node_reports() {
                let index = self.machines.iter().position(|it| it.name == *report.node.name)?;
                let truth = &usage.machines[index];
                let cards = report.cards.iter().flatten().map(|it| (it.slots as usize, it.memory));
                let counted: i128 = report.counted.iter().map(|(_, held, _)| held).sum();
                let cards_agree = match self.machines[index].plugin {
                    Plugin::Counts => {
                        truth.cards.iter().map(|it| it.0 as i128).sum::<i128>() == counted
                    }
                    Plugin::Absent => {
                        let used = report.published.iter().map(|it| {
                            (it.used[1] as usize / 1000, (it.used[0] as u64 / 1000) >> 20)
                        });
                        used.eq(truth.cards.iter().copied())
                    }
                    _ => cards.eq(truth.cards.iter().copied()),
                };
                if !cards_agree || report.requested.cpu != i128::from(truth.cpus) * 1000 {
                    return Some(format!("the ledger has {report:?} for {truth:?}"));
                }
            }
        }
        None
    }

    fn status_violation(&self, usage: &Usage) -> Option<String> {
        for (team, quota) in &self.workload.quotas {
            let key = ObjectKey::new(team.clone(), team.clone());
            let object = self.server.get(ObjectKind::ElasticQuota(quota.api), &key);
            let Some(Object::ElasticQuota(_, object)) = object else { continue };
            let used = usage.teams.get(team).copied().unwrap_or_default().to_string();
            let shown = object.status.used.get(quota.resource());
            if shown != Some(&used) {
                return Some(format!("{team} uses {used} and shows {shown:?}"));
            }
        }
        self.server.all(ObjectKind::PodGroup(GroupApi::XK8s)).find_map(|object| {
            let Object::PodGroup(_, group) = object else { return None };
            let name = Some(&*group.metadata.name);
            let is_member =
                |pod: &&Pod| self.template_of(pod).gang.as_ref().map(|it| &*it.name) == name;
            let members: Vec<&Pod> = self.server.pods().filter(is_member).collect();
            let running = members.iter().filter(|pod| *pod.status.phase == *"Running").count();
            let is_live = members.iter().any(|pod| !pod.is_terminal());
            (is_live && group.status["running"] != running)
                .then(|| format!("{running} of {name:?} run, and it shows {}", group.status))
        })
    }

    /// The members of a gang that has waited long, for which idle capacity is rightly reserved.
    fn reserving_gangs(&self) -> impl Iterator<Item = &Template> {
        let is_reserving = |pod: &&Pod| message(pod).is_some_and(|it| it.contains("waited long"));
        self.server.pods().filter(is_reserving).map(|pod| self.template_of(pod))
    }

    /// Checks what one job's arrival did to a cluster that was at rest with `before`, with no fault
    /// to excuse anything. `first` is the job's first template.
    pub fn audit_arrival(&mut self, before: &Usage, first: usize) {
        let job = &self.workload.templates[first];
        let victims = self.workload.victims.iter().map(|victim| self.template_of(victim));
        let violation = (victims.chain([job]).find_map(|member| self.broken_gang(member)))
            .or_else(|| self.needless_eviction(before, job));
        if let Some(violation) = violation {
            self.violate(format!("after one arrival, {violation}"));
        }
    }

    fn broken_gang(&self, member: &Template) -> Option<String> {
        let Gang { name, minimum, .. } = member.gang.as_ref()?;
        let running = self.members(member).filter(|pod| holds(pod)).count();
        let is_finishing = self.members(member).any(|pod| *pod.status.phase == *"Succeeded");
        ((1..*minimum).contains(&running) && !is_finishing)
            .then(|| format!("{name} runs with {running} of {minimum} members"))
    }

    fn needless_eviction(&self, before: &Usage, job: &Template) -> Option<String> {
        let is_for_job = |victim: &&Pod| {
            victim.condition("DisruptionTarget").is_some_and(|it| names(&it.message, job))
        };
        let victims: Vec<&Pod> = self.workload.victims.iter().filter(is_for_job).collect();
        let (victim, key) = (victims.first()?.metadata.key(), &job.key);
        let is_of_job = |pod: &Pod| {
            let template = self.template_of(pod);
            template.key == job.key || (job.gang.is_some() && template.gang == job.gang)
        };
        let mut ran = self.server.pods().filter(|pod| holds(pod)).chain(&self.workload.victims);
        // A victim of another team is told only the namespace, which a replacement may share.
        let may_be_a_replacements =
            victims.iter().any(|it| *it.metadata.namespace != *key.namespace)
                && self.server.pods().any(|pod| {
                    !pod.status.nominated_node_name.is_empty()
                        && pod.metadata.namespace.0 == key.namespace
                        && victims.iter().any(|victim| victim.metadata.key() == pod.metadata.key())
                });
        if may_be_a_replacements || victims.len() < self.workload.victims.len() {
            // A victim's replacement has evicted in turn, which can give others a better claim.
            return None;
        } else if !ran.any(is_of_job) {
            return Some(format!("{victim} was evicted for {key}, which never ran"));
        } else if before.has_reservations {
            return None;
        } else if self.fits(before, job, self.members(job).count().max(1)) {
            return Some(format!("{victim} was evicted for {key}, which fitted already"));
        }
        // A member beyond the minimum preempts in a plan of its own, later.
        job.gang
            .as_ref()
            .is_none_or(|gang| gang.minimum == self.members(job).count())
            .then_some(())?;
        victims.iter().find_map(|victim| {
            let mut usage = self.snapshot();
            self.charge(&mut usage, victim);
            let is_spare = self.template_of(victim).gang.is_none() && self.excess(&usage).is_none();
            is_spare.then(|| format!("{} could have been spared by {key}", victim.metadata.key()))
        })
    }
}

/// Whether an eviction's message names the job or, to a victim of another team, the job's namespace.
fn names(message: &str, job: &Template) -> bool {
    let name = job.gang.as_ref().map_or(&*job.key.name, |gang| &gang.name);
    let (kind, namespace) = (if job.gang.is_some() { "gang" } else { "pod" }, &job.key.namespace);
    message.contains(&format!(" {namespace}/{name},"))
        || message.contains(&format!("a {kind} of namespace {namespace},"))
}
