//! Strings and string maps for objects. They are kept small, because every waiting pod stays in
//! memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use serde::{Deserialize, Deserializer, Serialize, de};
use stowage_core::model::{Labels, Name};

const RECENT_TEXTS: usize = 2048;
/// The longest label value. Longer text is seldom repeated, so it is not interned.
const LONGEST_SHARED: usize = 63;

/// A scalar as text. People leave numbers and booleans unquoted, and mean the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Text(pub Name);

impl std::ops::Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Text {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Text {
    /// The text, unless it is empty.
    pub fn filled(&self) -> Option<Name> {
        (!self.is_empty()).then(|| self.0.clone())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Scalar;
        macro_rules! as_text {
            ($($method:ident: $type:ty),*) => {$(
                fn $method<E>(self, value: $type) -> Result<Text, E> {
                    Ok(value.to_string().into())
                }
            )*};
        }
        impl de::Visitor<'_> for Scalar {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("text or a number")
            }

            fn visit_str<E>(self, value: &str) -> Result<Text, E> {
                Ok(Text(shared(value)))
            }

            fn visit_unit<E>(self) -> Result<Text, E> {
                Ok(Text::default())
            }

            as_text!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);
        }
        deserializer.deserialize_any(Scalar)
    }
}

/// Interns text in a small cache, since most text in an object was also in the one before.
fn shared(text: &str) -> Name {
    thread_local! {
        static RECENT: RefCell<Vec<Name>> = RefCell::new(vec![Name::default(); RECENT_TEXTS]);
    }
    if text.len() > LONGEST_SHARED {
        return text.into();
    }
    RECENT.with_borrow_mut(|recent| {
        let slot = &mut recent[FixedState::default().hash_one(text) as usize % RECENT_TEXTS];
        if **slot != *text {
            *slot = text.into();
        }
        slot.clone()
    })
}

/// Labels, annotations or a resource list, in order of key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "BTreeMap<Text, Text>")]
pub struct TextMap(Vec<(Text, Text)>);

impl From<BTreeMap<Text, Text>> for TextMap {
    fn from(map: BTreeMap<Text, Text>) -> Self {
        // `collect` would allocate space for at least four pairs.
        let mut pairs = Vec::with_capacity(map.len());
        pairs.extend(map);
        Self(pairs)
    }
}

impl TextMap {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.text(key).map(|value| &**value)
    }

    pub fn text(&self, key: &str) -> Option<&Text> {
        Some(&self.0[self.position(key).ok()?].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> + Clone {
        self.0.iter().map(|(key, value)| (key, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn insert(&mut self, key: &str, value: impl Into<Text>) {
        match self.position(key) {
            Ok(at) => self.0[at].1 = value.into(),
            Err(at) => self.0.insert(at, (Text(shared(key)), value.into())),
        }
    }

    /// Inserts the value unless the key has one.
    pub fn fill_in(&mut self, key: &str, value: impl Into<Text>) {
        if self.get(key).is_none() {
            self.insert(key, value);
        }
    }

    pub fn remove(&mut self, key: &str) {
        self.0.retain(|(known, _)| **known != *key);
    }

    pub fn to_labels(&self) -> Labels {
        self.iter().map(|(key, value)| (key.0.clone(), value.0.clone())).collect()
    }

    fn position(&self, key: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(known, _)| (**known).cmp(key))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn texts_that_compete_for_a_slot_keep_their_own_values() {
        let words: Vec<String> = (0..3 * RECENT_TEXTS).map(|number| number.to_string()).collect();
        for word in words.iter().chain(&words) {
            let first = shared(word);
            assert_eq!(*first, **word);
            assert!(Arc::ptr_eq(&first, &shared(word)));
        }
    }

    #[test]
    fn map_stays_in_order_and_the_later_value_of_a_key_counts() {
        let mut map: TextMap = serde_json::from_str(r#"{"d": 1, "b": 2, "d": 3, "e": 4}"#).unwrap();
        map.insert("c", "5");
        map.insert("b", "6");
        map.fill_in("a", "7");
        map.fill_in("d", "8");
        map.remove("e");
        let pairs: Vec<_> = map.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(pairs, ["a=7", "b=6", "c=5", "d=3"]);
        assert_eq!((map.get("c"), map.get("e")), (Some("5"), None));
    }
}
