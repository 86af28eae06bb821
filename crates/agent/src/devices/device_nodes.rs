//! The device nodes of NVIDIA's driver.
//!
//! NVIDIA's runtime hook adds them to a container too, but behind systemd's back, so that
//! `systemctl daemon-reload` takes them away again.

use std::path::Path;

use super::container_edits::{CardShare, DeviceNode};

/// What every container with a card needs beside the card's own node.
pub(super) const CONTROL_NODES: [&str; 4] =
    ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];
/// The root of the GPU Operator's driver container, and the host's own.
const DRIVER_ROOTS: [&str; 2] = ["/run/nvidia/driver", ""];

/// Those that the host has. The runtime would fail the container for any other.
pub(super) fn of(shares: &[CardShare], sysroot: &Path) -> Vec<DeviceNode> {
    let on_host = |path: String| {
        let mut places = DRIVER_ROOTS.iter().map(|root| format!("{root}{path}"));
        let host_path = places.find(|own| sysroot.join(own.trim_start_matches('/')).exists())?;
        Some(DeviceNode { host_path, container_path: path })
    };
    let cards = shares.iter().filter_map(|share| share.card.detected.nvidia_node());
    cards.chain(CONTROL_NODES.map(str::to_owned)).filter_map(on_host).collect()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_nodes_that_the_host_has_are_given_and_the_driver_container_s_come_first() {
        let root = tempfile::tempdir().unwrap();
        for path in ["dev/nvidiactl", "dev/nvidia-uvm", "run/nvidia/driver/dev/nvidiactl"] {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap();
        }
        let on_host = Vec::from_iter(of(&[], root.path()).into_iter().map(|node| node.host_path));
        assert_eq!(on_host, ["/run/nvidia/driver/dev/nvidiactl", "/dev/nvidia-uvm"]);
    }
}
