//! Volcano's and KAI's queues, as quotas in the one tree.
//!
//! A queue's quota is called `volcano:NAME` or `kai:NAME`. No label can have a colon, and no object's
//! name, so it cannot clash with an elastic quota.

use stowage_core::model::{Amount, MemberSettings, Name};
use stowage_core::quota::{ElasticQuota, QuotaAmount, QuotaProblem, UNLIMITED};

use super::{Translator, kai, minimum_runtime, quota};
use crate::objects::{Meta, Pod, Queue, QueueApi, QueueResource, QueueSpec};
use crate::{keys, limits, peers};

const VOLCANO_QUEUE: &str = "scheduling.volcano.sh/queue-name";
const VOLCANO_ROOT: &str = "root";
/// Weights may be fractions, and the core's are whole numbers.
const WEIGHT_SCALE: f64 = 1000.0;
/// KAI's priority for a queue that states none.
const KAI_PRIORITY: i32 = 100;

impl QueueApi {
    fn quota_name(self, queue: &str) -> Name {
        let prefix = if self == Self::Volcano { "volcano" } else { "kai" };
        format!("{prefix}:{}", &queue[..queue.floor_char_boundary(limits::GANG_NAME.most + 1)])
            .into()
    }

    fn default_queue(self) -> &'static str {
        if self == Self::Volcano { "default" } else { "default-queue" }
    }

    /// The API and the name of the queue that a quota stands for, if it stands for one.
    pub fn of_quota(name: &str) -> Option<(Self, &str)> {
        match name.split_once(':')? {
            ("volcano", queue) => Some((Self::Volcano, queue)),
            ("kai", queue) => Some((Self::Kai, queue)),
            _ => None,
        }
    }
}

/// What naming a queue comes to. The default queue is open to all, so it must not take a pod away
/// from the quota of its namespace.
pub(super) fn settings(api: QueueApi, queue: &str) -> MemberSettings {
    let is_default = queue.is_empty() || queue == api.default_queue();
    MemberSettings {
        quota: (!is_default).then(|| api.quota_name(queue)),
        default_quota: Some(api.quota_name(api.default_queue())),
        ..MemberSettings::default()
    }
}

/// The queue that a pod itself names, or falls back on.
pub(super) fn named_by(pod: &Pod) -> MemberSettings {
    let (meta, scheduler) = (&pod.metadata, &*pod.spec.scheduler_name);
    match (meta.labels.get(kai::QUEUE), meta.annotations.get(VOLCANO_QUEUE)) {
        (Some(queue), _) if scheduler != keys::VOLCANO_SCHEDULER => settings(QueueApi::Kai, queue),
        _ if scheduler == keys::KAI_SCHEDULER => settings(QueueApi::Kai, ""),
        (_, Some(queue)) => settings(QueueApi::Volcano, queue),
        _ if scheduler == keys::VOLCANO_SCHEDULER => settings(QueueApi::Volcano, ""),
        _ => MemberSettings::default(),
    }
}

/// What is known of a queue even if its spec cannot be read.
pub(super) fn identity(api: QueueApi, meta: &Meta) -> ElasticQuota {
    let is_default = *meta.name == *api.default_queue();
    let open_to = meta.annotations.get(keys::OPEN_TO).map(quota::open_to);
    ElasticQuota {
        name: api.quota_name(&meta.name),
        key: meta.key(),
        is_open_to_all: is_default && open_to.is_none(),
        open_to: open_to.unwrap_or_default(),
        is_only_for_leaves: true,
        namesake: Some(meta.name.0.clone()),
        shares_by_weight: true,
        ..ElasticQuota::default()
    }
}

impl Translator {
    pub(super) fn queue(&self, api: QueueApi, queue: &Queue) -> ElasticQuota {
        let (mut quota, spec) = (identity(api, &queue.metadata), &queue.spec);
        let read = match api {
            QueueApi::Volcano => self.read_volcano(queue, &mut quota),
            QueueApi::Kai => self.read_kai(spec, &mut quota),
        };
        let read = read
            .and_then(|()| minimum_runtime::of_queue(queue))
            .map(|own| quota.minimum_runtime = own);
        let state = &*queue.status.state;
        quota.problem = match read {
            Err(cause) => Some(QuotaProblem::Unreadable(cause.into())),
            Ok(()) if matches!(state, "Closed" | "Closing") => {
                Some(QuotaProblem::Closed(format!("its state is {state}").into()))
            }
            Ok(()) if spec.affinity.is_some() => Some(QuotaProblem::Closed(
                "it has an affinity to node groups, which is not supported; give its pods a node affinity instead".into(),
            )),
            Ok(()) => unread_field(api, spec).map(|field| QuotaProblem::NotRead(field.into())),
        };
        quota
    }

