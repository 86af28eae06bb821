//! Accelerators on the PCI bus.

use std::path::Path;

use crate::sysfs;

/// Makers of GPUs whose cards may call themselves VGA controllers, as a server's management chip does.
const GPU_VENDORS: [u32; 2] = [0x10de, 0x1002];

/// A GPU or other accelerator.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Accelerator {
    /// The PCI address, such as `0000:3b:00.0`.
    pub address: String,
    /// `GPU`, `co-processor` or `accelerator`, according to its PCI class.
    pub kind: &'static str,
    /// The PCI vendor id, such as 0x10de for NVIDIA.
    pub vendor: u32,
    /// The PCI device id, which identifies the model among the vendor's.
    pub device: u32,
    /// The NUMA node that it is attached to.
    pub node: Option<u32>,
}

pub(crate) fn read(root: &Path) -> Vec<Accelerator> {
    let entries =
        std::fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
    let mut accelerators: Vec<_> = entries.filter_map(|entry| accelerator(&entry.path())).collect();
    accelerators.sort();
    accelerators
}

fn accelerator(folder: &Path) -> Option<Accelerator> {
    let id = |file: &str| {
        u32::from_str_radix(sysfs::text(&folder.join(file))?.strip_prefix("0x")?, 16).ok()
    };
    let kind = match id("class")? >> 8 {
        0x0300 if GPU_VENDORS.contains(&id("vendor")?) => "GPU",
        0x0302 | 0x0380 => "GPU",
        0x0b40 => "co-processor",
        0x1200 => "accelerator",
        _ => return None,
    };
    Some(Accelerator {
        address: folder.file_name()?.to_str()?.to_owned(),
        kind,
        vendor: id("vendor")?,
        device: id("device")?,
        // The kernel writes -1 for unknown.
        node: sysfs::number(&folder.join("numa_node")),
    })
}
