//! Elastic quotas under Koordinator's names, and caps on namespaces under HAMi's.

use std::collections::{BTreeMap, BTreeSet};

use stowage_api::protocol::koordinator;
use stowage_core::model::{Amount, Name};
use stowage_core::quota::{CapReport, QuotaReport, QuotaResourceReport};

use super::cards::ZONE;
use super::writer::{GaugeWriter, Label};
use crate::Snapshot;

type Field = (&'static str, fn(&QuotaResourceReport) -> Option<Amount>);

const SPEC: [Field; 2] = [("min", |entry| Some(entry.min)), ("max", |entry| entry.max)];
const STATUS: [Field; 6] = [
    SPEC[0],
    SPEC[1],
    ("used", |entry| Some(entry.used)),
    ("request", |entry| Some(entry.request)),
    ("runtime", |entry| Some(entry.runtime)),
    ("non-preemptible-used", |entry| Some(entry.protected)),
];

pub(super) fn write(writer: &mut GaugeWriter, snapshot: &Snapshot) {
    // Two quotas of one name would make the same series twice.
    let mut by_name: BTreeMap<&Name, &QuotaReport> = BTreeMap::new();
    for quota in &snapshot.quotas {
        by_name.entry(&quota.name).or_insert(quota);
    }
    writer.begin("scheduler_elastic_quota_spec", "An elastic quota's guarantee and cap");
    write_fields(writer, &by_name, &SPEC);
    writer.begin("scheduler_elastic_quota_status", "An elastic quota's bounds, use and share");
    write_fields(writer, &by_name, &STATUS);

    let invalid = snapshot.quotas.iter().filter(|quota| !quota.is_valid());
    let invalid: BTreeSet<&Name> = invalid.map(|quota| &quota.name).collect();
    writer.begin("stowage_quota_valid", "0 for an elastic quota that cannot be used, else 1");
    for name in by_name.into_keys() {
        let label: Label<'_> = ("name", name);
        writer.add([label], u8::from(!invalid.contains(name)));
    }
    write_caps(writer, &snapshot.caps);
}

fn write_fields(
    writer: &mut GaugeWriter,
    quotas: &BTreeMap<&Name, &QuotaReport>,
    fields: &[Field],
) {
    let parents: BTreeSet<&Name> = quotas.values().filter_map(|it| it.parent.as_ref()).collect();
    for (name, quota) in quotas {
        let (is_parent, parent) = (parents.contains(name), quota.parent.as_deref().unwrap_or(""));
        for entry in &quota.resources {
            for (field, amount) in fields {
                let labels: [Label<'_>; 6] = [
                    ("name", name),
                    ("resource", &entry.resource),
                    ("tree", &""),
                    ("is_parent", &is_parent),
                    ("parent", &parent),
                    ("field", field),
                ];
                match amount(entry) {
                    Some(amount) if entry.is_in_thousandths => {
                        writer.add(labels, amount as f64 / 1000.0)
                    }
                    Some(amount) => {
                        writer.add(labels, amount.saturating_mul(unit(&entry.resource)))
                    }
                    None => {}
                }
            }
        }
    }
}

/// The core counts all card memory in MiB, and Koordinator's resource for it is in bytes.
fn unit(resource: &str) -> Amount {
    let model = resource.strip_prefix(koordinator::MEMORY);
    if model.is_some_and(|model| model.is_empty() || model.starts_with('.')) { 1 << 20 } else { 1 }
}

/// HAMi's `quota_name` is the resource. Of several caps on one, the tightest is shown.
fn write_caps(writer: &mut GaugeWriter, caps: &[CapReport]) {
    let mut tightest: BTreeMap<(&Name, &Name), [Amount; 2]> = BTreeMap::new();
    for CapReport { namespace, resources, .. } in caps {
        for entry in resources {
            let Some(max) = entry.max else { continue };
            let known = tightest.entry((namespace, &entry.resource)).or_insert([max, entry.used]);
            known[0] = max.min(known[0]);
        }
    }
    let gauges = [
        ("hami_resource_quota_limit", "A namespace's cap on a resource of cards"),
        ("hami_resource_quota_used", "What a namespace's pods hold of a resource that is capped"),
    ];
    for (column, (name, help)) in gauges.into_iter().enumerate() {
        writer.begin(name, help);
        for ((namespace, resource), figures) in &tightest {
            let labels: [Label<'_>; 3] = [("namespace", namespace), ("quota_name", resource), ZONE];
            writer.add(labels, figures[column].saturating_mul(unit(resource)));
        }
    }
}
