//! `stowage webhook`: the admission webhook.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::routing::get;
use clap::ArgAction;
use stowage_server::{Error, Server, Tls};
use stowage_webhook::Routing;
use tracing::info;

use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::service::{Logging, address, object_name, termination};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /admit, /webhook, /healthz and /readyz; :PORT is every IPv4 address
    #[arg(long, value_name = "ADDR", default_value = "0.0.0.0:9443", value_parser = address)]
    listen: SocketAddr,
    /// The certificate chain, in PEM; read again when it changes
    #[arg(long, value_name = "FILE", alias = "cert_file")]
    cert_file: PathBuf,
    /// Its key, in PEM
    #[arg(long, value_name = "FILE", alias = "key_file")]
    key_file: PathBuf,
    #[command(flatten)]
    routing: WebhookArgs,
    #[command(flatten)]
    engine: EngineArgs,
    #[command(flatten)]
    logging: Logging,
}

#[derive(clap::Args)]
pub struct WebhookArgs {
    /// A scheduler name that is ours; may be repeated, and device pods are given the first
    #[arg(long = "scheduler-name", value_name = "NAME", default_value = "stowage")]
    #[arg(value_parser = object_name)]
    scheduler_names: Vec<String>,
    /// Also take device pods that name default-scheduler, as all do that name none
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, default_value_t = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    force_overwrite_default_scheduler: bool,
}

impl WebhookArgs {
    pub fn routing(&self) -> Routing {
        let scheduler_names = self.scheduler_names.clone();
        Routing { scheduler_names, take_default: self.force_overwrite_default_scheduler }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error {
            Error::Certificate(..) => Self::Input(error.to_string()),
            Error::Listen(..) => Self::Other(error.to_string()),
        }
    }
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let translator = Arc::new(args.engine.translator()?);
    args.logging.start();
    let routes = stowage_webhook::router(translator, args.routing.routing())
        .route("/healthz", get("ok"))
        .route("/readyz", get("ok"));
    let tls = Tls { certificate: args.cert_file.clone(), key: args.key_file.clone() };
    tokio::runtime::Runtime::new()?.block_on(async {
        let (stop, server) = (termination()?, Server::bind(args.listen, Some(tls)).await?);
        info!("listening on {}", server.address());
        server.serve_until(routes, stop).await;
        Ok(())
    })
}
