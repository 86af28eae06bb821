//! Parses one document: an object, or a list of objects.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::item::{Item, Kind, is_from_cluster, text};
use super::unknown_fields::IgnoredFields;
use super::value::ValueReader;

#[derive(Default)]
pub(super) struct Document {
    pub items: Vec<Item>,
    pub ignored_fields: IgnoredFields,
}

impl Document {
    fn of(object: Map<String, Value>) -> Self {
        let mut ignored_fields = IgnoredFields::default();
        Self { items: vec![Item::read(object, &mut ignored_fields)], ignored_fields }
    }

    /// The API's own lists, such as a PodList, name the kind once for all items.
    fn inherit_kind(mut self, list: &Map<String, Value>) -> Self {
        let kind = text(list, "kind").strip_suffix("List").filter(|kind| !kind.is_empty());
        let Some(kind) = kind else { return self };
        let inherit = |item: Item| {
            let Item::Kindless(mut object) = item else { return item };
            object.insert("kind".to_owned(), kind.into());
            object.insert("apiVersion".to_owned(), text(list, "apiVersion").into());
            Item::read(object, &mut self.ignored_fields)
        };
        self.items = self.items.into_iter().map(inherit).collect();
        self
    }
}

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! scalars_are_strays {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Self, E> {
            Ok(Self { items: vec![Item::Stray], ..self })
        }
    )*};
}

impl<'de> Visitor<'de> for Document {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    scalars_are_strays!(
        visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str
    );

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self { items, ignored_fields }) = items.next_element()? {
            self.items.extend(items);
            self.ignored_fields.merge(ignored_fields);
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let (mut object, mut list, mut is_other_kind) = (Map::new(), None::<Self>, false);
        while let Some(key) = entries.next_key::<String>()? {
            let names_kind = key == "kind" || key == "apiVersion";
            let value = if is_other_kind && !names_kind {
                entries.next_value::<IgnoredAny>().map(|_| Value::Null)?
            } else if key == "items" {
                list = Some(entries.next_value()?);
                Value::Null
            } else {
                entries.next_value_seed(ValueReader::top_level(&key, is_from_cluster(&object)))?
            };
            object.insert(key, value);
            if names_kind {
                is_other_kind = !may_be_list(&object)
                    && Kind::of(&object).is_none()
                    && !super::item::makes_pods(&object);
            }
        }
        Ok(match list {
            Some(list) if may_be_list(&object) => list.inherit_kind(&object),
            _ if object.is_empty() => self,
            _ => Self::of(object),
        })
    }
}

/// A custom resource may have a field called `items` too, and a kind such as AllowList. Unlike a
/// list, it has a name.
fn may_be_list(object: &Map<String, Value>) -> bool {
    let kind = text(object, "kind");
    let has_name = || object.get("metadata").is_some_and(|meta| meta["name"].is_string());
    kind.is_empty() || kind == "List" || (kind.ends_with("List") && !has_name())
}
