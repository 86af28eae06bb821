//! `stowage webhook`: the admission webhook.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use axum::routing::get;
use clap::ArgAction;
use stowage_client::Api;
use stowage_server::{Error, Server, Tls};
use stowage_webhook::{Routing, SelfSigned};
use tracing::info;

use crate::engine::EngineArgs;
use crate::failure::Failure;
use crate::service::{Connection, Logging, address, object_name, termination};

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
    /// Write those two files from this Secret, after making a certificate if it is empty
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "webhook_configuration")]
    self_signed_secret: Option<String>,
    /// The MutatingWebhookConfiguration that is to trust that certificate; its annotation
    /// stowage.dev/self-signed-secret must name the Secret
    #[arg(long, value_name = "NAME", value_parser = object_name, requires = "self_signed_secret")]
    webhook_configuration: Option<String>,
    #[command(flatten)]
    connection: Connection,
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
    /// Also take pods that name default-scheduler, as all do that name none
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
        let mut stop = Box::pin(termination()?);
        if let Some(certificate) = self_signed(args).await? {
            tokio::select! {
                () = certificate.set_up() => {}
                () = &mut stop => return Ok(()),
            }
            tokio::spawn(certificate.maintain());
        }
        let server = Server::bind(args.listen, Some(tls)).await?;
        info!("listening on {}", server.address());
        server.serve_until(routes, stop).await;
        Ok(())
    })
}

async fn self_signed(args: &Args) -> Result<Option<SelfSigned>, Failure> {
    let names = args.self_signed_secret.clone().zip(args.webhook_configuration.clone());
    let Some((secret, configuration)) = names else { return Ok(None) };
    let api = Api::connect(args.connection.kubeconfig.clone()).await;
    Ok(Some(SelfSigned {
        api: api.map_err(|error| Failure::Input(error.to_string()))?,
        configuration,
        secret,
        certificate_file: args.cert_file.clone(),
        key_file: args.key_file.clone(),
    }))
}
