//! A running command that serves `/readyz` and `/metrics`.

use std::ops::{Deref, DerefMut};
use std::process::Command;

use http::Method;
use serde_json::Value;

use crate::port::Port;
use crate::{Api, Process, Refusal};

const LOG_LINES_SHOWN: usize = 60;

/// A program under test. It is also its [`Process`], for signals and readings.
pub struct Service {
    process: Process,
    http: Api,
    address: String,
    _port: Port,
}

impl Service {
    /// Starts `command` with a metrics address of its own, and returns at once.
    pub fn spawn(command: &mut Command) -> Self {
        let port = Port::claim();
        let address = format!("127.0.0.1:{port}");
        let process = Process::spawn(command.args(["--metrics-listen", &address]), LOG_LINES_SHOWN);
        Self { process, http: Api::plain_http(&address), address, _port: port }
    }

    /// Waits until `/readyz` says yes.
    #[track_caller]
    pub fn ready(mut self) -> Self {
        let http = &self.http;
        self.process.wait_until_ready(|| http.raw(Method::GET, "/readyz", &Value::Null).is_ok());
        self
    }

    /// Where it serves its metrics.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Fetches a page from the metrics address.
    pub fn fetch(&self, path: &str) -> Result<String, Refusal> {
        let page = self.http.raw(Method::GET, path, &Value::Null)?;
        Ok(String::from_utf8_lossy(&page).into_owned())
    }
}

impl Deref for Service {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Service {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
