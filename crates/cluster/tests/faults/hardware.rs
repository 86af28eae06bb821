//! The machines of a model cluster, and HAMi's annotations as a plugin reads them.

use std::sync::{Arc, LazyLock};

use stowage_api::config::Config;
use stowage_api::file::Source;
use stowage_api::objects::{Node, Object, ObjectKind, Pod};
use stowage_api::{Translator, profile};
use stowage_core::model::ObjectKey;

use crate::claims;
use crate::kubelet::Admission;
use crate::server::Server;

pub const CARD_MIB: u64 = 8000;
pub const CARD_SLOTS: usize = 3;

pub static TRANSLATOR: LazyLock<Arc<Translator>> = LazyLock::new(|| {
    let (config, text) = (Config::default(), ANONYMOUS_PROFILE.to_owned());
    let profiles = profile::load(&[Source { name: "anonymous".to_owned(), text }], &config);
    Arc::new(Translator::new(profiles.unwrap(), &config).unwrap())
});

const ANONYMOUS_PROFILE: &str = "
name: anonymous
word: ANONYMOUS
resources: {count: example.com/card, memory: example.com/memory}
inventory: {annotation: example.com/register}
lock: {key: example.com/lock, namesPod: false, expires: 30s}
record:
  allocated: hami.io/anonymous-devices-allocated
  toAllocate: hami.io/anonymous-devices-to-allocate
";

pub struct Vendor {
    word: &'static str,
    pub count: &'static str,
    pub memory: &'static str,
    register: &'static str,
    pub lock: &'static str,
    pub to_allocate: &'static str,
    allocated: &'static str,
}

pub const NVIDIA: Vendor = Vendor {
    word: "NVIDIA",
    count: "nvidia.com/gpu",
    memory: "nvidia.com/gpumem",
    register: "hami.io/node-nvidia-register",
    lock: "hami.io/mutex.lock",
    to_allocate: "hami.io/vgpu-devices-to-allocate",
    allocated: "hami.io/vgpu-devices-allocated",
};

/// A vendor whose lock is a time alone.
pub const ANONYMOUS: Vendor = Vendor {
    word: "ANONYMOUS",
    count: "example.com/card",
    memory: "example.com/memory",
    register: "example.com/register",
    lock: "example.com/lock",
    to_allocate: "hami.io/anonymous-devices-to-allocate",
    allocated: "hami.io/anonymous-devices-allocated",
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plugin {
    ReadsLock,
    /// Takes the first marked pod, dead or alive.
    Scans,
    /// Has the lock of [`ANONYMOUS`].
    Anonymous,
    /// Offers a plain count of whole cards.
    Counts,
    /// There is none, and a DRA driver publishes the cards.
    Absent,
}

pub struct Machine {
    pub name: String,
    pub plugin: Plugin,
    pub cpus: u64,
    /// Whether each card is healthy.
    pub cards: Vec<bool>,
    pub admission: Option<Admission>,
    pub is_due: bool,
    /// A lock has gone through no fault of the scheduler.
    pub may_lack_lock: bool,
}

impl Machine {
    /// Whose plugin hands out slices here.
    pub fn vendor(&self) -> Option<&'static Vendor> {
        match self.plugin {
            Plugin::ReadsLock | Plugin::Scans => Some(&NVIDIA),
            Plugin::Anonymous => Some(&ANONYMOUS),
            Plugin::Counts | Plugin::Absent => None,
        }
    }

    pub fn join(&self, server: &mut Server) {
        let mut node = Node::default();
        node.metadata.name = self.name.as_str().into();
        let count = self.cards.len() * if self.vendor().is_some() { CARD_SLOTS } else { 1 };
        let allocatable = &mut node.status.allocatable;
        allocatable.insert("cpu", self.cpus.to_string());
        allocatable.insert("pods", "110");
        match self.plugin {
            Plugin::Absent => claims::publish_cards(self, server),
            _ => allocatable.insert(self.vendor().unwrap_or(&NVIDIA).count, count.to_string()),
        }
        self.register(&mut node);
        server.create(ObjectKind::Node, Object::Node(Box::new(node)));
    }

    pub fn register(&self, node: &mut Node) {
        let Some(Vendor { word, register, .. }) = self.vendor() else { return };
        let card = |(index, healthy)| {
            format!("card{index},{CARD_SLOTS},{CARD_MIB},100,{word}-Model,0,{healthy}:")
        };
        let cards: String = self.cards.iter().enumerate().map(card).collect();
        node.metadata.annotations.insert(register, cards);
    }

    pub fn lock<'a>(&self, server: &'a Server) -> Option<&'a str> {
        server.node(&self.name)?.metadata.annotations.get(self.vendor()?.lock)
    }

    pub fn lock_holder(&self, server: &Server) -> Option<ObjectKey> {
        let mut fields = self.lock(server)?.split(',').skip(1);
        Some(ObjectKey::new(fields.next()?, fields.next()?))
    }
}

/// The card and the MiB of each slice in a pod's record.
pub fn shares(pod: &Pod) -> Vec<(usize, u64)> {
    let record = [NVIDIA.allocated, ANONYMOUS.allocated, claims::PREPARED]
        .map(|key| pod.metadata.annotations.get(key));
    let entries = record.into_iter().flatten().flat_map(|record| record.split([';', ':']));
    let share = |entry: &str| {
        let fields: Vec<&str> = entry.split(',').collect();
        Some((fields[0].strip_prefix("card")?.parse().unwrap(), fields[2].parse().unwrap()))
    };
    entries.filter_map(share).collect()
}
