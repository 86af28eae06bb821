//! `stowage agent`: the node agent.

mod cpus;
mod devices;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stowage_agent::{Error, Options, Paths};

use crate::engine::ProfileArgs;
use crate::failure::Failure;
use crate::service::{
    AgentLeases, Connection, Logging, MetricsToken, address, object_name, period,
};

#[derive(clap::Args)]
pub struct Args {
    /// The name of this node
    #[arg(long, env = "NODE_NAME", value_name = "NAME", value_parser = object_name)]
    node_name: String,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    profiles: ProfileArgs,
    /// Where to serve /metrics, /healthz and /readyz, in plain HTTP; :PORT is every IPv4 address
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9316", value_parser = address)]
    metrics_listen: SocketAddr,
    #[command(flatten)]
    metrics_token: MetricsToken,
    #[command(flatten)]
    leases: AgentLeases,
    /// How often the Lease is renewed; keep it well below the scheduler's --agent-timeout
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    lease_interval: Duration,
    /// The folder that holds the host's sys, proc, dev and run
    #[arg(long, value_name = "DIR", default_value = "/")]
    sysroot: PathBuf,
    /// The kubelet's --root-dir
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet")]
    kubelet_dir: PathBuf,
    /// The kubelet's folder for device plugins, which its --root-dir does not move
    #[arg(long, value_name = "DIR", default_value = "/var/lib/kubelet/device-plugins")]
    device_plugin_dir: PathBuf,
    /// For files that containers mount; the path must be the same on the host
    #[arg(long, value_name = "DIR", default_value = "/var/lib/stowage")]
    state_dir: PathBuf,
    #[command(flatten)]
    devices: devices::DeviceArgs,
    #[command(flatten)]
    cpus: cpus::CpuArgs,
    #[command(flatten)]
    logging: Logging,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let config = args.profiles.config()?;
    let translator = Arc::new(args.profiles.translator(&config)?);
    args.logging.start();
    let paths = Paths {
        sysroot: args.sysroot.clone(),
        kubelet: args.kubelet_dir.clone(),
        device_plugins: args.device_plugin_dir.clone(),
        state: std::path::absolute(&args.state_dir)?,
    };
    let options = Options {
        kubeconfig: args.connection.kubeconfig.clone(),
        node_name: args.node_name.as_str().into(),
        metrics_listen: args.metrics_listen,
        metrics_access: args.metrics_token.access(),
        lease_namespace: args.leases.namespace(),
        lease_interval: args.lease_interval,
        cpus: args.cpus.options(&paths)?,
        paths,
        devices: args.devices.options(&args.node_name, &config, translator.profiles())?,
    };
    Ok(stowage_agent::run(translator, options, crate::service::termination)?)
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Connect(_) | Error::File(_) => Self::Input(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}