    fn read_volcano(&self, queue: &Queue, quota: &mut ElasticQuota) -> Result<(), String> {
        let spec = &queue.spec;
        // Volcano fills in the root's amounts itself, from the cluster's size, and they go stale
        // without its scheduler.
        if *queue.metadata.name == *VOLCANO_ROOT {
            quota.is_parent = true;
            return Ok(());
        }
        let parent = spec.parent.filled().filter(|parent| **parent != *VOLCANO_ROOT);
        quota.parent = parent.map(|parent| QueueApi::Volcano.quota_name(&parent));
        quota.opened_by = Some(QueueApi::Volcano.quota_name(VOLCANO_ROOT));
        quota.is_unreclaimable = spec.reclaimable == Some(false);
        quota.max = self.quota_amounts(&spec.capability)?;
        quota.unlent = self.quota_amounts(&spec.guarantee.resource)?;
        quota.min = self.quota_amounts(&spec.deserved)?;
        for kept in &quota.unlent {
            match quota.min.iter_mut().find(|min| min.name == kept.name) {
                Some(min) => min.amount = min.amount.max(kept.amount),
                None => quota.min.push(kept.clone()),
            }
        }
        let named = quota.min.iter().chain(&quota.max).map(|own| &*own.name);
        let gpus = peers::gpu_resources(&self.profiles).map(|names| &*names.count);
        let weight = Amount::from(spec.weight.unwrap_or(1)) * WEIGHT_SCALE as Amount;
        let weights = ["cpu", "memory"].into_iter().chain(gpus).chain(named);
        quota.weight = weights.map(|name| self.amount_of(name, weight)).collect();
        Ok(())
    }

    fn read_kai(&self, spec: &QueueSpec, quota: &mut ElasticQuota) -> Result<(), String> {
        quota.parent = spec.parent.filled().map(|parent| QueueApi::Kai.quota_name(&parent));
        let percent =
            peers::gpu_resources(&self.profiles).and_then(|names| names.memory_percent.as_deref());
        let all = &spec.resources;
        // Each with how many of the core's units one of KAI's is.
        let resources = [
            (percent, &all.gpu, 100.0),
            (Some("cpu"), &all.cpu, 1.0),
            (Some("memory"), &all.memory, 1e6),
        ];
        for (name, &QueueResource { quota: min, limit, over_quota_weight }, unit) in resources {
            let Some(name) = name else { continue };
            if [min, limit].iter().any(|own| *own < 0.0 && *own != -1.0) || over_quota_weight < 0.0
            {
                return Err("an amount is below zero, and is not -1 for no limit".to_owned());
            }
            let amount = |figure: f64| self.amount_of(name, figure.round().min(1e24) as Amount);
            let min = match (min < 0.0, limit < 0.0) {
                (true, true) => self.amount_of(name, UNLIMITED),
                (true, false) => amount(limit * unit),
                (false, true) => amount(min * unit),
                (false, false) => amount(min.min(limit) * unit),
            };
            // A guarantee of no CPUs would keep the queue from getting back the cards that it is due.
            let is_guaranteed = Some(name) == percent || (1..UNLIMITED).contains(&min.amount);
            quota.min.extend(is_guaranteed.then_some(min));
            quota.max.extend((limit >= 0.0).then(|| amount(limit * unit)));
            quota.weight.push(amount(over_quota_weight * WEIGHT_SCALE));
        }
        Ok(())
    }

    fn amount_of(&self, name: &str, amount: Amount) -> QuotaAmount {
        QuotaAmount {
            name: name.into(),
            resource: quota::quota_resource(&self.profiles, name),
            amount,
            resembles: None,
        }
    }
}

/// A setting that orders work and limits nothing, and that we do not follow.
fn unread_field(api: QueueApi, spec: &QueueSpec) -> Option<&'static str> {
    let usual_priority = if api == QueueApi::Kai { KAI_PRIORITY } else { 0 };
    let fields = [
        ("priority", spec.priority.is_some_and(|own| own != usual_priority)),
        ("dequeueStrategy: fifo", &*spec.dequeue_strategy == "fifo"),
    ];
    fields.into_iter().find_map(|(field, is_set)| is_set.then_some(field))
}
