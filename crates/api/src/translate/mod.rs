//! Kubernetes objects to core events, and placements to annotations.

mod cards;
mod cpus;
mod devices;
pub mod dra;
mod extras;
mod gang;
mod images;
mod inter_pod;
mod kai;
mod layout;
mod minimum_runtime;
mod network;
mod node;
mod pod;
pub mod policy;
mod queue;
mod quota;
mod record;
mod reservation_object;
mod resources;
pub mod selector;
mod storage;
mod workload;

use std::collections::HashMap;

use jiff::Timestamp;
use stowage_core::device::{CardPolicy, Catalog};
use stowage_core::model::{
    DisruptionBudget, DraChange, GangSpec, Name, Network, NodePolicy, PriorityClass, Selector,
    StorageChange,
};
use stowage_core::quota::{ElasticQuota, QuotaProblem};
use stowage_core::reason::Reason;
use stowage_core::{Event, Settings};

pub use cpus::recorded_cpus;
pub use gang::gang_of;
pub(crate) use kai::QUEUE as KAI_QUEUE;
pub use layout::layout;
pub use network::switch;
pub use quota::quota_id;
pub use quota::quota_resource;
pub use reservation_object::reservation_of;
pub use resources::pod_requests;

use crate::cel_selector::Selectors;
use crate::config::Config;
use crate::limits;
use crate::objects::{Meta, Object, ObjectKind, Unreadable};
use crate::profile::Profile;
use crate::wording::{self, Reader};

/// The highest that the API server allows for a class other than its own two.
const HIGHEST_USER_PRIORITY: i32 = 1_000_000_000;

/// Translates objects according to the profiles and the config.
#[derive(Debug)]
pub struct Translator {
    profiles: Vec<Profile>,
    /// What each device resource belongs to, so that a pod costs the same with many profiles.
    owners: HashMap<String, devices::Owner>,
    catalog: Catalog,
    settings: Settings,
    node_policy: NodePolicy,
    device_policy: CardPolicy,
    /// Where pods of a system priority outrank guarantees.
    system_namespaces: Vec<Name>,
    /// The nodes on which pods may be placed.
    pool: Selector,
    /// Running pods are also read as if they were new.
    plans_moves: bool,
    selectors: Selectors,
}

/// What reading a pod depends on, beside the pod.
#[derive(Clone, Copy, Debug)]
pub struct Context {
    /// Whether the pod is ours to place if it is unbound.
    pub ours: bool,
    /// The wall time of the core's time zero.
    pub epoch: Timestamp,
    /// Whether the pod comes from a file. Admission is then assumed to have run, and its record is
    /// trusted.
    pub offline: bool,
}

impl Translator {
    /// Fails if the config names a policy that does not exist.
    pub fn new(profiles: Vec<Profile>, config: &Config) -> Result<Self, String> {
        let scheduling = &config.scheduling;
        Ok(Self {
            catalog: Catalog(profiles.iter().map(Profile::kind).collect()),
            owners: devices::owners(&profiles),
            profiles,
            settings: scheduling.settings(),
            node_policy: policy::node_policy(
                scheduling.node_policy.as_deref().unwrap_or(policy::DEFAULT),
            )?,
            device_policy: policy::device_policy(
                scheduling.device_policy.as_deref().unwrap_or(policy::DEFAULT),
            )?,
            system_namespaces: vec!["kube-system".into()],
            pool: Selector::default(),
            plans_moves: false,
            selectors: Selectors::default(),
        })
    }

    /// For a scheduler that runs in `namespace`, whose pods then count as the system's too.
    #[must_use]
    pub fn running_in(mut self, namespace: Name) -> Self {
        self.system_namespaces.push(namespace);
        self
    }

    /// For a scheduler that places pods only on the nodes that `pool` selects.
    #[must_use]
    pub fn confined_to(self, pool: Selector) -> Self {
        Self { pool, ..self }
    }

    /// For a reader that asks where running pods could go.
    #[must_use]
    pub fn planning_moves(self) -> Self {
        Self { plans_moves: true, ..self }
    }

    /// Whether bound pods are read with all that their replacements would ask for.
    pub fn plans_moves(&self) -> bool {
        self.plans_moves
    }

    /// The profiles, each at the position of its kind.
    pub fn profiles(&self) -> &[Profile] {
        &self.profiles
    }

