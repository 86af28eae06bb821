//! The node annotation in which a plugin lists its cards: seven or nine fields of text, or JSON.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stowage_core::device::Card;

use super::{boolean, number};
use crate::objects::Unreadable;

/// The mode of cards in the seven-field form.
const SHARED_MODE: &str = "hami-core";
/// The most cards of one kind on one node.
const MOST_CARDS: usize = 1024;

/// One card, as registered.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Registered {
    /// Unique on the node.
    pub id: String,
    /// Its number on the node.
    #[serde(skip_serializing_if = "is_default")]
    pub index: u32,
    /// How many containers may share it.
    #[serde(skip_serializing_if = "is_default")]
    pub count: u32,
    /// MiB.
    #[serde(skip_serializing_if = "is_default")]
    pub devmem: u32,
    /// Cores.
    #[serde(skip_serializing_if = "is_default")]
    pub devcore: u32,
    /// Its model.
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub model: String,
    /// Its NUMA node.
    #[serde(skip_serializing_if = "is_default")]
    pub numa: i32,
    /// How it is shared.
    #[serde(skip_serializing_if = "is_default")]
    pub mode: String,
    /// It works.
    #[serde(skip_serializing_if = "is_default")]
    pub health: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Reads any of the three forms. One bad card spoils the list: a guess could give a card out twice.
pub fn decode(text: &str) -> Result<Vec<Registered>, String> {
    let text = text.trim();
    let cards = if text.starts_with('[') { decode_json(text) } else { decode_text(text) }?;
    if cards.len() > MOST_CARDS {
        return Err(format!("it lists {} cards, and the limit is {MOST_CARDS}", cards.len()));
    }
    for (position, Registered { id, .. }) in cards.iter().enumerate() {
        if id.is_empty() || id.contains([',', ':', ';']) {
            return Err(format!("the id {id:?} is empty or has a comma, colon or semicolon"));
        }
        if cards[..position].iter().any(|earlier| earlier.id == *id) {
            return Err(format!("it lists the id {id:?} twice"));
        }
    }
    Ok(cards)
}

fn decode_json(text: &str) -> Result<Vec<Registered>, String> {
    let cards: Vec<Map<String, Value>> = serde_json::from_str(text).map_err(|e| e.to_string())?;
    // Go matches keys in any letter case, and reads null as absent.
    let normalised = cards.into_iter().map(|card| {
        let present = card.into_iter().filter(|(_, value)| !value.is_null());
        present.map(|(key, value)| (key.to_ascii_lowercase(), value)).collect::<Value>()
    });
    Unreadable::guard(normalised.collect::<Value>()).map_err(|error| error.0)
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
            ..Self::default()
        }
    }
}
