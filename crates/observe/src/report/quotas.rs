//! The tree of elastic quotas, and the caps on namespaces.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use stowage_api::wording;
use stowage_core::device::WHOLE_CARD;
use stowage_core::model::{Amount, Name};
use stowage_core::quota::{QuotaProblem, QuotaReport, QuotaResourceReport};
use stowage_core::snapshot::Snapshot;

/// One ElasticQuota or ResourceQuota, with its usage.
#[derive(Clone, Debug, Serialize)]
pub struct QuotaRow {
    /// The quota's name; `NAMESPACE/NAME` for the kinds whose names are unique only in a namespace.
    pub name: Name,
    /// The kind of its object.
    pub kind: QuotaKind,
    /// The name of its parent in the quota tree.
    pub parent: Option<Name>,
    /// How many ancestors it has in the quota tree.
    pub depth: usize,
    /// Whether it has no problem for which pods wait.
    #[serde(skip)]
    pub is_valid: bool,
    /// What is wrong with it.
    pub problem: Option<String>,
    /// The resources that it names.
    pub resources: Vec<QuotaResourceRow>,
}

/// The kind of a quota's object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum QuotaKind {
    /// It has a guarantee and a cap.
    ElasticQuota,
    /// It caps a namespace.
    ResourceQuota,
}

/// One resource of one quota: millicores of CPU, MiB of card memory, thousandths of a card, otherwise bytes
/// or pieces. JSON has cards as whole or decimal numbers.
#[derive(Clone, Debug)]
pub struct QuotaResourceRow {
    /// The resource's name, such as `nvidia.com/gpu`.
    pub resource: Name,
    /// The sum of the requests of pods that are on a node.
    pub used: Amount,
    /// The same sum with the waiting pods added.
    pub wanted: Amount,
    /// The amount that is guaranteed to the quota.
    pub min: Amount,
    /// The most that the quota may use, borrowing included; `None` for no limit.
    pub max: Option<Amount>,
    is_in_thousandths: bool,
}

impl QuotaResourceRow {
    /// What is used beyond the guarantee.
    pub fn borrowed(&self) -> Amount {
        (self.used - self.min).max(0)
    }
}

impl Serialize for QuotaResourceRow {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut row = to.serialize_map(None)?;
        row.serialize_entry("resource", &self.resource)?;
        let is_in_thousandths = self.is_in_thousandths;
        for (key, amount) in [
            ("used", Some(self.used)),
            ("wanted", Some(self.wanted)),
            ("min", Some(self.min)),
            ("max", self.max),
        ] {
            row.serialize_entry(
                key,
                &amount.map(|amount| QuotaAmount { amount, is_in_thousandths }),
            )?;
        }
        row.end()
    }
}

/// An amount in JSON, where cards are whole or decimal numbers, as in a quota's manifest.
#[derive(Clone, Debug)]
pub(super) struct QuotaAmount {
    pub amount: Amount,
    pub is_in_thousandths: bool,
}

impl Serialize for QuotaAmount {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let unit = if self.is_in_thousandths { WHOLE_CARD } else { 1 };
        if self.amount % unit == 0 {
            (self.amount / unit).serialize(to)
        } else {
            (self.amount as f64 / unit as f64).serialize(to)
        }
    }
}

/// The elastic quotas, each followed by its children, and then the caps on namespaces.
pub fn quotas(snapshot: &Snapshot) -> Vec<QuotaRow> {
    let mut children = BTreeMap::<Option<&Name>, Vec<&QuotaReport>>::new();
    for quota in &snapshot.quotas {
        children.entry(quota.parent.as_ref()).or_default().push(quota);
    }
    children.values_mut().for_each(|siblings| siblings.sort_by(|a, b| b.name.cmp(&a.name)));
    let top = children.remove(&None).into_iter().flatten();
    let mut ahead: Vec<_> = top.map(|quota| (quota, 0)).collect();
    let mut rows = Vec::new();
    while let Some((quota, depth)) = ahead.pop() {
        if quota.problem != Some(QuotaProblem::DuplicateName) {
            let below = children.remove(&Some(&quota.name)).into_iter().flatten();
            ahead.extend(below.map(|child| (child, depth + 1)));
        }
        rows.push(QuotaRow {
            name: quota.name.clone(),
            kind: QuotaKind::ElasticQuota,
            parent: quota.parent.clone(),
            depth,
            is_valid: quota.is_valid(),
            problem: quota.problem.as_ref().map(wording::quota_problem),
            resources: resources(&quota.resources),
        });
    }
    rows.extend(snapshot.caps.iter().map(|cap| QuotaRow {
        name: cap.name.clone(),
        kind: QuotaKind::ResourceQuota,
        parent: None,
        depth: 0,
        is_valid: true,
        problem: None,
        resources: resources(&cap.resources),
    }));
    rows
}

fn resources(reports: &[QuotaResourceReport]) -> Vec<QuotaResourceRow> {
    let resource = |report: &QuotaResourceReport| QuotaResourceRow {
        resource: report.resource.clone(),
        used: report.used,
        wanted: report.request,
        min: report.min,
        max: report.max,
        is_in_thousandths: report.is_in_thousandths,
    };
    reports.iter().map(resource).collect()
}
