//! The node annotation in which a plugin lists its cards: seven or nine fields of text, or JSON.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stowage_core::device::Card;

use super::partitions::{self, OfferedPartition};
use super::{boolean, is_default, number};
use crate::objects::Unreadable;

/// The mode of cards in the seven-field form.
const SHARED_MODE: &str = "hami-core";
/// The most cards of one kind on one node.
pub(crate) const MOST_CARDS: usize = 1024;
/// The keys of a card in JSON that a plugin may have other names for.
pub(crate) const FIELDS: [&str; 9] =
    ["id", "index", "count", "devmem", "devcore", "type", "numa", "mode", "health"];
const DETAILS: &str = "custominfo";

/// One card, as registered.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Registered {
    /// The card's id, which is unique on the node.
    pub id: String,
    /// The card's index on its node.
    #[serde(skip_serializing_if = "is_default")]
    pub index: u32,
    /// How many containers may share it.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u32,
    /// The card's memory, in MiB.
    #[serde(skip_serializing_if = "is_default")]
    pub devmem: u32,
    /// The card's compute. For most vendors an entire card is 100.
    #[serde(skip_serializing_if = "is_default")]
    pub devcore: u32,
    /// The model's name, which pods' filters match.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub model: String,
    /// The id of the NUMA node that the card is attached to.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: i32,
    /// The sharing mode, such as `hami-core` or `mig`.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: String,
    /// The sizes into which it can be cut.
    #[serde(
        rename(serialize = "migProfiles", deserialize = "migprofiles"),
        skip_serializing_if = "is_default"
    )]
    pub partitions: Vec<OfferedPartition>,
    /// Whether the card is healthy. A missing key means that it is not.
    #[serde(skip_serializing_if = "is_default")]
    pub health: bool,
    /// Whatever else the vendor says of it.
    #[serde(skip_serializing_if = "is_default")]
    pub custominfo: Map<String, Value>,
}

/// How one plugin's JSON differs from the usual.
#[derive(Clone, Copy, Debug)]
pub struct Dialect<'a> {
    /// For each usual key, the plugin's own.
    pub fields: &'a BTreeMap<String, String>,
    /// Keys of a card that count as being under `custominfo`.
    pub details: &'a [String],
}

/// Reads any of the three forms. One bad card spoils the list: a guess could give a card out twice.
pub fn decode(text: &str) -> Result<Vec<Registered>, String> {
    decode_in(Dialect { fields: &BTreeMap::new(), details: &[] }, text)
}

/// The same as [`decode`], for a plugin with keys of its own.
pub fn decode_in(dialect: Dialect<'_>, text: &str) -> Result<Vec<Registered>, String> {
    let text = text.trim();
    let cards = if text.starts_with('[') { decode_json(dialect, text) } else { decode_text(text) }?;
    check_ids(&cards.iter().map(|card| &*card.id).collect::<Vec<_>>())?;
    Ok(cards)
}

/// Whether a record could tell these cards apart.
pub fn check_ids(ids: &[&str]) -> Result<(), String> {
    if ids.len() > MOST_CARDS {
        return Err(format!("it lists {} cards, and the limit is {MOST_CARDS}", ids.len()));
    }
    for (position, id) in ids.iter().enumerate() {
        if id.is_empty() || id.contains([',', ':', ';']) {
            return Err(format!("the id {id:?} is empty or has a comma, colon or semicolon"));
        }
        if ids[..position].contains(id) {
            return Err(format!("it lists the id {id:?} twice"));
        }
    }
    Ok(())
}

fn decode_json(dialect: Dialect<'_>, text: &str) -> Result<Vec<Registered>, String> {
    let cards: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|e| e.to_string())?;
    // Go matches keys in any letter case, and reads null as absent.
    let normalised = cards.into_iter().map(|card| {
        let present = card.into_iter().filter(|(_, value)| !value.is_null());
        let mut card: Map<_, _> =
            present.map(|(key, value)| (key.to_ascii_lowercase(), value)).collect();
        let mut take = |key: &String| card.remove(&key.to_ascii_lowercase());
        let details = dialect.details.iter().filter_map(|key| Some((key.clone(), take(key)?)));
        let details: Map<_, _> = details.collect();
        let fields =
            dialect.fields.iter().filter_map(|(usual, own)| Some((usual.clone(), take(own)?)));
        let fields: Map<_, _> = fields.collect();
        card.extend(fields);
        if !details.is_empty()
            && let Value::Object(known) = card.entry(DETAILS).or_insert_with(|| Map::new().into())
        {
            known.extend(details);
        }
        Value::Object(card)
    });
    Unreadable::deserialize(normalised.collect::<Value>()).map_err(|error| error.0)
}

fn decode_text(text: &str) -> Result<Vec<Registered>, String> {
    if !text.contains(':') {
        return Err("it is neither a JSON list nor records that end in a colon".to_owned());
    }
    text.split(':').map(str::trim).filter(|record| !record.is_empty()).map(decode_record).collect()
}

fn decode_record(record: &str) -> Result<Registered, String> {
    let fields: Vec<&str> = record.split(',').collect();
    let (index, mode) = match fields[..] {
        [_, _, _, _, _, _, _] => (0, SHARED_MODE),
        [_, _, _, _, _, _, _, index, mode] => (number("the index", index)?, mode),
        _ => return Err(format!("{record:?} has {} fields, not 7 or 9", fields.len())),
    };
    Ok(Registered {
        id: fields[0].to_owned(),
        index,
        count: number("the count", fields[1])?,
        devmem: number("the memory", fields[2])?,
        devcore: number("the cores", fields[3])?,
        model: fields[4].to_owned(),
        numa: fields[5]
            .parse()
            .map_err(|_| format!("the NUMA node {:?} is no number", fields[5]))?,
        mode: mode.to_owned(),
        health: boolean(fields[6])
            .ok_or_else(|| format!("the health {:?} is no boolean", fields[6]))?,
        ..Registered::default()
    })
}

/// The nine-field form. For JSON, serialise the list.
pub fn encode_text(cards: &[Registered]) -> String {
    let record = |card: &Registered| {
        let Registered { id, index, count, devmem, devcore, model, numa, mode, health, .. } = card;
        format!("{id},{count},{devmem},{devcore},{model},{numa},{health},{index},{mode}:")
    };
    cards.iter().map(record).collect()
}

impl From<&Registered> for Card {
    fn from(card: &Registered) -> Self {
        let detail = |(key, value): (&String, &Value)| match value {
            Value::String(text) => Some((key.clone(), text.clone())),
            Value::Number(_) | Value::Bool(_) => Some((key.clone(), value.to_string())),
            _ => None,
        };
        Self {
            id: card.id.as_str().into(),
            index: card.index,
            model: card.model.as_str().into(),
            slots: card.count,
            memory: card.devmem,
            cores: card.devcore,
            numa: card.numa,
            mode: card.mode.as_str().into(),
            healthy: card.health,
            cordoned: false,
            outage: None,
            details: card.custominfo.iter().filter_map(detail).collect(),
            partitions: partitions::offered(&card.partitions),
        }
    }
}