    /// The profiles as the core sees them.
    pub fn catalog(&self) -> Catalog {
        self.catalog.clone()
    }

    /// The config as the core sees it.
    pub fn settings(&self) -> Settings {
        self.settings
    }

    /// The message for a pod of `namespace` that waits. It names no pod or gang of any other.
    pub fn describe(&self, reason: &Reason, namespace: &str) -> String {
        wording::describe_to(Reader::Namespace(namespace), &self.profiles, reason)
    }

    /// The event for an object that exists. A pod is taken to be another scheduler's; for ours,
    /// and for warnings, there are [`Self::pod`], [`Self::node`] and [`layout`].
    pub fn event(&self, object: &Object) -> Event {
        let (name, key) = (object.meta().name.0.clone(), object.meta().key());
        match object {
            Object::Pod(pod) => {
                self.pod(pod, Context { ours: false, epoch: Timestamp::UNIX_EPOCH, offline: false })
            }
            Object::Node(node) => Event::Node(self.node(node).0),
            Object::Namespace(own) => Event::Namespace(name, Some(own.metadata.labels.to_labels())),
            Object::Claim(own) => {
                Event::Storage(StorageChange::Claim(key, Some(storage::claim(own))))
            }
            Object::Volume(own) => {
                Event::Storage(StorageChange::Volume(name, Some(storage::volume(own))))
            }
            Object::StorageClass(own) => {
                Event::Storage(StorageChange::Class(name, Some(storage::class(own))))
            }
            Object::CsiNode(own) => {
                Event::Storage(StorageChange::AttachLimits(name, Some(storage::attach_limits(own))))
            }
            Object::CsiDriver(own) => {
                Event::Storage(StorageChange::Driver(name, Some(own.spec.storage_capacity)))
            }
            Object::StorageCapacity(own) => {
                Event::Storage(StorageChange::Capacity(key, storage::capacity(own)))
            }
            Object::VolumeAttachment(own) => {
                Event::Storage(StorageChange::Attachment(name, storage::attachment(own)))
            }
            // Such a budget would slow every search for victims, and so is not honoured.
            Object::DisruptionBudget(own)
                if limits::check_budget(own.spec.selector.as_ref()).is_err() =>
            {
                Event::Budget(key, None)
            }
            Object::DisruptionBudget(own) => {
                // Until its controller has caught up, nobody knows what a budget allows.
                let current = own.status.observed_generation >= own.metadata.generation;
                let allowed = if current { own.status.disruptions_allowed } else { 0 };
                let selector = selector::labels(own.spec.selector.as_ref());
                let is_met = (1..=own.status.current_healthy).contains(&own.status.desired_healthy);
                let lets_unready_pods_go =
                    is_met || &*own.spec.unhealthy_pod_eviction_policy == "AlwaysAllow";
                Event::Budget(
                    key,
                    Some(DisruptionBudget { selector, allowed, lets_unready_pods_go }),
                )
            }
            Object::ResourceQuota(own) => Event::NamespaceCap(key, self.namespace_cap(own)),
            Object::PodGroup(api, own) => {
                Event::Gang(key, Some(Box::new(gang::from_group(*api, own))))
            }
            Object::Owner(kind, own) => {
                let key = gang::key_of_owner(*kind, &key.namespace, &name);
                Event::Gang(key, Some(Box::new(gang::from_owner(*kind, own))))
            }
            Object::ElasticQuota(api, own) => Event::Quota(
                quota_id(object.kind(), &key),
                Some(Box::new(self.elastic_quota(*api, own))),
            ),
            Object::Queue(api, own) => {
                Event::Quota(quota_id(object.kind(), &key), Some(Box::new(self.queue(*api, own))))
            }
            // A system priority counts only where the API server has given it to a pod.
            Object::PriorityClass(own) => {
                let (value, never_preempts) =
                    (own.value.min(HIGHEST_USER_PRIORITY), &*own.preemption_policy == "Never");
                Event::PriorityClass(
                    name,
                    Some(PriorityClass {
                        value,
                        never_preempts,
                        toleration: minimum_runtime::of_priority_class(own),
                    }),
                )
            }
            Object::Network(api, own) => {
                Event::Network(network::network_id(*api, &name), Some(network::network(*api, own)))
            }
            Object::DeviceClass(own) => {
                dra::event(DraChange::Class(name, Some(self.device_class(own))))
            }
            Object::ResourceSlice(own) => {
                dra::event(DraChange::Slice(name, Some(self.resource_slice(own))))
            }
            Object::ResourceClaim(own) => {
                dra::event(DraChange::Claim(key, Some(self.resource_claim(own))))
            }
            Object::DeviceTaintRule(api, own) => {
                dra::event(DraChange::TaintRule(dra::rule_id(*api, &name), dra::taint_rule(own)))
            }
            Object::Reservation(own) => self.reservation(own, true),
            Object::HyperNode(own) => Event::Switch(name, switch(own).ok()),
            Object::Topology(own) => Event::Layout(name, layout(own).unwrap_or_default()),
        }
    }
}

