//! Suggests what a misspelt key or value was meant to be.

use serde::de::DeserializeOwned;
use serde_value::DeserializerError;

use crate::objects::Unreadable;

/// The one of `known` that differs from `written` by a typo, by case, or by `-` and `_`.
pub fn likely<'a>(written: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let normalised = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let written = normalised(written);
    let typos = if written.len() > 5 { 2 } else { 1 };
    let near = known.into_iter().filter(|known| known.len().abs_diff(written.len()) <= 2 * typos);
    let distances = near.map(|known| (strsim::osa_distance(&written, &normalised(known)), known));
    distances.filter(|(distance, _)| *distance <= typos).min().map(|(_, known)| known)
}

/// Reads a `T`. An error starts with the path of the key, and suggests the fix for a typo.
pub(crate) fn read<T: DeserializeOwned>(json: &serde_json::Value) -> Result<T, String> {
    Unreadable::deserialize(json)
        .map_err(|error| suggestion::<T>(json).unwrap_or_else(|| plain(error)))
}

/// The message of an error, without the path if that is the root.
pub(crate) fn plain(Unreadable(message): Unreadable) -> String {
    message.strip_prefix(".: ").map_or_else(|| message.clone(), str::to_owned)
}

/// The message for JSON that is no `T` because of a misspelt field or variant.
///
/// `serde_json` keeps only the text of an error, so the value is read again by `serde_value`, whose
/// errors list the names that were expected.
pub(crate) fn suggestion<T: DeserializeOwned>(json: &serde_json::Value) -> Option<String> {
    let error =
        serde_path_to_error::deserialize::<_, T>(serde_value::to_value(json).ok()?).err()?;
    let (what, written, expected) = match error.inner() {
        DeserializerError::UnknownField(written, expected) => ("field", written, expected),
        DeserializerError::UnknownVariant(written, expected) => ("variant", written, expected),
        _ => return None,
    };
    let meant = likely(written, expected.iter().copied())?;
    let message = format!("unknown {what} `{written}`: did you mean `{meant}`?");
    let path = error.path();
    Some(if path.iter().len() == 0 { message } else { format!("{path}: {message}") })
}
