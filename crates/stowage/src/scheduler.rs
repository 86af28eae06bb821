//! `stowage scheduler`: the live scheduler.

use std::net::SocketAddr;
use std::sync::Arc;

use clap::ArgAction;

use stowage_cluster::{ConsoleOptions, Error, Options, own_namespace};
use stowage_core::model::Name;

use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::service::{
    AgentLiveness, Connection, LeaderLease, Logging, MetricsToken, address, object_name,
    termination,
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    engine: EngineArgs,
    /// Place the pods whose spec.schedulerName is this; may be repeated
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "stowage")]
    #[arg(value_parser = object_name)]
    scheduler_names: Vec<String>,
    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP; :PORT is every IPv4 address
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:10251", value_parser = address)]
    metrics_listen: SocketAddr,
    #[command(flatten)]
    metrics_token: MetricsToken,
    /// Where to serve the console, which asks for no login [default: 127.0.0.1:10252, if it is free]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    console_listen: Option<SocketAddr>,
    /// A host name for the console, beside localhost and IP addresses; may be repeated
    #[arg(long = "console-host", value_name = "NAME")]
    console_hosts: Vec<String>,
    /// Contend with other replicas for a Lease; false promises that no other runs
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    leader_elect: bool,
    /// Write nothing, and show what Stowage would do differently with the pods of --scheduler-name
    #[arg(long)]
    shadow: bool,
    #[command(flatten)]
    lease: LeaderLease,
    #[command(flatten)]
    agents: AgentLiveness,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let translator = Arc::new(args.engine.translator()?.running_in(own_namespace()));
    args.logging.start();
    let scheduler_names: Vec<Name> = args.scheduler_names.iter().map(|it| (**it).into()).collect();
    let election = args.leader_elect.then(|| args.lease.election(&scheduler_names[0]));
    let options = Options {
        kubeconfig: args.connection.kubeconfig.clone(),
        scheduler_names,
        metrics_listen: args.metrics_listen,
        metrics_access: args.metrics_token.access(),
        election,
        is_shadow: args.shadow,
        liveness: args.agents.liveness(),
    };
    let console = ConsoleOptions { listen: args.console_listen, hosts: args.console_hosts.clone() };
    Ok(stowage_cluster::run_scheduler(translator, options, console, termination)?)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(error) => error.into(),
            Error::Connect(_) => Self::Input(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}