/// The event for an object that is gone.
pub fn gone(kind: ObjectKind, meta: &Meta) -> Event {
    let (name, key) = (meta.name.0.clone(), meta.key());
    match kind {
        ObjectKind::Namespace => Event::Namespace(name, None),
        ObjectKind::Node => Event::NodeGone(name),
        ObjectKind::Pod => Event::PodGone(meta.uid.0.clone()),
        ObjectKind::Claim => Event::Storage(StorageChange::Claim(key, None)),
        ObjectKind::Volume => Event::Storage(StorageChange::Volume(name, None)),
        ObjectKind::StorageClass => Event::Storage(StorageChange::Class(name, None)),
        ObjectKind::CsiNode => Event::Storage(StorageChange::AttachLimits(name, None)),
        ObjectKind::CsiDriver => Event::Storage(StorageChange::Driver(name, None)),
        ObjectKind::StorageCapacity => Event::Storage(StorageChange::Capacity(key, None)),
        ObjectKind::VolumeAttachment => Event::Storage(StorageChange::Attachment(name, None)),
        ObjectKind::DisruptionBudget => Event::Budget(key, None),
        ObjectKind::ResourceQuota => Event::NamespaceCap(key, None),
        ObjectKind::PodGroup(_) => Event::Gang(key, None),
        ObjectKind::Owner(kind) => {
            Event::Gang(gang::key_of_owner(kind, &key.namespace, &name), None)
        }
        ObjectKind::ElasticQuota(_) | ObjectKind::Queue(_) => {
            Event::Quota(quota_id(kind, &key), None)
        }
        ObjectKind::Topology => Event::Layout(name, None),
        ObjectKind::PriorityClass => Event::PriorityClass(name, None),
        ObjectKind::Network(api) => Event::Network(network::network_id(api, &name), None),
        ObjectKind::Reservation => Event::Reservation(name, None),
        ObjectKind::HyperNode => Event::Switch(name, None),
        ObjectKind::DeviceClass => dra::event(DraChange::Class(name, None)),
        ObjectKind::ResourceSlice => dra::event(DraChange::Slice(name, None)),
        ObjectKind::ResourceClaim => dra::event(DraChange::Claim(key, None)),
        ObjectKind::DeviceTaintRule(api) => {
            dra::event(DraChange::TaintRule(dra::rule_id(api, &name), None))
        }
    }
}

/// The event for an object that pods depend on and that cannot be read: they wait, and say why.
pub fn unreadable(kind: ObjectKind, meta: &Meta, error: &Unreadable) -> Option<Event> {
    let gang = || gang::invalid(error.0.clone());
    let quota = |known: ElasticQuota| {
        let problem = Some(QuotaProblem::Unreadable(error.0.as_str().into()));
        Event::Quota(quota_id(kind, &meta.key()), Some(Box::new(ElasticQuota { problem, ..known })))
    };
    Some(match kind {
        ObjectKind::PodGroup(_) => Event::Gang(meta.key(), Some(Box::new(gang()))),
        ObjectKind::Owner(kind) => {
            let key = gang::key_of_owner(kind, &meta.namespace.0, &meta.name);
            Event::Gang(key, Some(Box::new(GangSpec { is_from_workload: true, ..gang() })))
        }
        ObjectKind::ElasticQuota(api) => quota(quota::identity(api, meta)),
        ObjectKind::Queue(api) => quota(queue::identity(api, meta)),
        ObjectKind::Network(api) => {
            let network = Network { levels: Vec::new(), problem: Some(error.0.as_str().into()) };
            Event::Network(network::network_id(api, &meta.name), Some(network))
        }
        _ => return dra::unreadable(kind, meta, &error.0),
    })
}
