//! Text with placeholders such as `{index}`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::spelling;

/// Text in which a placeholder in braces stands for a fact of the placement.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String", bound = "F: DeserializeOwned")]
#[schemars(with = "String", bound = "")]
pub struct Template<F = Placeholder>(pub Vec<Piece<F>>);

/// Literal text or one placeholder of a template.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece<F = Placeholder> {
    /// Literal text.
    Text(String),
    /// `{detail.NAME}`: a detail of the first card.
    Detail(String),
    /// Any other placeholder.
    Fact(F),
}

/// A fact of a placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Placeholder {
    /// The node's name.
    Node,
    /// The Unix time in seconds.
    Seconds,
    /// The Unix time in nanoseconds.
    Nanoseconds,
    /// The first card's index.
    Index,
    /// The first slice's slots.
    Slots,
    /// The first slice's cores.
    Cores,
    /// The first slice's memory, in `units.memory`.
    MemoryUnits,
    /// The indexes of the cards of the last container that has any.
    LastIndexes,
    /// The index of every card or, for a container that asks for cores alone, of every core.
    UnitIndexes,
    /// The cores resource, if a container asks for cores alone.
    CoresResource,
    /// JSON: every slice with the name of its template.
    TemplatesJson,
    /// JSON: a list of slices for each container.
    SharesJson,
    /// JSON: each container's partition, by the container's name.
    PartitionsJson,
}

impl<F: DeserializeOwned> TryFrom<String> for Template<F> {
    type Error = String;

    /// Braces around anything but a name are text, so a value can be JSON.
    fn try_from(text: String) -> Result<Self, String> {
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|own| own.is_ascii_alphanumeric() || own == '.')
        };
        let mut parts = text.split('{');
        let mut pieces = vec![Piece::Text(parts.next().unwrap_or_default().to_owned())];
        for part in parts {
            let Some((name, rest)) = part.split_once('}').filter(|(name, _)| is_name(name)) else {
                pieces.push(Piece::Text(format!("{{{part}")));
                continue;
            };
            pieces.push(match name.strip_prefix("detail.") {
                Some(detail) => Piece::Detail(detail.to_owned()),
                None => Piece::Fact(spelling::read(&name.into())?),
            });
            pieces.push(Piece::Text(rest.to_owned()));
        }
        Ok(Self(pieces))
    }
}
