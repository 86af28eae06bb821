//! `stowage scheduler`: the live scheduler.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::ArgAction;

use stowage_cluster::{Election, Error, Options};
use stowage_core::model::Name;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::engine::EngineArgs;
use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Args {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    engine: EngineArgs,
    /// Place the pods whose spec.schedulerName is this; may be repeated
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "stowage")]
    #[arg(value_parser = object_name)]
    scheduler_names: Vec<String>,
    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP; :PORT is every IPv4 address
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:10251", value_parser = address)]
    metrics_listen: SocketAddr,
    /// Contend with other replicas for a Lease; false promises that no other runs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// The Lease's name [default: the first scheduler name]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    leader_elect_resource_name: Option<String>,
    /// The Lease's namespace [default: the pod's own, or kube-system outside a pod]
    #[arg(long, value_name = "NAME", value_parser = object_name)]
    leader_elect_resource_namespace: Option<String>,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: Level,
}

fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let host = if text.starts_with(':') { "0.0.0.0" } else { "" };
    format!("{host}{text}").parse().map_err(|_| "expected IP:PORT or :PORT")
}

fn object_name(text: &str) -> Result<String, &'static str> {
    let is_plain = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_plain)
            && label.ends_with(is_plain)
            && label.chars().all(|character| is_plain(character) || character == '-')
    };
    let is_valid = text.len() <= 253 && text.split('.').all(is_label);
    is_valid.then(|| text.to_owned()).ok_or("expected lower-case letters, digits, '-' and '.'")
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let translator = Arc::new(args.engine.translator()?);
    // The libraries below log every failed request, which the scheduler reports in its own words.
    let own_messages = Targets::new().with_target("stowage", args.log_level);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry().with(lines).with(own_messages).init();

    let scheduler_names: Vec<Name> = args.scheduler_names.iter().map(|it| (**it).into()).collect();
    let election = args.leader_elect.then(|| Election {
        name: args.leader_elect_resource_name.as_ref().unwrap_or(&args.scheduler_names[0])[..]
            .into(),
        namespace: args.leader_elect_resource_namespace.as_deref().map(Name::from),
    });
    let (kubeconfig, metrics_listen) = (args.kubeconfig.clone(), args.metrics_listen);
    let options = Options { kubeconfig, scheduler_names, metrics_listen, election };
    stowage_cluster::run(translator, options).map_err(|error| match error {
        Error::Kubeconfig(..) | Error::NoCluster(_) | Error::Client(_) => {
            Failure::Input(error.to_string())
        }
        _ => Failure::Other(error.to_string()),
    })
}
