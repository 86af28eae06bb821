//! One document: an object, or a list whose items are slimmed down one by one as they are read.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use stowage_api::objects::{Meta, Object, ObjectKind, PriorityClass, Unreadable, Workload};

use super::tree::Tree;

const WORKLOADS: [(&str, &str); 4] =
    [("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("batch", "Job")];

pub(crate) enum Item {
    Object(Object),
    Workload(Box<Workload>),
    PriorityClass(Box<PriorityClass>),
    Unreadable(Box<Broken>),
    /// Of this kind, which has no bearing on scheduling.
    Skipped(String),
    /// Its kind is missing, unless the list around it gives one.
    Kindless(Map<String, Value>),
    /// Plain text or a number, where an object belongs.
    Stray,
}

pub(crate) struct Broken {
    pub kind: String,
    pub known_as: Option<ObjectKind>,
    pub meta: Meta,
    pub cause: Unreadable,
}

pub(super) struct Document<const YAML: bool>(pub Vec<Item>);

impl<'de, const YAML: bool> Deserialize<'de> for Document<YAML> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self(Vec::new()))
    }
}

macro_rules! strays {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self, E> {
            Ok(Self(vec![Item::Stray]))
        }
    )*};
}

impl<'de, const YAML: bool> Visitor<'de> for Document<YAML> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    strays!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(more)) = items.next_element()? {
            self.0.extend(more);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        let (mut object, mut is_list) = (Map::new(), false);
        while let Some(key) = entries.next_key::<String>()? {
            if key == "items" {
                (self, is_list) = (entries.next_value()?, true);
            } else if let Some(tree) = Tree::of_object(&key, YAML) {
                object.insert(key, entries.next_value_seed(tree)?);
            } else {
                entries.next_value::<IgnoredAny>()?;
            }
        }
        if !is_list {
            return Ok(Self(if object.is_empty() { Vec::new() } else { vec![item(object)] }));
        }
        // The API's own lists, such as a PodList, name the kind once for all items.
        let kind = text(&object, "kind").strip_suffix("List").filter(|kind| !kind.is_empty());
        let fill_in = |own: Item| match (own, kind) {
            (Item::Kindless(mut own), Some(kind)) => {
                own.insert("kind".to_owned(), kind.into());
                own.insert("apiVersion".to_owned(), text(&object, "apiVersion").into());
                item(own)
            }
            (own, _) => own,
        };
        Ok(Self(self.0.into_iter().map(fill_in).collect()))
    }
}

fn text<'a>(object: &'a Map<String, Value>, key: &str) -> &'a str {
    object.get(key).and_then(Value::as_str).unwrap_or_default()
}

fn item(mut object: Map<String, Value>) -> Item {
    let (version, kind) =
        (text(&object, "apiVersion").to_owned(), text(&object, "kind").to_owned());
    if kind.is_empty() {
        return Item::Kindless(object);
    }
    let group = |version: &'_ str| version.split_once('/').map(|(group, _)| group.to_owned());
    let is = |own_group: Option<String>, own_kind: &str| {
        own_kind.eq_ignore_ascii_case(&kind) && (version.is_empty() || group(&version) == own_group)
    };
    let known_as = ObjectKind::ALL.into_iter().find(|own| is(group(own.names().0), own.names().1));
    let is_workload = WORKLOADS.iter().any(|(group, kind)| is(Some((*group).to_owned()), kind));
    fill_in_names(&mut object, is_workload || known_as.is_some_and(ObjectKind::is_namespaced));
    let object = Value::Object(object);
    let read = match known_as {
        Some(known) => Object::read(known, &object).map(Item::Object),
        None if is_workload => Unreadable::guard(&object).map(Item::Workload),
        None if kind == "PriorityClass" => Unreadable::guard(&object).map(Item::PriorityClass),
        None => return Item::Skipped(kind),
    };
    read.unwrap_or_else(|cause| {
        let part =
            |key: &str| Deserialize::deserialize(&object["metadata"][key]).unwrap_or_default();
        let names = || Meta { name: part("name"), namespace: part("namespace"), ..Meta::default() };
        let meta = Meta::deserialize(&object["metadata"]).unwrap_or_else(|_| names());
        Item::Unreadable(Box::new(Broken { kind, known_as, meta, cause }))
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
