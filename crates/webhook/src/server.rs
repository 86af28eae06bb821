//! Serves routes over TLS, and picks up a renewed certificate without a restart.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use axum::Router;
use axum_server::Handle;
use axum_server::tls_rustls::RustlsConfig;
use tracing::{info, warn};

/// Polled, because a mounted Secret changes by swapping a link that file watches miss.
const RELOAD_EVERY: Duration = Duration::from_secs(1);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A certificate chain and its key, in PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, followed by any intermediates.
    pub certificate: PathBuf,
    /// The private key of the first certificate.
    pub key: PathBuf,
}

/// Why the server could not start or has failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The certificate or the key cannot be used.
    #[error("{}: {}", .0.display(), .1)]
    Certificate(PathBuf, String),
    /// The address cannot be served.
    #[error("cannot serve on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

/// Serves until `stop` is ready, then lets the requests in flight end. Without `tls`, in plain HTTP.
pub async fn serve(
    routes: Router,
    address: SocketAddr,
    tls: Option<Tls>,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let failed = |error| Error::Listen(address, error);
    let config = match &tls {
        Some(tls) => Some(tls.load().await?),
        None => None,
    };
    let listener = TcpListener::bind(address).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    info!("listening on {}", listener.local_addr().map_err(failed)?);

    let (handle, service) = (Handle::new(), routes.into_make_service());
    let serving = async {
        match config.clone() {
            Some(config) => {
                axum_server::from_tcp_rustls(listener, config)?
                    .handle(handle.clone())
                    .serve(service)
                    .await
            }
            None => axum_server::from_tcp(listener)?.handle(handle.clone()).serve(service).await,
        }
    };
    let stopping = async {
        stop.await;
        handle.graceful_shutdown(Some(DRAIN_TIMEOUT));
    };
    let reloading = async {
        if let Some((tls, config)) = tls.as_ref().zip(config.as_ref()) {
            tls.reload_on_change(config).await;
        }
    };
    let background = async {
        tokio::join!(stopping, reloading);
        std::future::pending().await
    };
    tokio::select! {
        served = serving => served.map_err(failed),
        never = background => never,
    }
}

type Pem = [Vec<u8>; 2];

impl Tls {
    fn read(&self) -> Result<Pem, Error> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| Error::Certificate(path.clone(), error.to_string()))
        };
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    async fn load(&self) -> Result<RustlsConfig, Error> {
        let [chain, key] = self.read()?;
        RustlsConfig::from_pem(chain, key).await.map_err(|error| {
            let cause = format!("cannot be used with the key {}: {error}", self.key.display());
            Error::Certificate(self.certificate.clone(), cause)
        })
    }

    /// The two files are not replaced at the same instant, so a pair that does not work is
    /// ignored, and the last good one stays in use.
    async fn reload_on_change(&self, config: &RustlsConfig) {
        let mut seen = None;
        loop {
            tokio::time::sleep(RELOAD_EVERY).await;
            let Some(pem) = self.read().ok().filter(|pem| seen.as_ref() != Some(pem)) else {
                continue;
            };
            let [chain, key] = pem.clone();
            if let Err(error) = config.reload_from_pem(chain, key).await {
                warn!("keeping the old certificate: {error}");
            }
            seen = Some(pem);
        }
    }
}
