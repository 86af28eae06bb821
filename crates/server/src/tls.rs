//! A server's certificate, which is picked up again when it is renewed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use tracing::warn;

use crate::Error;

/// The files are read again, because a mounted Secret changes by swapping a link that watches miss.
const RELOAD_AFTER: Duration = Duration::from_secs(1);

/// A certificate chain and its key, in PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    /// The server's certificate, followed by any intermediates.
    pub certificate: PathBuf,
    /// The private key of the first certificate.
    pub key: PathBuf,
}

type Pem = [Vec<u8>; 2];

impl Tls {
    fn read(&self) -> Result<Pem, Error> {
        let read = |path: &PathBuf| {
            std::fs::read(path).map_err(|error| Error::Certificate(path.clone(), error.to_string()))
        };
        Ok([read(&self.certificate)?, read(&self.key)?])
    }

    #[expect(deprecated, reason = "ring builds without CMake, and the API client uses it too")]
    fn acceptor(&self, [chain, key]: &Pem) -> Result<TlsAcceptor, Error> {
        let parse = || -> Result<_, Box<dyn std::error::Error>> {
            let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?;
            let builder = ServerConfig::builder_with_provider(ring::default_provider().into());
            let builder = builder.with_safe_default_protocol_versions()?.with_no_client_auth();
            Ok(builder.with_single_cert(chain, PrivateKeyDer::from_pem_slice(key)?)?)
        };
        parse().map(|config| Arc::new(config).into()).map_err(|error| {
            let cause = format!("cannot be used with the key {}: {error}", self.key.display());
            Error::Certificate(self.certificate.clone(), cause)
        })
    }
}

pub(crate) struct Certificate {
    files: Tls,
    pem: Pem,
    read_at: Instant,
    acceptor: TlsAcceptor,
}

impl Certificate {
    pub fn load(files: Tls) -> Result<Self, Error> {
        let pem = files.read()?;
        Ok(Self { acceptor: files.acceptor(&pem)?, files, pem, read_at: Instant::now() })
    }

    /// For a new connection. The two files are not replaced at the same instant, so a pair that does
    /// not work is ignored, and the last good one stays in use.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if self.read_at.elapsed() >= RELOAD_AFTER {
            self.read_at = Instant::now();
            if let Some(pem) = self.files.read().ok().filter(|pem| *pem != self.pem) {
                match self.files.acceptor(&pem) {
                    Ok(acceptor) => self.acceptor = acceptor,
                    Err(error) => warn!("keeping the old certificate: {error}"),
                }
                self.pem = pem;
            }
        }
        self.acceptor.clone()
    }
}
