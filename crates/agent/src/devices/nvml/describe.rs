//! What does not change about a card.

use std::fs;
use std::path::Path;

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use crate::devices::card::DetectedCard;

pub(super) fn describe(
    device: &Device,
    index: u32,
    sysroot: &Path,
) -> Result<DetectedCard, NvmlError> {
    let mib = |bytes: u64| (bytes >> 20).try_into().unwrap_or(u32::MAX);
    let name = device.name()?;
    let mut card = DetectedCard {
        id: device.uuid()?,
        index,
        model: if name.starts_with("NVIDIA") { name } else { format!("NVIDIA-{name}") },
        minor: device.minor_number().ok(),
        numa: numa_node(device, sysroot),
        ..DetectedCard::default()
    };
    match device.memory_info() {
        Ok(memory) => {
            card.memory = mib(memory.total.saturating_sub(memory.reserved));
            card.reserved_memory = mib(memory.total) - card.memory;
        }
        Err(NvmlError::NotSupported) => card.host_memory = mib(host_bytes()),
        // In MIG mode, for which the card is taken out of service.
        Err(NvmlError::NoPermission) if device.mig_mode().is_ok_and(|mode| mode.current != 0) => {}
        Err(error) => return Err(error),
    }
    Ok(card)
}

fn host_bytes() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram.saturating_mul(system.mem_unit.into())
}

fn numa_node(device: &Device, sysroot: &Path) -> Option<u32> {
    let pci = device.pci_info().ok()?;
    let address = format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
    let file = sysroot.join("sys/bus/pci/devices").join(address).join("numa_node");
    // The kernel writes -1 for unknown.
    fs::read_to_string(file).ok()?.trim().parse().ok()
}
