//! Elastic quotas, and resource quotas on device memory and cores.

use stowage_core::device::KindId;
use stowage_core::model::{Amount, Name, ObjectKey};
use stowage_core::quota::{
    ElasticQuota, Measure, ModelFilter, NamespaceCap, OpenTo, QuotaAmount, QuotaProblem,
    QuotaResource, Scope,
};

use super::{Translator, minimum_runtime, selector};
use crate::objects::{self, Meta, ObjectKind, QuotaApi, ResourceQuota, Text, TextMap};
use crate::profile::Profile;
use crate::protocol::koordinator;
use crate::quantity::{self, Quantity};
use crate::request::mebibytes;
use crate::{keys, limits, peers, spelling};

const PARENT: &str = "quota.scheduling.koordinator.sh/parent";
const IS_PARENT: &str = "quota.scheduling.koordinator.sh/is-parent";
const LENDS: &str = "quota.scheduling.koordinator.sh/allow-lent-resource";
const WEIGHT: &str = "quota.scheduling.koordinator.sh/shared-weight";
const NAMESPACES: &str = "quota.scheduling.koordinator.sh/namespaces";
const ROOT: &str = "koordinator-root-quota";
const DEFAULT: &str = "koordinator-default-quota";
/// Koordinator makes these itself. Naming one of them is the same as naming none.
const BUILT_IN: [&str; 3] = [ROOT, DEFAULT, "koordinator-system-quota"];
/// Koordinator writes a fifth of the largest integer where it means no limit.
const AS_GOOD_AS_UNLIMITED: Amount = 1 << 60;

/// The id under which the core knows an elastic quota or a queue.
pub fn quota_id(kind: ObjectKind, key: &ObjectKey) -> Name {
    format!("{}/{key}", kind.group()).into()
}

/// The quota that a pod asks to be charged to.
pub(super) fn named_by(meta: &Meta) -> Option<Name> {
    let name = meta.labels.get(keys::QUOTA)?;
    (!name.is_empty() && !BUILT_IN.contains(&name)).then(|| name.into())
}

/// A quota's name, parent and namespaces, which are known even if its amounts cannot be read.
pub(super) fn identity(api: QuotaApi, meta: &Meta) -> ElasticQuota {
    let Meta { name, namespace, labels, annotations, .. } = meta;
    ElasticQuota {
        // Quotas of this API are identified by their namespace, so their names may repeat.
        name: if api == QuotaApi::XK8s { meta.key().to_string().into() } else { name.0.clone() },
        key: meta.key(),
        namespaces: annotations.get(NAMESPACES).map(names_in).unwrap_or_default(),
        open_to: annotations.get(keys::OPEN_TO).map(open_to).unwrap_or_default(),
        is_default: &**name == DEFAULT,
        parent: labels
            .get(PARENT)
            .filter(|parent| !parent.is_empty() && *parent != ROOT)
            .map(Name::from),
        home: (api == QuotaApi::XK8s || name == namespace).then(|| namespace.0.clone()),
        is_parent: labels.get(IS_PARENT) == Some("true"),
        ..ElasticQuota::default()
    }
}

/// The namespaces in a list, even if it is malformed. Its quota then cannot be used, and their pods
/// must wait rather than run without a cap.
fn names_in(list: &str) -> Vec<Name> {
    let words = list.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-');
    words.filter(|word| !word.is_empty()).map(|word| word.to_ascii_lowercase().into()).collect()
}

pub(super) fn open_to(text: &str) -> OpenTo {
    match serde_json::from_str::<Vec<Name>>(text) {
        Ok(namespaces) if !namespaces.iter().any(|name| &**name == "*") => {
            OpenTo::Namespaces(namespaces)
        }
        Err(_) if text.trim() != "*" => OpenTo::Unreadable(
            format!("{} is neither * nor a JSON list of namespaces", keys::OPEN_TO).into(),
        ),
        _ => OpenTo::All,
    }
}

/// The scopes of a resource quota. `None` if one of them selects something other than pods.
fn scopes(quota: &ResourceQuota) -> Option<Vec<Scope>> {
    let plain = quota.spec.scopes.iter().map(|name| (&**name, "Exists", &[] as &[Text]));
    let expressions = quota.spec.scope_selector.match_expressions.iter();
    let expressions = expressions.map(|own| (&*own.scope_name, &*own.operator, &*own.values));
    let mut scopes = Vec::new();
    for (name, operator, values) in plain.chain(expressions) {
        scopes.push(match name {
            "Terminating" | "NotTerminating" => Scope::Terminating(name == "Terminating"),
            "BestEffort" | "NotBestEffort" => Scope::BestEffort(name == "BestEffort"),
            "PriorityClass" => Scope::PriorityClass(selector::test(operator, values)),
            "CrossNamespacePodAffinity" => Scope::CrossNamespacePodAffinity,
            "VolumeAttributesClass" => return None,
            // A scope that is newer than we are must not lift the cap.
            _ => continue,
        });
    }
    Some(scopes)
}

/// A model's name with the letters put right that pass for digits, as in `H10O`.
fn with_digits(model: &str) -> String {
    let digit = |(position, letter)| match letter {
        'O' | 'o' if position > 0 => '0',
        'I' | 'l' if position > 0 => '1',
        other => other,
    };
    model.char_indices().map(digit).collect()
}

