//! A running `stowage scheduler`.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::Command;

use crate::{Process, Refusal, Service};

/// The scheduler under test. It is also its [`Process`], for signals and readings.
pub struct Scheduler(Service);

impl Scheduler {
    /// Starts `binary` and returns at once.
    pub fn spawn(binary: &str, kubeconfig: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(binary);
        command.arg("scheduler").arg("--kubeconfig").arg(kubeconfig);
        Self(Service::spawn(command.args(arguments)))
    }

    /// Waits until `/readyz` says yes.
    #[track_caller]
    pub fn ready(self) -> Self {
        Self(self.0.ready())
    }

    /// Where it serves its metrics.
    pub fn address(&self) -> &str {
        self.0.address()
    }

    /// Fetches a page from the metrics address.
    pub fn fetch(&self, path: &str) -> Result<String, Refusal> {
        self.0.fetch(path)
    }
}

impl Deref for Scheduler {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.0
    }
}

impl DerefMut for Scheduler {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.0
    }
}
