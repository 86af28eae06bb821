//! How well each card is connected to each other, on HAMi's scale.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::TopologyLevel;

use super::health::Monitor;

const PER_NVLINK: u32 = 100;
const MAX_NVLINKS: u32 = 18;

/// For each card, its score with every other.
pub(super) fn scores(cards: &[Monitor]) -> Vec<BTreeMap<String, u32>> {
    let addresses: Vec<_> =
        cards.iter().map(|it| Some(it.device.pci_info().ok()?.bus_id)).collect();
    let remote_addresses: Vec<_> =
        cards.iter().map(|card| remote_addresses(&card.device)).collect();
    // A link that ends at no card ends at a switch, through which it reaches all the others.
    let switched = |card: usize| {
        remote_addresses[card].iter().filter(|end| !is_among(end, &addresses)).count()
    };
    let score = |from: usize, to: usize| {
        let direct =
            remote_addresses[from].iter().filter(|end| is_among(end, &addresses[to..=to])).count();
        let nvlinks = direct + switched(from).min(switched(to));
        pci_score(&cards[from].device, &cards[to]).unwrap_or(0) + PER_NVLINK * nvlinks as u32
    };
    let row = |from| {
        let others = (0..cards.len()).filter(|to| *to != from);
        others.map(|to| (cards[to].id.clone(), score(from, to))).collect()
    };
    (0..cards.len()).map(row).collect()
}

fn is_among(end: &Option<String>, addresses: &[Option<String>]) -> bool {
    end.is_some() && addresses.contains(end)
}

/// The PCI address at the other end of each active NVLink, where that is told.
fn remote_addresses(device: &Device) -> Vec<Option<String>> {
    let links = (0..MAX_NVLINKS).map(|link| device.link_wrapper_for(link));
    let active = links.filter(|link| link.is_active().unwrap_or(false));
    active.map(|link| Some(link.remote_pci_info().ok()?.bus_id)).collect()
}

fn pci_score(from: &Device, to: &Monitor) -> Option<u32> {
    let to = from.nvml().device_by_uuid(&*to.id).ok()?;
    Some(match from.topology_common_ancestor(to).ok()? {
        TopologyLevel::System => 10,
        TopologyLevel::Node => 20,
        TopologyLevel::HostBridge => 30,
        TopologyLevel::Multiple => 40,
        TopologyLevel::Single => 50,
        TopologyLevel::Internal => 60,
    })
}
