//! Turns one parsed object into the type of its kind.

use serde::Deserialize;
use serde_json::{Map, Value};
use stowage_api::objects::{
    LimitRange, Meta, Object, ObjectKind, ResourceClaimTemplate, RuntimeClass, Unreadable,
};

use super::operators;
use super::unknown_fields::{self, IgnoredFields};
use crate::pod_set::PodSet;

pub(crate) enum Item {
    Object(Object),
    PodSet(Box<PodSet>),
    ClaimTemplate(Box<ResourceClaimTemplate>),
    RuntimeClass(Box<RuntimeClass>),
    LimitRange(Box<LimitRange>),
    /// The PodGroup that an operator would write, unless the input has it.
    Generated(Object),
    /// What one workload stands for.
    Several(Vec<Item>),
    Warning(String),
    Unreadable(Box<Broken>),
    /// An object of this kind, which has no bearing on scheduling.
    Skipped(String),
    /// An object without a kind. The list around it may still give it one.
    Kindless(Map<String, Value>),
    /// Plain text or a number, where an object belongs.
    Stray,
}

/// An object that the API server would not accept.
pub(crate) struct Broken {
    pub kind: String,
    pub known_as: Option<ObjectKind>,
    pub meta: Meta,
    pub cause: Unreadable,
}

/// A kind that the simulator reads.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// One that the live scheduler watches too.
    Watched(ObjectKind),
    // Kinds that only the simulator reads, as it stands in for their controllers.
    ClaimTemplate,
    RuntimeClass,
    LimitRange,
    ReplicaSet,
    DaemonSet,
    VolcanoJob,
    RayJob,
}

impl Kind {
    pub fn all() -> impl Iterator<Item = Self> {
        let watched = ObjectKind::ALL.into_iter().map(Self::Watched);
        watched.chain([
            Self::ClaimTemplate,
            Self::RuntimeClass,
            Self::LimitRange,
            Self::DaemonSet,
            Self::ReplicaSet,
            Self::VolcanoJob,
            Self::RayJob,
        ])
    }

    /// Any version of the right API group will do, and so will none.
    pub fn of(object: &Map<String, Value>) -> Option<Self> {
        fn group(version: &str) -> Option<&str> {
            version.split_once('/').map(|(group, _)| group)
        }
        let (version, name) = (text(object, "apiVersion"), text(object, "kind"));
        Self::all().find(|kind| {
            let (own_version, own_name) = kind.names();
            let any_group =
                version.is_empty() || matches!(kind, Self::Watched(ObjectKind::PriorityClass));
            own_name.eq_ignore_ascii_case(name)
                && (any_group || group(own_version) == group(version))
        })
    }

    /// Its `apiVersion` and `kind`.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Watched(kind) => (kind.names().0, kind.names().1),
            Self::ClaimTemplate => ("resource.k8s.io/v1", "ResourceClaimTemplate"),
            Self::RuntimeClass => ("node.k8s.io/v1", "RuntimeClass"),
            Self::LimitRange => ("v1", "LimitRange"),
            Self::DaemonSet => ("apps/v1", "DaemonSet"),
            Self::ReplicaSet => ("apps/v1", "ReplicaSet"),
            Self::VolcanoJob => ("batch.volcano.sh/v1alpha1", "Job"),
            Self::RayJob => ("ray.io/v1", "RayJob"),
        }
    }

    /// The name under which the schema has its fields.
    pub fn type_name(self) -> &'static str {
        if let Self::VolcanoJob = self { "VolcanoJob" } else { self.names().1 }
    }

    fn is_namespaced(self) -> bool {
        match self {
            Self::Watched(kind) => kind.is_namespaced(),
            kind => !matches!(kind, Self::RuntimeClass),
        }
    }
}

impl Item {
    /// Reads an object, and adds to `ignored` the unknown fields that do not make it unreadable.
    pub(super) fn read(mut object: Map<String, Value>, ignored: &mut IgnoredFields) -> Self {
        if text(&object, "kind").is_empty() {
            return Self::Kindless(object);
        }
        let Some(kind) = Kind::of(&object) else { return Self::skipped(&object) };
        fill_in_names(&mut object, kind.is_namespaced());
        let checked = unknown_fields::check(kind.type_name(), &object, ignored);
        let object = Value::Object(object);
        let read = checked.and_then(|()| match kind {
            Kind::Watched(kind) if !matches!(kind, ObjectKind::Owner(_)) => {
                Object::read(kind, &object).map(Self::Object)
            }
            Kind::ClaimTemplate => Unreadable::deserialize(&object).map(Self::ClaimTemplate),
            Kind::RuntimeClass => Unreadable::deserialize(&object).map(Self::RuntimeClass),
            Kind::LimitRange => Unreadable::deserialize(&object).map(Self::LimitRange),
            workload => operators::expand(workload, &object).map(Self::Several),
        });
        read.unwrap_or_else(|cause| {
            Self::Unreadable(Box::new(Broken {
                kind: kind.names().1.to_owned(),
                known_as: if let Kind::Watched(kind) = kind { Some(kind) } else { None },
                meta: readable_metadata(&object["metadata"]),
                cause,
            }))
        })
    }

