//! The pod annotation that records which slices each container has.
//!
//! `GPU-a,NVIDIA,3000,30:GPU-b,NVIDIA,3000,30:;;` is two containers, the second without a card.

use std::fmt::Write;

use super::number;

/// One container's slice of one card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The id of the card.
    pub id: &'a str,
    /// The device's keyword.
    pub word: &'a str,
    /// The slice's memory, in MiB.
    pub memory: u32,
    /// The slice's compute, in the vendor's cores.
    pub cores: u32,
}

/// One slot for each container. The final semicolon yields one more, which is empty.
pub fn decode(text: &str) -> Result<Vec<Vec<Entry<'_>>>, String> {
    let slots = text.trim_end().split(';');
    slots
        .map(|slot| slot.split(':').filter(|piece| piece.contains(',')).map(entry).collect())
        .collect()
}

fn entry(text: &str) -> Result<Entry<'_>, String> {
    match text.split(',').collect::<Vec<_>>()[..] {
        [id, word, memory, cores, ..] => Ok(Entry {
            id,
            word,
            memory: number("the memory", memory)?,
            cores: number("the cores", cores)?,
        }),
        _ => Err(format!("{text:?} has fewer than 4 fields")),
    }
}

/// Every slot is written, empty ones too: a plugin knows the container by its position.
pub fn encode(slots: &[Vec<Entry<'_>>]) -> String {
    let mut text = String::new();
    for slot in slots {
        for Entry { id, word, memory, cores } in slot {
            let _ = write!(text, "{id},{word},{memory},{cores}:");
        }
        text.push(';');
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_starts_with_a_space_reads_back_as_registered() {
        let slot = vec![Entry { id: " a", word: "X", memory: 1, cores: 0 }];
        assert_eq!(decode(&encode(std::slice::from_ref(&slot))).unwrap()[0], slot);
    }
}
