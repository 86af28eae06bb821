//! Guesses what a misspelt key was meant to be.

/// The one of `known` that `written` is a slip away from.
pub(crate) fn likely<'a>(
    written: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let written = plain(written);
    let slips = if written.len() > 5 { 2 } else { 1 };
    let near = known.into_iter().filter(|known| known.len().abs_diff(written.len()) <= 2 * slips);
    let distances = near.map(|known| (strsim::osa_distance(&written, &plain(known)), known));
    distances.filter(|(distance, _)| *distance <= slips).min().map(|(_, known)| known)
}

/// Shortens serde's "unknown field `a`, expected one of `b`, `c`" to the likely fix, if there is one.
pub(crate) fn advise(message: &str) -> String {
    let message = message.strip_prefix(".: ").unwrap_or(message);
    let advice = || {
        let (fault, expected) = message.split_once("`, expected ")?;
        let written = fault.split_once('`')?.1;
        let meant = likely(written, expected.split('`').skip(1).step_by(2))?;
        Some(format!("{fault}`: did you mean `{meant}`?"))
    };
    advice().unwrap_or_else(|| message.to_owned())
}
