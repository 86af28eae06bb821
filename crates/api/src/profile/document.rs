//! A profile as untyped JSON, into which variants and the config are merged before it is parsed.

use serde_json::{Map, Value};

use super::Profile;
use crate::spelling;

/// Merges `over` into `base`: maps are merged key by key, and anything else is replaced.
pub(crate) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over.clone(),
    }
}

/// Sets the value at a dotted path.
pub(crate) fn set(document: &mut Value, path: &str, value: &Value) {
    let wrap = |inner, key: &str| Value::Object(Map::from_iter([(key.to_owned(), inner)]));
    merge(document, &path.rsplit('.').fold(value.clone(), wrap));
}

/// Fills in `{word}`, and reads the profile. An error starts with the path of the key.
pub(crate) fn read(document: &mut Value) -> Result<Profile, String> {
    if let Some(word) = document["word"].as_str().map(str::to_owned) {
        fill_in(document, &word);
    }
    // A rule without settings may be written as a bare key.
    if let Some(Value::Object(rules)) = document.get_mut("rules") {
        rules.values_mut().filter(|own| own.is_null()).for_each(|own| *own = Map::new().into());
    }
    spelling::read(document)
}

fn fill_in(value: &mut Value, word: &str) {
    const WORD: &str = "{word}";
    match value {
        Value::String(text) if text.contains(WORD) => *text = text.replace(WORD, word),
        Value::Array(items) => items.iter_mut().for_each(|item| fill_in(item, word)),
        Value::Object(map) => {
            let entries = std::mem::take(map).into_iter();
            *map = entries.map(|(key, value)| (key.replace(WORD, word), value)).collect();
            map.values_mut().for_each(|value| fill_in(value, word));
        }
        _ => {}
    }
}
