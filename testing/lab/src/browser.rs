//! Headless Chromium, driven over WebDriver.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::port::Port;
use crate::{PATIENCE, Process, eventually};

const LOG_LINES_SHOWN: usize = 20;
/// The key under which WebDriver names an element.
const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";
/// Most of these keep Chromium from contacting its makers' servers.
const FLAGS: [&str; 9] = [
    "--headless",
    "--window-size=1440,900",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
];

/// One window of a browser of its own. Elements are named by CSS selectors.
pub struct Browser {
    http: ureq::Agent,
    session: String,
    _driver: Process,
    _port: Port,
    _profile: TempDir,
}

impl Browser {
    /// `None` unless `chromium` and `chromedriver` are on the path.
    pub fn start() -> Option<Self> {
        let (chromium, driver) = (on_path("chromium")?, on_path("chromedriver")?);
        let (port, profile) = (Port::claim(), TempDir::new().expect("a profile folder"));
        let mut command = Command::new(driver);
        let mut driver = Process::spawn(command.arg(format!("--port={port}")), LOG_LINES_SHOWN);
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let http: ureq::Agent = config.timeout_global(Some(2 * PATIENCE)).build().into();
        let root = format!("http://127.0.0.1:{port}");
        driver.wait_until_ready(|| http.get(format!("{root}/status")).call().is_ok());

        let mut flags = FLAGS.map(str::to_owned).to_vec();
        flags.push(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to start as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
        }}});
        let session = format!("{root}/session");
        let mut browser = Self { http, session, _driver: driver, _port: port, _profile: profile };
        let id = browser.post("", &wishes)["sessionId"].take();
        browser.session += &format!("/{}", id.as_str().expect("a session id"));
        Some(browser)
    }

    /// Loads a page.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("/url", &json!({"url": url}));
    }

    /// Clicks the first such element.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("/element/{}/click", self.element(selector)), &json!({}));
    }

    /// Types into the first such element, and presses Enter.
    #[track_caller]
    pub fn submit(&self, selector: &str, text: &str) {
        let keys = json!({"text": format!("{text}\u{e007}")});
        self.post(&format!("/element/{}/value", self.element(selector)), &keys);
    }

    /// The text of every such element that is shown.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])]
            .filter(element => element.checkVisibility()).map(element => element.textContent)";
        serde_json::from_value(self.evaluate(script, selector)).expect("a list of texts")
    }

    /// Waits until such an element shows `text`.
    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), || {
            self.texts(selector).iter().any(|shown| shown.contains(text))
        });
    }

    /// A computed style of every such element.
    #[track_caller]
    pub fn styles(&self, selector: &str, property: &str) -> Vec<String> {
        let script = format!(
            "return [...document.querySelectorAll(arguments[0])]
                .map(element => getComputedStyle(element).getPropertyValue({}))",
            json!(property)
        );
        serde_json::from_value(self.evaluate(&script, selector)).expect("a list of values")
    }

    /// Runs the body of a function in the page, with one argument.
    #[track_caller]
    pub fn evaluate(&self, script: &str, argument: &str) -> Value {
        self.post("/execute/sync", &json!({"script": script, "args": [argument]}))
    }

    /// Has pages take the user to prefer `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let params = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.post(
            "/goog/cdp/execute",
            &json!({"cmd": "Emulation.setEmulatedMedia", "params": params}),
        );
    }

    /// Gives pages a screen of this many pixels across.
    pub fn set_width(&self, width: u32) {
        let params =
            json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// The errors and warnings since the last call, breaches of a security policy among them.
    pub fn complaints(&self) -> Vec<Value> {
        serde_json::from_value(self.post("/se/log", &json!({"type": "browser"}))).expect("a log")
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        let found = self.post("/element", &json!({"using": "css selector", "value": selector}));
        found[ELEMENT].as_str().expect("an element's id").to_owned()
    }

    #[track_caller]
    fn post(&self, path: &str, body: &Value) -> Value {
        let request = self.http.post(format!("{}{path}", self.session));
        let mut response = request.send(body.to_string()).expect("an answer from chromedriver");
        let text = response.body_mut().read_to_string().expect("the whole answer");
        assert!(response.status().is_success(), "{path} {body}: {text}");
        serde_json::from_str::<Value>(&text).expect("JSON from chromedriver")["value"].take()
    }
}

impl Drop for Browser {
    /// Ending the session ends Chromium, which would outlive its driver.
    fn drop(&mut self) {
        let _ = self.http.delete(&self.session).call();
    }
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH")?;
    env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file())
}
