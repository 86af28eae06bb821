//! Pods, gangs and quotas, and a controller that replaces pods under their own names.

use std::collections::BTreeMap;

use rand::RngExt;
use stowage_api::objects::{
    Container, ElasticQuota, GroupApi, Meta, Object, ObjectKind, OwnerReference, Pod, PodGroup,
    PodResourceClaim, QuotaApi,
};
use stowage_cluster::protocol::{ObjectRef, WatchEvent};
use stowage_core::model::{Name, ObjectKey};

use crate::claims::LICENCE;
use crate::hardware::{ANONYMOUS, NVIDIA, Plugin};
use crate::replica::SCHEDULER;
use crate::world::{SimEvent, World};

pub const TEAMS: [&str; 2] = ["red", "blue"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ask {
    Nothing,
    Slice(u64),
    Cards(usize),
}

#[derive(Clone, Debug)]
pub struct Template {
    pub key: ObjectKey,
    pub cpus: u64,
    pub ask: Ask,
    /// It wants the cards of [`ANONYMOUS`].
    pub anonymous: bool,
    pub priority: i32,
    pub protected: bool,
    pub gang: Option<Gang>,
    pub is_replaced: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gang {
    pub name: String,
    pub minimum: usize,
    pub has_object: bool,
}

/// One team's guarantee and cap.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub api: QuotaApi,
    pub counts_memory: bool,
    pub min: u64,
    pub max: u64,
}

impl Quota {
    pub fn resource(self) -> &'static str {
        if self.counts_memory { NVIDIA.memory } else { "cpu" }
    }
}

#[derive(Default)]
pub struct Workload {
    pub templates: Vec<Template>,
    pub quotas: BTreeMap<Name, Quota>,
    /// The pods that the scheduler has deleted, as they were then.
    pub victims: Vec<Pod>,
}

impl Workload {
    pub fn template(&self, key: &ObjectKey) -> &Template {
        self.templates.iter().find(|template| template.key == *key).unwrap()
    }
}

fn meta(namespace: &str, name: &str) -> Meta {
    Meta { namespace: namespace.into(), name: name.into(), ..Meta::default() }
}

impl World {
    pub fn add_quotas(&mut self) {
        let api = self.pick(&[QuotaApi::Sigs, QuotaApi::XK8s]);
        let all_slice =
            self.machines.iter().all(|it| !matches!(it.plugin, Plugin::Counts | Plugin::Anonymous));
        let counts_memory = all_slice && self.chance(0.6);
        let capacity = self.machines.iter().map(|machine| match counts_memory {
            true => machine.cards.len() as u64 * crate::hardware::CARD_MIB,
            false => machine.cpus,
        });
        let capacity: u64 = capacity.sum();
        for team in TEAMS {
            let min = capacity * self.rng.random_range(0..=2) / 4;
            let max = (capacity * self.rng.random_range(2..=4) / 4).max(min);
            let quota = Quota { api, counts_memory, min, max };
            let mut object = ElasticQuota { metadata: meta(team, team), ..Default::default() };
            object.spec.min.insert(quota.resource(), min.to_string());
            object.spec.max.insert(quota.resource(), max.to_string());
            let object = Object::ElasticQuota(api, Box::new(object));
            self.server.create(ObjectKind::ElasticQuota(api), object);
            self.trace(|| format!("{team} has {quota:?}"));
            self.workload.quotas.insert(team.into(), quota);
        }
    }

