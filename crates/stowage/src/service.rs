//! What the long-running commands share: logging, and the forms of their flags.

use std::net::SocketAddr;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub struct Logging {
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

impl Logging {
    pub fn start(&self) {
        // The libraries below log every failed request, which we report in our own words.
        let own_messages = Targets::new().with_target("stowage", self.log_level);
        let lines =
            tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        tracing_subscriber::registry().with(lines).with(own_messages).init();
    }
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "expected IP:PORT or :PORT")
}

pub fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|character| is_plain(character) || character == '-')
    };
    let is_valid = text.len() <= 253 && text.split('.').all(is_label);
    is_valid.then(|| text.to_owned()).ok_or("expected lower-case letters, digits, '-' and '.'")
}
