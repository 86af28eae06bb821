//! Reads one value of a manifest, leaving out the bulk that scheduling never looks at.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

const SKIPPED: [&str; 8] =
    ["managedFields", "env", "images", "data", "binaryData", "versions", "args", "command"];
const TEXT_MAPS: [&str; 12] = [
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "requests",
    "limits",
    "allocatable",
    "capacity",
    "overhead",
    "min",
    "max",
    "hard",
];

/// What is known of a value from its place in the document.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expect {
    Anything,
    /// YAML would turn an unquoted `1.10` into 1.1, and the label would no longer match.
    Text,
    TextInside,
}

#[derive(Clone, Copy)]
pub(super) struct Tree {
    yaml: bool,
    expect: Expect,
}

impl Tree {
    /// The reader for the value under a top-level key of an object; `None` if it is not needed.
    pub fn of_object(key: &str, yaml: bool) -> Option<Self> {
        // At the top, `value` is a priority and `capacity` is one quantity.
        (!SKIPPED.contains(&key)).then_some(Self { yaml, expect: Expect::Anything })
    }

    fn under(self, key: &str) -> Option<Self> {
        let expect = match key {
            // A CSINode's `allocatable` holds a number called `count`.
            "count" if self.expect == Expect::TextInside => Expect::Anything,
            _ if self.expect == Expect::TextInside => Expect::Text,
            _ if SKIPPED.contains(&key) => return None,
            "values" => Expect::TextInside,
            _ if TEXT_MAPS.contains(&key) => Expect::TextInside,
            _ => Expect::Anything,
        };
        Some(Self { expect, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Tree {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        if self.yaml && self.expect == Expect::Text {
            from.deserialize_option(self)
        } else {
            from.deserialize_any(self)
        }
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for Tree {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_some<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        from.deserialize_string(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let inside =
            if self.expect == Expect::TextInside { Expect::Text } else { Expect::Anything };
        let mut values = Vec::new();
        while let Some(value) = items.next_element_seed(Self { expect: inside, ..self })? {
            values.push(value);
        }
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            match self.under(&key) {
                Some(tree) => drop(map.insert(key, entries.next_value_seed(tree)?)),
                None => drop(entries.next_value::<IgnoredAny>()?),
            }
        }
        Ok(map.into())
    }
}