impl Translator {
    pub(super) fn elastic_quota(
        &self,
        api: QuotaApi,
        object: &objects::ElasticQuota,
    ) -> ElasticQuota {
        let mut quota = identity(api, &object.metadata);
        if quota.is_default || !BUILT_IN.contains(&&*quota.name) {
            let read = self.fill_in(&mut quota, object);
            quota.problem = read.err().map(|cause| QuotaProblem::Unreadable(cause.into()));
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
            serde_json::from_str::<Vec<Name>>(list).map_err(malformed)?;
        }
        quota.minimum_runtime = minimum_runtime::of_quota(&object.metadata)?;
        quota.min = self.quota_amounts(&object.spec.min)?;
        quota.max = self.quota_amounts(&object.spec.max)?;
        if object.metadata.labels.get(LENDS) == Some("false") {
            quota.unlent = quota.min.clone();
        }
        if quota.is_default {
            quota.max.retain(|cap| cap.amount < AS_GOOD_AS_UNLIMITED);
        }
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
                matches!(cap.resource, QuotaResource::Device { measure, .. } if !matches!(measure, Measure::Cards | Measure::Count));
            is_share.then_some(cap)
        });
        Some(NamespaceCap { max: caps.collect(), scopes: scopes(quota)? })
            .filter(|cap| !cap.max.is_empty())
    }

    pub(super) fn quota_amounts(&self, list: &TextMap) -> Result<Vec<QuotaAmount>, String> {
        limits::QUOTA_RESOURCES.check(list.iter().count())?;
        list.iter().map(|(name, text)| self.quota_amount(name, text)).collect()
    }

    fn quota_amount(&self, name: &str, text: &str) -> Result<QuotaAmount, String> {
        let resource = quota_resource(&self.profiles, name);
        let amount = match resource {
            QuotaResource::Device { kind, measure: Measure::Memory, .. } => Quantity::parse(text)
                .map(|quantity| match name {
                    koordinator::MEMORY => quantity::ceil_div(quantity.units(), 1 << 20),
                    _ => mebibytes(&self.profiles[kind.0], quantity),
                }),
            QuotaResource::Device { measure: Measure::Cards, .. } => quantity::thousandths(text),
            _ => quantity::amount(name, text),
        };
        let amount = amount.map_err(|error| format!("{name}: {error}"))?;
        let resembles = self.lookalike(name, &resource).filter(|other| other != name);
        let resembles =
            resembles.map(|other| (other.as_str().into(), quota_resource(&self.profiles, &other)));
        Ok(QuotaAmount { name: name.into(), resource, amount, resembles })
    }

    /// The resource that `name` could be a misspelling of.
    fn lookalike(&self, name: &str, resource: &QuotaResource) -> Option<String> {
        match resource {
            QuotaResource::Device { model, .. } => {
                let words = &model.as_ref()?.words;
                Some(name.strip_suffix(&**words)?.to_owned() + &with_digits(words))
            }
            QuotaResource::Claimed { class, capacity } => {
                let counted = spelling::likely(capacity.as_ref()?, ["devices", "memory", "cores"])?;
                Some(format!("{class}{}{counted}", keys::DEVICE_CLASS_QUOTA))
            }
            QuotaResource::Plain(_) => {
                // These prefixes belong in a ResourceQuota.
                let bare = ["requests.", "limits."].iter().find_map(|it| name.strip_prefix(it));
                let devices = self.profiles.iter().flat_map(|profile| profile.resources.all());
                let known = devices.chain(["cpu", "memory", "pods"]);
                spelling::likely(bare.unwrap_or(name), known).or(bare).map(str::to_owned)
            }
        }
    }
}

/// A device's resource may be followed by a dot and a model: `example.com/gpu.X100`.
pub fn quota_resource(profiles: &[Profile], name: &str) -> QuotaResource {
    if let Some((class, counted)) = name.split_once(keys::DEVICE_CLASS_QUOTA) {
        let capacity = (counted != "devices").then(|| counted.into());
        return QuotaResource::Claimed { class: class.into(), capacity };
    }
    let matching = profiles.iter().enumerate().flat_map(|(kind, profile)| {
        let names = &profile.resources;
        let borrowed = |name| names.koordinator.then_some(name);
        let volcano = |name| names.volcano_and_kai.then_some(name);
        let measures = [
            (Some(&*names.count), Measure::Cards),
            (names.memory.as_deref(), Measure::Memory),
            (names.cores.as_deref(), Measure::Cores),
            (names.memory_percent.as_deref(), Measure::MemoryPercent),
            (volcano(peers::VOLCANO_COUNT), Measure::Count),
            (volcano(peers::VOLCANO_MEMORY), Measure::Memory),
            (volcano(peers::VOLCANO_CORES), Measure::Cores),
            (borrowed(koordinator::SHARED), Measure::Count),
            (borrowed(koordinator::MEMORY), Measure::Memory),
            (borrowed(koordinator::RATIO), Measure::MemoryPercent),
            (borrowed(koordinator::GPU), Measure::MemoryPercent),
            (borrowed(koordinator::CORES), Measure::Cores),
        ];
        measures.into_iter().filter_map(move |(prefix, measure)| {
            let rest = name.strip_prefix(prefix?)?;
            let words = if rest.is_empty() { None } else { Some(rest.strip_prefix('.')?) };
            let model = words.map(|it| ModelFilter { words: it.into(), resource: name.into() });
            Some((rest.len(), QuotaResource::Device { kind: KindId(kind), measure, model }))
        })
    });
    let closest = matching.min_by_key(|(unmatched, _)| *unmatched);
    closest.map_or_else(|| QuotaResource::Plain(name.into()), |(_, resource)| resource)
}