    /// Submits a new pod, or all members of a new gang.
    pub fn add_job(&mut self) {
        let (team, number) = (self.pick(&TEAMS), self.workload.templates.len());
        let slices = [2000, 3000, 4000, 6000].map(Ask::Slice);
        let ask = match self.rng.random_range(0..10) {
            0 => Ask::Nothing,
            1..=5 => self.pick(&slices),
            _ => Ask::Cards(self.pick(&[1, 1, 2])),
        };
        let has_anonymous = self.machines.iter().any(|it| it.plugin == Plugin::Anonymous);
        let members = if self.chance(0.25) { self.rng.random_range(2..=3) } else { 1 };
        let gang = (members > 1).then(|| Gang {
            name: format!("gang{number}"),
            minimum: self.rng.random_range(2..=members),
            has_object: self.chance(0.5),
        });
        let template = Template {
            key: ObjectKey::default(),
            cpus: self.pick(&[1, 1, 2, 3]),
            ask,
            anonymous: has_anonymous && self.chance(0.5),
            priority: self.pick(&[0, 0, 0, 5, 10]),
            protected: self.chance(0.1),
            gang,
            is_replaced: self.chance(0.6),
        };
        self.trace(|| format!("new job of {members} from {team}/pod{number}: {template:?}"));
        if let Some(gang) = template.gang.as_ref().filter(|gang| gang.has_object) {
            let mut group = PodGroup { metadata: meta(team, &gang.name), ..PodGroup::default() };
            group.spec.min_member = gang.minimum as u32;
            let group = Object::PodGroup(GroupApi::XK8s, Box::new(group));
            self.server.create(ObjectKind::PodGroup(GroupApi::XK8s), group);
        }
        for index in number..number + members {
            let key = ObjectKey::new(team, format!("pod{index}"));
            self.workload.templates.push(Template { key, ..template.clone() });
            self.create_pod(index);
        }
    }

    /// Replaces a pod, if its controller still wants it.
    pub fn submit(&mut self, index: usize) {
        let template = &self.workload.templates[index];
        if template.is_replaced && self.server.pod(&template.key).is_none() {
            self.create_pod(index);
        }
    }

    fn create_pod(&mut self, index: usize) {
        let template = &self.workload.templates[index];
        let vendor = if template.anonymous { ANONYMOUS } else { NVIDIA };
        let mut container = Container { name: "main".into(), ..Container::default() };
        let limits = &mut container.resources.limits;
        limits.insert("cpu", template.cpus.to_string());
        match template.ask {
            _ if self.rules.uses_claims => {}
            Ask::Nothing => {}
            Ask::Cards(count) => limits.insert(vendor.count, count.to_string()),
            Ask::Slice(mib) => {
                limits.insert(vendor.count, "1");
                limits.insert(vendor.memory, mib.to_string());
            }
        }
        container.resources.requests = container.resources.limits.clone();

        let mut metadata = meta(&template.key.namespace, &template.key.name);
        if template.protected {
            metadata.labels.insert("scheduling.koordinator.sh/disable-preemptible", "true");
        }
        if let Some(gang) = &template.gang {
            let uid = gang.name.as_str().into();
            let job = OwnerReference { uid, controller: true, ..OwnerReference::default() };
            metadata.owner_references.push(job);
        }
        match &template.gang {
            None => {}
            Some(Gang { name, has_object: true, .. }) => {
                metadata.labels.insert("scheduling.x-k8s.io/pod-group", name.as_str());
            }
            Some(Gang { name, minimum, .. }) => {
                let annotations = &mut metadata.annotations;
                annotations.insert("gang.scheduling.koordinator.sh/name", name.as_str());
                annotations
                    .insert("gang.scheduling.koordinator.sh/min-available", minimum.to_string());
            }
        }
        let mut pod = Pod { metadata, ..Pod::default() };
        pod.spec.scheduler_name = SCHEDULER.into();
        pod.spec.priority = Some(template.priority);
        pod.spec.containers = vec![container];
        if self.rules.uses_claims {
            let entry = |name: &str| PodResourceClaim { name: name.into(), ..Default::default() };
            let shared = PodResourceClaim { resource_claim_name: LICENCE.into(), ..entry(LICENCE) };
            let entries =
                [(template.ask != Ask::Nothing, entry("gpu")), (template.cpus > 1, shared)];
            pod.spec.resource_claims = entries
                .into_iter()
                .filter_map(|(is_wanted, own)| is_wanted.then_some(own))
                .collect();
        }
        pod.status.phase = "Pending".into();
        self.server.create(ObjectKind::Pod, Object::Pod(Box::new(pod)));
    }

    pub fn controller_notices(&mut self, change: &WatchEvent) {
        if let WatchEvent::Deleted(meta) = change {
            let index = self.workload.templates.iter().position(|it| it.key == meta.key());
            self.soon(SimEvent::Replace(index.unwrap()));
        }
    }

    pub fn evicted(&mut self, victim: &ObjectRef) {
        self.count("evictions");
        self.workload.victims.extend(self.server.same_pod(victim).cloned());
    }
}
