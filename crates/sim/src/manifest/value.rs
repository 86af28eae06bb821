//! Parses one value of a manifest, leaving out the bulk that scheduling never looks at.
//!
//! The object's kind may not be known yet, so a key's name is only a hint: no key makes a value of
//! any shape an error.

use std::fmt;

use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::{Map, Value};
use serde_saphyr::Spanned;
use stowage_api::file::Source;

scoped_tls::scoped_thread_local! {
    /// The file that is being parsed, if it is YAML. The YAML library has no way to pass it down.
    pub(super) static YAML_SOURCE: Source
}

/// Keys whose values are replaced by null.
const BULKY: [&str; 6] = ["managedFields", "data", "binaryData", "versions", "args", "command"];
/// Keys of maps and lists whose values Kubernetes reads as text.
const TEXT_COLLECTIONS: [&str; 13] = [
    "labels",
    "annotations",
    "nodeSelector",
    "matchLabels",
    "values",
    "requests",
    "limits",
    "allocatable",
    "capacity",
    "overhead",
    "min",
    "max",
    "hard",
];

/// What the place of a value in the document says about it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hint {
    None,
    Bulky,
    /// YAML would turn an unquoted `1.10` into 1.1, and the label would no longer match.
    Text,
    TextCollection,
}

#[derive(Clone, Copy)]
pub(super) struct ValueReader {
    hint: Hint,
    /// Environment variables are bulk in a dump. In a file that a person wrote, a field that is
    /// indented too far may have ended up among them.
    skip_env: bool,
}

impl ValueReader {
    /// The reader for the value under a top-level key of an object.
    pub fn top_level(key: &str, is_from_cluster: bool) -> Self {
        let hint = if BULKY.contains(&key) { Hint::Bulky } else { Hint::None };
        Self { hint, skip_env: is_from_cluster }
    }

    fn under(self, key: &str) -> Self {
        let hint = match key {
            // A CSINode's `allocatable` holds a number called `count`.
            "count" if self.hint == Hint::TextCollection => Hint::None,
            _ if self.hint == Hint::TextCollection => Hint::Text,
            _ if BULKY.contains(&key) || (self.skip_env && key == "env") => Hint::Bulky,
            _ if TEXT_COLLECTIONS.contains(&key) => Hint::TextCollection,
            _ => Hint::None,
        };
        Self { hint, ..self }
    }
}

impl<'de> DeserializeSeed<'de> for ValueReader {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Value, D::Error> {
        match self.hint {
            Hint::Bulky => IgnoredAny::deserialize(from).map(|_| Value::Null),
            Hint::Text if YAML_SOURCE.is_set() => Spanned::deserialize(from).map(as_written),
            _ => from.deserialize_any(self),
        }
    }
}

/// A value that is read without a hint.
struct Unhinted(Value);

impl<'de> Deserialize<'de> for Unhinted {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(ValueReader { hint: Hint::None, skip_env: false }).map(Self)
    }
}

/// A number or a boolean as the text that the file has for it. Any other value stays as it is.
fn as_written(Spanned { value: Unhinted(value), defined, .. }: Spanned<Unhinted>) -> Value {
    if !(value.is_number() || value.is_boolean()) {
        return value;
    }
    let span = defined.span();
    let written = YAML_SOURCE.with(|source| {
        let (start, length) = (span.byte_offset()? as usize, span.byte_len()? as usize);
        source.text.get(start..start + length).map(Value::from)
    });
    written.unwrap_or(value)
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            Ok(value.into())
        }
    )*};
}

impl<'de> Visitor<'de> for ValueReader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_str: &str);

    /// JSON has no infinity. The largest number is as far out of range, and is not taken for null.
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(if value.is_finite() { value } else { f64::MAX }.into())
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let hint = if self.hint == Hint::TextCollection { Hint::Text } else { Hint::None };
        let mut values = Vec::new();
        while let Some(value) = items.next_element_seed(Self { hint, ..self })? {
            values.push(value);
        }
        Ok(values.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(self.under(&key))?;
            map.insert(key, value);
        }
        Ok(map.into())
    }
}
