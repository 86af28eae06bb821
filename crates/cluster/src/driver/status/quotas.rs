//! Writes on each elastic quota and queue what it uses, and what is wrong with it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stowage_api::objects::{Meta, Object, ObjectKind, QueueApi, QuotaApi, TextMap};
use stowage_api::{keys, peers, quantity, translate, wording};
use stowage_core::model::{Amount, Moment, Name, ObjectKey};
use stowage_core::quota::{QuotaReport, QuotaResourceReport};

use crate::driver::events::Occurrence;
use crate::driver::handle::Handle;
use crate::driver::work_queue::{Job, Step};
use crate::protocol::{Call, Now, ObjectRef, Outcome, ResourceVersion, Response};

const MIN_INTERVAL: Duration = Duration::from_secs(1);
const PROBLEM_ANNOTATION: &str = "stowage.dev/problem";
type Column = fn(&QuotaResourceReport) -> Amount;
const KOORDINATOR_ANNOTATIONS: [(&str, Column); 3] = [
    ("quota.scheduling.koordinator.sh/request", |entry| entry.request),
    ("quota.scheduling.koordinator.sh/runtime", |entry| entry.runtime),
    ("quota.scheduling.koordinator.sh/non-preemptible-used", |entry| entry.protected),
];

const HAS_KOORDINATOR_ANNOTATIONS: ObjectKind = ObjectKind::ElasticQuota(QuotaApi::Sigs);
const USED: Column = |entry| entry.used;

type Fields = BTreeMap<String, String>;

/// The resource lists in the status of a kind.
fn lists_of(kind: ObjectKind) -> &'static [(&'static str, Column)] {
    match kind {
        ObjectKind::Queue(QueueApi::Volcano) => &[("allocated", USED)],
        ObjectKind::Queue(QueueApi::Kai) => &[
            ("allocated", USED),
            ("allocatedNonPreemptible", |entry| entry.protected),
            ("requested", |entry| entry.request),
        ],
        _ => &[("used", USED)],
    }
}

/// The parts of a quota that we write.
#[derive(Clone, Default, PartialEq)]
struct QuotaStatus {
    /// Parallel to [`lists_of`] its kind.
    lists: Vec<Fields>,
    annotations: Fields,
}

struct Quota {
    kind: ObjectKind,
    target: ObjectRef,
    /// The newest status that is known to be on the object, and the version that it is from.
    current: QuotaStatus,
    version: ResourceVersion,
    wanted: Option<QuotaStatus>,
    next_write: Moment,
}

#[derive(Default)]
pub(crate) struct QuotaStatusWriter {
    by_id: BTreeMap<Name, Quota>,
    /// The core's generation when the quotas were last counted.
    counted_generation: u64,
    next_recount: Moment,
}

impl QuotaStatus {
    fn of(kind: ObjectKind, report: &QuotaReport, handle: &Handle) -> Self {
        let gpu = peers::gpu_resources(handle.translator().profiles());
        let gpu = gpu.filter(|_| kind == ObjectKind::Queue(QueueApi::Kai));
        let column = |column: Column| -> Fields {
            let field = |entry: &QuotaResourceReport| match gpu {
                // KAI counts in cards, of which a percent is ten thousandths.
                Some(names) if names.memory_percent.as_deref() == Some(&entry.resource) => {
                    (names.count.clone(), quantity::format_thousandths(10 * column(entry)))
                }
                _ if entry.is_in_thousandths => {
                    (entry.resource.to_string(), quantity::format_thousandths(column(entry)))
                }
                _ => (entry.resource.to_string(), quantity::format(&entry.resource, column(entry))),
            };
            report.resources.iter().map(field).collect()
        };
        let problem = report.problem.as_ref().map(wording::quota_problem);
        let koordinator =
            KOORDINATOR_ANNOTATIONS.into_iter().filter(|_| kind == HAS_KOORDINATOR_ANNOTATIONS);
        let annotations = koordinator
            .map(|(key, amount)| (key.to_owned(), json!(column(amount)).to_string()))
            .chain(problem.map(|problem| (PROBLEM_ANNOTATION.to_owned(), problem)));
        let lists = lists_of(kind).iter().map(|(_, amount)| column(*amount)).collect();
        Self { lists, annotations: annotations.collect() }
    }
}

/// The merge patch that turns `current` into `wanted`.
fn difference(current: &Fields, wanted: &Fields) -> Map<String, Value> {
    let differing =
        current.keys().chain(wanted.keys()).filter(|it| current.get(*it) != wanted.get(*it));
    differing.map(|key| (key.clone(), json!(wanted.get(key)))).collect()
}

fn merge(fields: &mut Fields, patch: &Value) {
    for (key, value) in patch.as_object().into_iter().flatten() {
        match value.as_str() {
            Some(value) => fields.insert(key.clone(), value.to_owned()),
            None => fields.remove(key),
        };
    }
}

