//! What the long-running commands share: logging, signals, and their common flags.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use stowage_api::duration;
use stowage_api::wording::printable;
use stowage_cluster::{Election, Liveness, own_namespace};
use stowage_core::model::Name;
use stowage_server::MetricsAccess;
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub struct Connection {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct LeaderLease {
    /// The name of the leader's Lease [default: the first scheduler name]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    leader_elect_resource_name: Option<String>,
    /// Its namespace [default: the pod's own, or kube-system outside a pod]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    leader_elect_resource_namespace: Option<String>,
}

impl LeaderLease {
    pub fn election(&self, scheduler_name: &str) -> Election {
        Election {
            name: self.leader_elect_resource_name.as_deref().unwrap_or(scheduler_name).into(),
            namespace: self.leader_elect_resource_namespace.as_deref().map(Name::from),
        }
    }
}

#[derive(clap::Args)]
pub struct AgentLeases {
    /// The namespace of the node agents' Leases [default: the pod's own, or kube-system outside a pod]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    agent_namespace: Option<String>,
}

impl AgentLeases {
    pub fn namespace(&self) -> Name {
        self.agent_namespace.as_deref().map_or_else(own_namespace, Name::from)
    }
}

#[derive(clap::Args)]
pub struct AgentLiveness {
    #[command(flatten)]
    leases: AgentLeases,
    /// A node takes no more device pods once its agent's Lease has stood still for this long
    #[arg(long, value_name = "DURATION", default_value = "40s", value_parser = period)]
    agent_timeout: Duration,
}

impl AgentLiveness {
    pub fn liveness(&self) -> Liveness {
        Liveness { namespace: self.leases.namespace(), timeout: self.agent_timeout }
    }
}

#[derive(clap::Args)]
pub struct MetricsToken {
    /// Scrapers on other machines see the series that name pods only if they send this bearer token
    #[arg(long, value_name = "FILE")]
    metrics_token_file: Option<PathBuf>,
}

impl MetricsToken {
    pub fn access(&self) -> MetricsAccess {
        MetricsAccess { token_file: self.metrics_token_file.clone() }
    }
}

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
        // Tenants choose some of the text that is logged, and must not be able to forge a line.
        let fields = debug_fn(|writer, field, value| match printable(&format!("{value:?}")) {
            text if field.name() == "message" => write!(writer, "{text}"),
            text => write!(writer, "{field}={text}"),
        });
        let lines = tracing_subscriber::fmt::layer().fmt_fields(fields.delimited(" "));
        let lines = lines.with_writer(std::io::stderr).with_target(false);
        tracing_subscriber::registry().with(lines).with(own_messages).init();
    }
}

/// Catches SIGTERM and SIGINT from now on, and returns a future that waits for either. It must be
/// called inside a runtime.
pub fn termination() -> std::io::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "expected IP:PORT or :PORT")
}

pub fn period(text: &str) -> Result<Duration, String> {
    const SHORTEST: Duration = Duration::from_millis(100);
    let period = Some(duration::parse(text)?).filter(|period| *period >= SHORTEST);
    period.ok_or_else(|| format!("expected at least {SHORTEST:?}"))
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