    /// A dump has the pods of such a workload anyway. One that is written by hand would go missing.
    fn skipped(object: &Map<String, Value>) -> Self {
        let warning = (makes_pods(object) && !is_from_cluster(object)).then(|| {
            let name = object.get("metadata").and_then(|meta| meta["name"].as_str()).unwrap_or_default();
            Self::Warning(format!("{} {name} cannot be simulated, so its pods are missing: write them as a Job or a Deployment", text(object, "kind")))
        });
        Self::Several([Self::Skipped(skipped_as(object))].into_iter().chain(warning).collect())
    }

    /// A copy of it, if it is something that new pods refer to or get their defaults from.
    pub(super) fn as_definition(&self) -> Option<Self> {
        match self {
            Self::Object(
                own @ (Object::PriorityClass(_)
                | Object::StorageClass(_)
                | Object::Claim(_)
                | Object::ResourceQuota(_)
                | Object::PodGroup(..)),
            ) => Some(Self::Object(own.clone())),
            Self::ClaimTemplate(own) => Some(Self::ClaimTemplate(own.clone())),
            Self::RuntimeClass(own) => Some(Self::RuntimeClass(own.clone())),
            Self::LimitRange(own) => Some(Self::LimitRange(own.clone())),
            _ => None,
        }
    }
}

/// The text under a key, or the empty text.
pub(super) fn text<'a>(object: &'a Map<String, Value>, key: &str) -> &'a str {
    object.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// Whether an API server has stored the object, as opposed to a person having written it.
pub(super) fn is_from_cluster(object: &Map<String, Value>) -> bool {
    let version = object.get("metadata").and_then(|meta| meta.get("resourceVersion"));
    version.is_some_and(|version| !version.is_null() && version != "")
}

/// "Skipped 1 Job" would be a riddle, so the namesake of a kind that is read shows its `apiVersion`.
/// Whether it is a well-known workload that cannot be simulated.
pub(super) fn makes_pods(object: &Map<String, Value>) -> bool {
    const KINDS: &str = "CronJob ReplicationController Rollout Workflow CloneSet SparkApplication InferenceService \
        TrainJob Notebook AppWrapper RayService PodCliqueSet";
    KINDS.split(' ').any(|kind| kind == text(object, "kind"))
}

fn skipped_as(object: &Map<String, Value>) -> String {
    let name = text(object, "kind");
    if Kind::all().any(|kind| kind.names().1.eq_ignore_ascii_case(name)) {
        format!("{name} with apiVersion {}", text(object, "apiVersion"))
    } else {
        name.to_owned()
    }
}

/// All of the metadata or, if that cannot be read, at least the name and the namespace.
fn readable_metadata(metadata: &Value) -> Meta {
    Meta::deserialize(metadata).unwrap_or_else(|_| {
        let part = |key: &str| Deserialize::deserialize(&metadata[key]).unwrap_or_default();
        Meta { name: part("name"), namespace: part("namespace"), ..Meta::default() }
    })
}

/// Gives a namespace where one belongs. A name that ends in a dash is numbered later.
fn fill_in_names(object: &mut Map<String, Value>, namespaced: bool) {
    let Value::Object(meta) = object.entry("metadata").or_insert_with(|| Map::new().into()) else {
        return;
    };
    let is_blank = |value: Option<&Value>| value.is_none_or(|own| own.is_null() || own == "");
    if !namespaced {
        meta.remove("namespace");
    } else if is_blank(meta.get("namespace")) {
        meta.insert("namespace".to_owned(), "default".into());
    }
    if is_blank(meta.get("name")) {
        let stem = meta.get("generateName").and_then(Value::as_str).unwrap_or("unnamed");
        meta.insert("name".to_owned(), format!("{}-", stem.trim_end_matches('-')).into());
    }
}
