//! Writes on each elastic quota what it uses, and what is wrong with it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stowage_api::objects::{Meta, ObjectKind, QuotaApi, TextMap};
use stowage_api::{quantity, translate, wording};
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

type Fields = BTreeMap<String, String>;

/// The parts of a quota that we write.
#[derive(Clone, Default, PartialEq)]
struct QuotaStatus {
    used: Fields,
    annotations: Fields,
}

struct Quota {
    api: QuotaApi,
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
    fn of(api: QuotaApi, report: &QuotaReport) -> Self {
        let column = |column: Column| -> Fields {
            let field = |entry: &QuotaResourceReport| {
                (entry.resource.to_string(), quantity::format(&entry.resource, column(entry)))
            };
            report.resources.iter().map(field).collect()
        };
        let problem = report.problem.as_ref().map(wording::quota_problem);
        let koordinator = KOORDINATOR_ANNOTATIONS.into_iter().filter(|_| api == QuotaApi::Sigs);
        let annotations = koordinator
            .map(|(key, amount)| (key.to_owned(), json!(column(amount)).to_string()))
            .chain(problem.map(|problem| (PROBLEM_ANNOTATION.to_owned(), problem)));
        Self { used: column(|entry| entry.used), annotations: annotations.collect() }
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
    pub fn update(&mut self, api: QuotaApi, meta: &Meta, used: &TextMap) {
        let (id, version) = (translate::quota_id(api, &meta.key()), ResourceVersion::of(meta));
        let quota = self.by_id.entry(id).or_insert_with(|| Quota {
            api,
            target: ObjectRef::of(meta),
            current: QuotaStatus::default(),
            version,
            wanted: None,
            next_write: Moment::ZERO,
        });
        if version >= quota.version {
            let koordinator = KOORDINATOR_ANNOTATIONS.iter().filter(|_| api == QuotaApi::Sigs);
            let keys = koordinator.map(|(key, _)| *key).chain([PROBLEM_ANNOTATION]);
            let annotation = |key: &str| Some((key.into(), meta.annotations.get(key)?.into()));
            quota.version = version;
            quota.current = QuotaStatus {
                used: used.iter().map(|(name, it)| (name.to_string(), it.to_string())).collect(),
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
            let wanted = QuotaStatus::of(quota.api, &report);
            if wanted != quota.current {
                handle.enqueue(Job::QuotaStatus(report.id));
            }
            let known =
                quota.wanted.as_ref().unwrap_or(&quota.current).annotations.get(PROBLEM_ANNOTATION);
            if let Some(problem) =
                wanted.annotations.get(PROBLEM_ANNOTATION).filter(|it| Some(*it) != known)
            {
                handle.warning_event(Occurrence {
                    kind: ObjectKind::ElasticQuota(quota.api),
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

    pub fn remove(&mut self, api: QuotaApi, key: &ObjectKey) {
        self.by_id.remove(&translate::quota_id(api, key));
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

        let used = difference(&quota.current.used, &wanted.used);
        let annotations = difference(&quota.current.annotations, &wanted.annotations);
        // A write to the status subresource ignores annotations, and any other ignores the status.
        let through_status = quota.api == QuotaApi::XK8s && annotations.is_empty();
        let patch = match quota.api {
            QuotaApi::XK8s if through_status => json!({"status": {"used": used}}),
            QuotaApi::XK8s => json!({"metadata": {"annotations": annotations}}),
            QuotaApi::Sigs => {
                json!({"metadata": {"annotations": annotations}, "status": {"used": used}})
            }
        };
        let (kind, object) = (ObjectKind::ElasticQuota(quota.api), quota.target.clone());
        Some(Step::Send(Call::PatchCustom { kind, object, through_status, patch }))
    }

    pub fn reply(&mut self, id: &Name, call: &Call, outcome: &Outcome) {
        if let Some(quota) = self.by_id.get_mut(id)
            && let Call::PatchCustom { patch, .. } = call
            && let Outcome::Done(Response::Written(version)) = *outcome
            && version >= quota.version
        {
            quota.version = version;
            merge(&mut quota.current.used, &patch["status"]["used"]);
            merge(&mut quota.current.annotations, &patch["metadata"]["annotations"]);
        }
    }
}
