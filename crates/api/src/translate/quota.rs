//! Elastic quotas, and resource quotas on device memory and cores.

use stowage_core::device::KindId;
use stowage_core::model::{Name, ObjectKey};
use stowage_core::quota::{ElasticQuota, Measure, NamespaceCap, QuotaAmount, QuotaResource};

use super::Translator;
use crate::objects::{self, Meta, QuotaApi, ResourceQuota, TextMap};
use crate::protocol::koordinator;
use crate::quantity::{self, Quantity};
use crate::request::mebibytes;

const PARENT: &str = "quota.scheduling.koordinator.sh/parent";
const IS_PARENT: &str = "quota.scheduling.koordinator.sh/is-parent";
const LENDS: &str = "quota.scheduling.koordinator.sh/allow-lent-resource";
const WEIGHT: &str = "quota.scheduling.koordinator.sh/shared-weight";
const NAMESPACES: &str = "quota.scheduling.koordinator.sh/namespaces";
const ROOT: &str = "koordinator-root-quota";
/// Koordinator makes these itself. They limit nothing, and their pods count as having no quota.
const BUILT_IN: [&str; 3] = [ROOT, "koordinator-default-quota", "koordinator-system-quota"];

/// The id under which the core knows an elastic quota.
pub fn quota_id(api: QuotaApi, key: &ObjectKey) -> Name {
    let group = match api {
        QuotaApi::Sigs => "scheduling.sigs.k8s.io",
        QuotaApi::XK8s => "scheduling.x-k8s.io",
    };
    format!("{group}/{key}").into()
}

/// The name of a pod's quota, unless it is one that limits nothing.
pub(super) fn named_by(meta: &Meta) -> Option<Name> {
    let name = meta.labels.get("quota.scheduling.koordinator.sh/name")?;
    (!BUILT_IN.contains(&name)).then(|| name.into())
}

/// A quota's name, parent and namespaces, which are known even if its amounts cannot be read.
pub(super) fn identity(api: QuotaApi, meta: &Meta) -> ElasticQuota {
    let Meta { name, namespace, labels, .. } = meta;
    ElasticQuota {
        // Quotas of this API are identified by their namespace, so their names may repeat.
        name: if api == QuotaApi::XK8s { meta.key().to_string().into() } else { name.0.clone() },
        parent: labels
            .get(PARENT)
            .filter(|parent| !parent.is_empty() && *parent != ROOT)
            .map(Name::from),
        home: (api == QuotaApi::XK8s || name == namespace).then(|| namespace.0.clone()),
        is_parent: labels.get(IS_PARENT) == Some("true"),
        does_not_lend: labels.get(LENDS) == Some("false"),
        ..ElasticQuota::default()
    }
}

impl Translator {
    pub(super) fn elastic_quota(
        &self,
        api: QuotaApi,
        object: &objects::ElasticQuota,
    ) -> ElasticQuota {
        let mut quota = identity(api, &object.metadata);
        if !BUILT_IN.contains(&&*quota.name) {
            quota.unreadable = self.fill_in(&mut quota, object).err().map(Name::from);
        }
        quota
    }

    fn fill_in(
        &self,
        quota: &mut ElasticQuota,
        object: &objects::ElasticQuota,
    ) -> Result<(), String> {
        let annotations = &object.metadata.annotations;
        if let Some(list) = annotations.get(NAMESPACES) {
            let malformed = |_| format!("{NAMESPACES} is not a JSON list of namespaces");
            quota.namespaces = serde_json::from_str(list).map_err(malformed)?;
        }
        quota.min = self.quota_amounts(&object.spec.min)?;
        quota.max = self.quota_amounts(&object.spec.max)?;
        let weights = annotations.get(WEIGHT).and_then(|json| serde_json::from_str(json).ok());
        let weights = weights.and_then(|weights| self.quota_amounts(&weights).ok());
        quota.weight = weights.filter(|all| all.iter().any(|w| w.amount > 0)).unwrap_or_default();
        Ok(())
    }

    /// Kubernetes itself enforces everything else in a resource quota.
    pub(super) fn namespace_cap(&self, quota: &ResourceQuota) -> Option<NamespaceCap> {
        let caps = quota.spec.hard.iter().filter_map(|(key, text)| {
            let cap = self.quota_amount(key.strip_prefix("limits.")?, text).ok()?;
            let is_share =
                matches!(cap.resource, QuotaResource::Device { measure, .. } if measure != Measure::Count);
            is_share.then_some(cap)
        });
        Some(NamespaceCap(caps.collect())).filter(|cap| !cap.0.is_empty())
    }

    fn quota_amounts(&self, list: &TextMap) -> Result<Vec<QuotaAmount>, String> {
        list.iter().map(|(name, text)| self.quota_amount(name, text)).collect()
    }

    fn quota_amount(&self, name: &str, text: &str) -> Result<QuotaAmount, String> {
        let resource = self.resource(name);
        let amount = match resource {
            QuotaResource::Device { kind, measure: Measure::Memory, .. } => Quantity::parse(text)
                .map(|quantity| match name {
                    koordinator::MEMORY => quantity::ceil_div(quantity.units(), 1 << 20),
                    _ => mebibytes(&self.profiles[kind.0], quantity),
                }),
            _ => quantity::amount(name, text),
        };
        let amount = amount.map_err(|error| format!("{name}: {error}"))?;
        Ok(QuotaAmount { name: name.into(), resource, amount })
    }

    /// A device's resource may be followed by a dot and a model: `example.com/gpu.X100`.
    fn resource(&self, name: &str) -> QuotaResource {
        let matching = self.profiles.iter().enumerate().flat_map(|(kind, profile)| {
            let names = &profile.resources;
            let borrowed = |name| names.koordinator.then_some(name);
            let measures = [
                (Some(&*names.count), Measure::Count),
                (names.memory.as_deref(), Measure::Memory),
                (names.cores.as_deref(), Measure::Cores),
                (borrowed(koordinator::SHARED), Measure::Count),
                (borrowed(koordinator::MEMORY), Measure::Memory),
                (borrowed(koordinator::RATIO), Measure::MemoryPercent),
                (borrowed(koordinator::GPU), Measure::MemoryPercent),
                (borrowed(koordinator::CORES), Measure::Cores),
            ];
            measures.into_iter().filter_map(move |(prefix, measure)| {
                let rest = name.strip_prefix(prefix?)?;
                let model =
                    if rest.is_empty() { None } else { Some(rest.strip_prefix('.')?.into()) };
                Some((rest.len(), QuotaResource::Device { kind: KindId(kind), measure, model }))
            })
        });
        let closest = matching.min_by_key(|(unmatched, _)| *unmatched);
        closest.map_or_else(|| QuotaResource::Plain(name.into()), |(_, resource)| resource)
    }
}
