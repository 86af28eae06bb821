//! The ready programs of another scheduler, which the user has put in a folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::port::Port;
use crate::{ControlPlane, Process};

const FOLDER_VARIABLE: &str = "STOWAGE_PEERS";
const LOG_LINES_SHOWN: usize = 30;

/// One peer's folder.
pub struct Peer(PathBuf);

/// The running programs that make up one replica of a scheduler.
#[derive(Default)]
pub struct Replica {
    /// They end when this is dropped.
    pub processes: Vec<Process>,
    ports: Vec<Port>,
}

impl Peer {
    /// The peer whose folder is called `name`, if there is one.
    pub fn find(name: &str) -> Option<Self> {
        let all = std::env::var_os(FOLDER_VARIABLE)
            .expect("STOWAGE_PEERS, which `cargo xtask peers` sets");
        Some(Self(PathBuf::from(all).join(name))).filter(|own| own.0.is_dir())
    }

    /// The path of one of its files.
    pub fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    /// What its file `version` says.
    pub fn version(&self) -> String {
        fs::read_to_string(self.file("version")).expect("a file called version").trim().to_owned()
    }

    /// One of its programs. Its environment has nothing that could lead it to another cluster.
    pub fn program(&self, name: &str, plane: &ControlPlane) -> Command {
        let mut command = Command::new(self.file(name));
        command.env_clear().env("KUBECONFIG", plane.kubeconfig()).env("HOME", plane.folder());
        command.current_dir(plane.folder());
        command
    }
}

impl Replica {
    /// A loopback port for one of its programs.
    pub fn port(&mut self) -> String {
        self.ports.push(Port::claim());
        self.ports[self.ports.len() - 1].to_string()
    }

    /// Starts one of its programs.
    pub fn spawn(&mut self, command: &mut Command) {
        self.processes.push(Process::spawn(command, LOG_LINES_SHOWN));
    }

    /// Writes a file of settings that lasts as long as the control plane, and returns its path.
    pub fn settings_file(plane: &ControlPlane, settings: &Value) -> String {
        let file = tempfile::Builder::new().suffix(".yaml").tempfile_in(plane.folder());
        let path = file.expect("a file").into_temp_path().keep().expect("a file");
        fs::write(&path, settings.to_string()).expect("a file");
        path.display().to_string()
    }
}
