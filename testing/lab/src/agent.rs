//! A running `stowage agent`.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::{RealNode, Service};

/// The agent under test. It is also its [`Service`].
pub struct Agent {
    service: Service,
    _host: Option<TempDir>,
}

impl Agent {
    /// Starts `binary` for the [`RealNode`], with the usual paths, and waits until it is ready.
    /// `customise` can add arguments and variables.
    #[track_caller]
    pub fn on_real_node(
        _in_the_sandbox: &RealNode,
        binary: &str,
        kubeconfig: &Path,
        customise: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let mut command = command(binary, kubeconfig, RealNode::NAME);
        Self { service: Service::spawn(customise(&mut command)).ready(), _host: None }
    }

    /// Starts `binary` for a node without a kubelet, whose host is an empty folder, and returns at
    /// once. It publishes its cards and renews its Lease, but never gets ready.
    pub fn on_made_up_node(
        node: &str,
        binary: &str,
        kubeconfig: &Path,
        customise: impl FnOnce(&mut Command) -> &mut Command,
    ) -> Self {
        let host = TempDir::with_prefix("stowage-lab-host-").expect("a temporary folder");
        let mut command = command(binary, kubeconfig, node);
        customise(&mut command);
        for flag in ["--kubelet-dir", "--device-plugin-dir", "--state-dir", "--sysroot"] {
            if !command.get_args().any(|argument| argument == flag) {
                command.arg(flag).arg(host.path());
            }
        }
        Self { service: Service::spawn(&mut command), _host: Some(host) }
    }
}

fn command(binary: &str, kubeconfig: &Path, node: &str) -> Command {
    let mut command = Command::new(binary);
    command.args(["agent", "--node-name", node, "--kubeconfig"]).arg(kubeconfig);
    command
}

impl Deref for Agent {
    type Target = Service;

    fn deref(&self) -> &Service {
        &self.service
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Service {
        &mut self.service
    }
}
