//! HAMi's annotations, as a vendor's device plugin reads and writes them.

use serde_json::{Value, json};

use crate::Object;

/// The node annotation that points a device plugin to the pod being admitted.
pub const NODE_LOCK: &str = "hami.io/mutex.lock";
/// The pod annotation that goes from `allocating` to `success` or `failed`.
pub const BIND_PHASE: &str = "hami.io/bind-phase";

/// The names that one vendor's devices go by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vendor {
    /// The keyword in model names and records.
    pub word: &'static str,
    /// The resource for the number of cards.
    pub count: &'static str,
    /// The resource for memory on each card.
    pub memory: &'static str,
    /// The resource for the share of each card's cores.
    pub cores: &'static str,
    /// The node annotation that lists the cards.
    pub register: &'static str,
    /// The node annotation for the handshake.
    pub handshake: &'static str,
    /// The pod annotation that the plugin works through.
    pub to_allocate: &'static str,
    /// The pod annotation that records what the pod holds.
    pub allocated: &'static str,
}

impl Vendor {
    /// NVIDIA cards.
    pub const NVIDIA: Self = Self {
        word: "NVIDIA",
        count: "nvidia.com/gpu",
        memory: "nvidia.com/gpumem",
        cores: "nvidia.com/gpucores",
        register: "hami.io/node-nvidia-register",
        handshake: "hami.io/node-handshake",
        to_allocate: "hami.io/vgpu-devices-to-allocate",
        allocated: "hami.io/vgpu-devices-allocated",
    };

    /// The example device of HAMi's guide for new vendors.
    pub const MYDEVICE: Self = Self {
        word: "MYDEVICE",
        count: "myvendor.com/device",
        memory: "myvendor.com/devmem",
        cores: "myvendor.com/devcores",
        register: "hami.io/node-mydevice-register",
        handshake: "hami.io/node-handshake-mydevice",
        to_allocate: "hami.io/mydevice-devices-to-allocate",
        allocated: "hami.io/mydevice-devices-allocated",
    };

    pub(crate) const ALL: [Self; 2] = [Self::NVIDIA, Self::MYDEVICE];

    /// The register annotation for `cards`.
    pub fn register_text(self, cards: &[Card], form: RegisterForm) -> String {
        let model = format!("{}-Lab", self.word);
        let cards = cards.iter().enumerate();
        if form == RegisterForm::Json {
            let record = |(index, card): (usize, &Card)| {
                json!({
                    "id": card.id, "index": index, "count": card.slots, "devmem": card.mib,
                    "devcore": card.cores, "type": model, "mode": "hami-core",
                    "health": card.healthy,
                })
            };
            return cards.map(record).collect::<Value>().to_string();
        }
        let record = |(index, Card { id, mib, cores, slots, healthy }): (usize, &Card)| {
            let seven = format!("{id},{slots},{mib},{cores},{model},0,{healthy}");
            match form {
                RegisterForm::NineFields => format!("{seven},{index},hami-core:"),
                _ => format!("{seven}:"),
            }
        };
        cards.map(record).collect()
    }

    /// The cards that a node registers. Whatever cannot be read is left out.
    pub fn cards(self, node: &Value) -> Vec<Card> {
        let text = node.annotation(self.register).unwrap_or_default();
        match serde_json::from_str::<Vec<Value>>(text) {
            Ok(records) => records.iter().filter_map(Card::from_json).collect(),
            Err(_) => text.split(':').filter_map(Card::from_fields).collect(),
        }
    }

    /// A pod's record: one list of shares for each container, init containers first.
    pub fn record(self, pod: &Value) -> Vec<Vec<Share>> {
        decode_slots(pod.annotation(self.allocated).unwrap_or_default())
    }

    /// Whether the plugin has yet to serve one of a pod's containers.
    pub(crate) fn has_work_left(self, pod: &Value) -> bool {
        pod.annotation(self.to_allocate).is_some_and(|slots| slots.contains(self.word))
    }

    pub(crate) fn encode_slots(self, slots: &[Vec<Share>]) -> String {
        let share =
            |Share { card, mib, cores }: &Share| format!("{card},{},{mib},{cores}:", self.word);
        slots.iter().map(|slot| slot.iter().map(share).collect::<String>() + ";").collect()
    }
}

/// The three ways in which plugins write the register annotation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RegisterForm {
    /// Comma-separated, without index and mode.
    SevenFields,
    /// Comma-separated, with index and mode.
    NineFields,
    /// A JSON array.
    Json,
}

/// A card as its node registers it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Card {
    /// Unique on its node.
    pub id: String,
    /// Memory in MiB.
    pub mib: u64,
    /// Cores in percent.
    pub cores: u64,
    /// How many containers may share it.
    pub slots: u64,
    /// Whether it may be given out.
    pub healthy: bool,
}

impl Card {
    /// `count` healthy cards called `GPU-0`, `GPU-1` and so on, each open to 100 sharers.
    pub fn row(count: usize, mib: u64) -> Vec<Self> {
        let card = |i| Self { id: format!("GPU-{i}"), mib, cores: 100, slots: 100, healthy: true };
        (0..count).map(card).collect()
    }

    fn from_json(record: &Value) -> Option<Self> {
        Some(Self {
            id: record["id"].as_str()?.to_owned(),
            mib: record["devmem"].as_u64()?,
            cores: record["devcore"].as_u64()?,
            slots: record["count"].as_u64()?,
            healthy: record["health"] == true,
        })
    }

    fn from_fields(record: &str) -> Option<Self> {
        let [id, slots, mib, cores, _, _, health, ..] = record.split(',').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Self {
            id: id.to_owned(),
            mib: mib.parse().ok()?,
            cores: cores.parse().ok()?,
            slots: slots.parse().ok()?,
            healthy: health == "true",
        })
    }
}

/// What one container has of one card.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    /// The card's id.
    pub card: String,
    /// Memory in MiB.
    pub mib: u64,
    /// Cores in percent.
    pub cores: u64,
}

pub(crate) fn decode_slots(text: &str) -> Vec<Vec<Share>> {
    let share = |piece: &str| {
        let [card, _, mib, cores, ..] = piece.split(',').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Share { card: card.to_owned(), mib: mib.parse().ok()?, cores: cores.parse().ok()? })
    };
    text.split(';').map(|slot| slot.split(':').filter_map(share).collect()).collect()
}
