//! `stowage extender`: devices for kube-scheduler. The flags have HAMi's names.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{Arg, ArgAction};
use stowage_cluster::{ExtenderOptions, Options};
use stowage_server::Tls;

use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::service::{
    AgentLiveness, Connection, LeaderLease, Logging, MetricsToken, address, termination,
};
use crate::webhook::WebhookArgs;

/// HAMi's flags that would change nothing here, so that its container's arguments can stay.
const IGNORED: [&str; 13] = [
    "debug",
    "device-plugin-namespace",
    "device-plugin-service-account",
    "enable-ascend",
    "enable-iluvatar",
    "kube-burst",
    "kube-qps",
    "kube-timeout",
    "legacy-metrics",
    "node-lock-retry-timeout",
    "node-lock-timeout",
    "profiling",
    "v",
];

#[derive(clap::Args)]
#[command(args = IGNORED.map(ignored))]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    /// Where to serve /filter, /bind and /webhook. Anyone who reaches it can have pods bound
    #[arg(long, alias = "http_bind", value_name = "ADDR", default_value = "127.0.0.1:8080")]
    #[arg(value_parser = address)]
    listen: SocketAddr,
    /// The certificate chain, in PEM; read again when it changes [default: plain HTTP]
    #[arg(long, alias = "cert_file", value_name = "FILE", requires = "key_file")]
    cert_file: Option<PathBuf>,
    /// Its key, in PEM
    #[arg(long, alias = "key_file", value_name = "FILE", requires = "cert_file")]
    key_file: Option<PathBuf>,
    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP
    #[arg(
        long,
        alias = "metrics-bind-address",
        value_name = "ADDR",
        default_value = "0.0.0.0:9395"
    )]
    #[arg(value_parser = address)]
    metrics_listen: SocketAddr,
    #[command(flatten)]
    metrics_token: MetricsToken,
    /// Work only while the kube-scheduler on this host leads; false promises that no other runs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = false)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    #[command(flatten)]
    lease: LeaderLease,
    #[command(flatten)]
    agents: AgentLiveness,
    /// Only an empty selector is accepted: ignoring one would use nodes that were kept apart
    #[arg(long, hide = true)]
    node_label_selector: Option<String>,
    #[command(flatten)]
    webhook: WebhookArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    logging: Logging,
}

fn ignored(name: &'static str) -> Arg {
    let flag = Arg::new(name).long(name).num_args(0..=1).hide(true);
    if name == "v" { flag.short('v') } else { flag }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    if args.node_label_selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
        let advice = "keep pods off the other nodes with a taint, or with addedAffinity in kube-scheduler's profile";
        return Err(Failure::Input(format!("--node-label-selector is not supported; {advice}")));
    }
    let translator = Arc::new(args.engine.translator_like_hami()?);
    args.logging.start();
    let routing = args.webhook.routing();
    let election = args.leader_elect.then(|| args.lease.election(&routing.scheduler_names[0]));
    let files = args.cert_file.clone().zip(args.key_file.clone());
    let tls = files.map(|(certificate, key)| Tls { certificate, key });
    let options = Options {
        kubeconfig: args.connection.kubeconfig.clone(),
        scheduler_names: routing
            .scheduler_names
            .iter()
            .map(String::as_str)
            .chain(["default-scheduler"])
            .map(Into::into)
            .collect(),
        metrics_listen: args.metrics_listen,
        metrics_access: args.metrics_token.access(),
        election,
        is_shadow: false,
        liveness: args.agents.liveness(),
    };
    let extender = ExtenderOptions { listen: args.listen, tls, routing };
    Ok(stowage_cluster::run_extender(translator, options, extender, termination)?)
}
