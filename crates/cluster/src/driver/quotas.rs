//! Writes on each elastic quota what it uses, and what is wrong with it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Map, Value, json};
use stowage_api::objects::{Meta, ObjectKind, QuotaApi, TextMap};
use stowage_api::{quantity, translate, wording};
use stowage_core::model::{Amount, Moment, Name, ObjectKey};
use stowage_core::quota::{QuotaLine, QuotaReport};

use super::agenda::Job;
use super::{Driver, Step};
use crate::protocol::{Answer, Call, Now, Outcome, Target, Version};

const PAUSE: Duration = Duration::from_secs(1);
const PROBLEM: &str = "stowage.dev/problem";
type Column = fn(&QuotaLine) -> Amount;
const KOORDINATOR_ANNOTATIONS: [(&str, Column); 3] = [
    ("quota.scheduling.koordinator.sh/request", |line| line.request),
    ("quota.scheduling.koordinator.sh/runtime", |line| line.runtime),
    ("quota.scheduling.koordinator.sh/non-preemptible-used", |line| line.protected),
];

type Fields = BTreeMap<String, String>;

/// The parts of a quota that we write.
#[derive(Clone, Default, PartialEq)]
struct Figures {
    used: Fields,
    annotations: Fields,
}

struct Quota {
    api: QuotaApi,
    target: Target,
    /// The newest that is known to be on the object, and the version that it is from.
    shown: Figures,
    version: Version,
    wanted: Option<Figures>,
    next_write: Moment,
}

#[derive(Default)]
pub(super) struct Quotas {
    by_id: BTreeMap<Name, Quota>,
    tally_is_due: bool,
    next_tally: Moment,
}

impl Figures {
    fn of(api: QuotaApi, report: &QuotaReport) -> Self {
        let column = |column: Column| -> Fields {
            let field = |line: &QuotaLine| {
                (line.resource.to_string(), quantity::format(&line.resource, column(line)))
            };
            report.lines.iter().map(field).collect()
        };
        let problem = report.problem.as_ref().map(wording::quota_problem);
        let koordinator = KOORDINATOR_ANNOTATIONS.into_iter().filter(|_| api == QuotaApi::Sigs);
        let annotations = koordinator
            .map(|(key, amount)| (key.to_owned(), json!(column(amount)).to_string()))
            .chain(problem.map(|problem| (PROBLEM.to_owned(), problem)));
        Self { used: column(|line| line.used), annotations: annotations.collect() }
    }
}

/// The merge patch that turns `shown` into `wanted`.
fn difference(shown: &Fields, wanted: &Fields) -> Map<String, Value> {
    let differing =
        shown.keys().chain(wanted.keys()).filter(|it| shown.get(*it) != wanted.get(*it));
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

impl Quotas {
    pub fn forget(&mut self, api: QuotaApi, key: &ObjectKey) {
        self.by_id.remove(&translate::quota_id(api, key));
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn advance(&mut self, id: &Name, now: Now) -> Option<Step> {
        let quota = self.by_id.get_mut(id)?;
        let wanted = quota.wanted.as_ref().filter(|wanted| **wanted != quota.shown)?;
        if now.moment < quota.next_write {
            return Some(Step::Sleep(Some(quota.next_write)));
        }
        quota.next_write = now.moment + PAUSE;

        let used = difference(&quota.shown.used, &wanted.used);
        let annotations = difference(&quota.shown.annotations, &wanted.annotations);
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

    pub fn replied(&mut self, id: &Name, call: &Call, outcome: &Outcome) {
        if let Some(quota) = self.by_id.get_mut(id)
            && let Call::PatchCustom { patch, .. } = call
            && let Outcome::Done(Answer::Written(version)) = *outcome
            && version >= quota.version
        {
            quota.version = version;
            merge(&mut quota.shown.used, &patch["status"]["used"]);
            merge(&mut quota.shown.annotations, &patch["metadata"]["annotations"]);
        }
    }
}

impl Driver {
    pub(super) fn quota_present(&mut self, api: QuotaApi, meta: &Meta, used: TextMap) {
        let (id, version) = (translate::quota_id(api, &meta.key()), Version::of(meta));
        let quota = self.quotas.by_id.entry(id).or_insert_with(|| Quota {
            api,
            target: Target::of(meta),
            shown: Figures::default(),
            version,
            wanted: None,
            next_write: Moment::ZERO,
        });
        if version >= quota.version {
            let koordinator = KOORDINATOR_ANNOTATIONS.iter().filter(|_| api == QuotaApi::Sigs);
            let keys = koordinator.map(|(key, _)| *key).chain([PROBLEM]);
            let annotation = |key: &str| Some((key.into(), meta.annotations.get(key)?.into()));
            quota.version = version;
            quota.shown = Figures {
                used: used.iter().map(|(name, it)| (name.to_string(), it.to_string())).collect(),
                annotations: keys.filter_map(annotation).collect(),
            };
        }
    }

    pub(super) fn quotas_may_have_changed(&mut self) {
        if !self.quotas.by_id.is_empty() {
            self.quotas.tally_is_due = true;
            self.wake(Job::TallyQuotas);
        }
    }

    /// Asks the core for every quota's figures, which is too dear to do after each change.
    pub(super) fn tally_quotas(&mut self) -> Option<Step> {
        if !self.quotas.tally_is_due {
            return None;
        } else if self.now.moment < self.quotas.next_tally {
            return Some(Step::Sleep(Some(self.quotas.next_tally)));
        }
        (self.quotas.tally_is_due, self.quotas.next_tally) = (false, self.now.moment + PAUSE);
        for report in self.core.quota_reports() {
            let Some(quota) = self.quotas.by_id.get_mut(&report.id) else { continue };
            let wanted = Figures::of(quota.api, &report);
            let known = quota.wanted.as_ref().unwrap_or(&quota.shown).annotations.get(PROBLEM);
            let new_problem = wanted.annotations.get(PROBLEM).filter(|it| Some(*it) != known);
            let new_problem = new_problem.cloned();
            if wanted != quota.shown {
                self.agenda.wake(Job::Quota(report.id));
            }
            quota.wanted = Some(wanted);
            if let Some(problem) = new_problem {
                let (kind, target) = (ObjectKind::ElasticQuota(quota.api), quota.target.clone());
                self.complain(kind, target, "InvalidQuota", &problem, problem.clone());
            }
        }
        None
    }
}