impl QuotaStatusWriter {
    /// Passes over other kinds, and the queues of a peer whose place we do not take. `object` is
    /// `None` if it cannot be read.
    pub fn update(
        &mut self,
        kind: ObjectKind,
        meta: &Meta,
        object: Option<&Object>,
        handle: &Handle,
    ) {
        match kind {
            ObjectKind::ElasticQuota(_) => {}
            ObjectKind::Queue(QueueApi::Volcano) if handle.is_ours(keys::VOLCANO_SCHEDULER) => {}
            ObjectKind::Queue(QueueApi::Kai) if handle.is_ours(keys::KAI_SCHEDULER) => {}
            _ => return,
        }
        let lists: &[&TextMap] = match object {
            Some(Object::ElasticQuota(_, own)) => &[&own.status.used],
            Some(Object::Queue(_, own)) => &[
                &own.status.allocated,
                &own.status.allocated_non_preemptible,
                &own.status.requested,
            ],
            _ => &[],
        };
        let list = |at: usize| -> Fields {
            let amounts = lists.get(at).into_iter().flat_map(|list| list.iter());
            amounts.map(|(name, amount)| (name.to_string(), amount.to_string())).collect()
        };
        let (id, version) = (translate::quota_id(kind, &meta.key()), ResourceVersion::of(meta));
        let quota = self.by_id.entry(id).or_insert_with(|| Quota {
            kind,
            target: ObjectRef::of(meta),
            current: QuotaStatus::default(),
            version,
            wanted: None,
            next_write: Moment::ZERO,
        });
        if version >= quota.version {
            let koordinator =
                KOORDINATOR_ANNOTATIONS.iter().filter(|_| kind == HAS_KOORDINATOR_ANNOTATIONS);
            let keys = koordinator.map(|(key, _)| *key).chain([PROBLEM_ANNOTATION]);
            let annotation = |key: &str| Some((key.into(), meta.annotations.get(key)?.into()));
            quota.version = version;
            quota.current = QuotaStatus {
                lists: (0..lists_of(kind).len()).map(list).collect(),
                annotations: keys.filter_map(annotation).collect(),
            };
        }
    }

    /// Asks the core for every quota's usage, which is too costly to do after each change.
    pub fn recount(&mut self, handle: &mut Handle) -> Option<Step> {
        let now = handle.now().moment;
        if self.by_id.is_empty() || self.counted_generation == handle.core_generation() {
            return None;
        } else if now < self.next_recount {
            return Some(Step::Sleep(Some(self.next_recount)));
        }
        (self.counted_generation, self.next_recount) =
            (handle.core_generation(), now + MIN_INTERVAL);
        for report in handle.core_mut().quota_reports() {
            let Some(quota) = self.by_id.get_mut(&report.id) else { continue };
            let wanted = QuotaStatus::of(quota.kind, &report, handle);
            if wanted != quota.current {
                handle.enqueue(Job::QuotaStatus(report.id));
            }
            let known =
                quota.wanted.as_ref().unwrap_or(&quota.current).annotations.get(PROBLEM_ANNOTATION);
            if let Some(problem) =
                wanted.annotations.get(PROBLEM_ANNOTATION).filter(|it| Some(*it) != known)
            {
                handle.warning_event(Occurrence {
                    kind: quota.kind,
                    object: quota.target.clone(),
                    reason: "InvalidQuota",
                    dedup_key: problem,
                    message: problem.clone(),
                });
            }
            quota.wanted = Some(wanted);
        }
        None
    }

    pub fn remove(&mut self, kind: ObjectKind, key: &ObjectKey) {
        self.by_id.remove(&translate::quota_id(kind, key));
    }

    pub fn footprint(&self) -> usize {
        self.by_id.len()
    }

    pub fn advance(&mut self, id: &Name, now: Now) -> Option<Step> {
        let quota = self.by_id.get_mut(id)?;
        let wanted = quota.wanted.as_ref().filter(|wanted| **wanted != quota.current)?;
        if now.moment < quota.next_write {
            return Some(Step::Sleep(Some(quota.next_write)));
        }
        quota.next_write = now.moment + MIN_INTERVAL;

        let (kind, object) = (quota.kind, quota.target.clone());
        let lists = lists_of(kind).iter().zip(quota.current.lists.iter().zip(&wanted.lists));
        let status: Value = lists
            .map(|((name, _), (current, wanted))| (*name, difference(current, wanted)))
            .collect();
        let annotations = difference(&quota.current.annotations, &wanted.annotations);
        // A write to the status subresource ignores annotations, and any other ignores the status.
        let has_subresource = kind != ObjectKind::ElasticQuota(QuotaApi::Sigs);
        let through_status = has_subresource && annotations.is_empty();
        let patch = match has_subresource {
            true if through_status => json!({"status": status}),
            true => json!({"metadata": {"annotations": annotations}}),
            false => json!({"metadata": {"annotations": annotations}, "status": status}),
        };
        Some(Step::Send(Call::Patch { kind, object, through_status, patch }))
    }

    pub fn reply(&mut self, id: &Name, call: &Call, outcome: &Outcome) {
        if let Some(quota) = self.by_id.get_mut(id)
            && let Call::Patch { patch, .. } = call
            && let Outcome::Done(Response::Written(version)) = *outcome
            && version >= quota.version
        {
            quota.version = version;
            for ((name, _), list) in lists_of(quota.kind).iter().zip(&mut quota.current.lists) {
                merge(list, &patch["status"][name]);
            }
            merge(&mut quota.current.annotations, &patch["metadata"]["annotations"]);
        }
    }
}
