//! The HTTP server behind all of our ports, with limits on time, connections and bytes.
//!
//! Any pod of the cluster can reach these ports. Whatever it sends or fails to send, the probes must
//! go on answering, and the process must keep its memory and its file descriptors.

#![forbid(unsafe_code)]

mod access;
mod body;
mod connections;
mod server;
mod tls;

use std::net::SocketAddr;
use std::path::PathBuf;

pub use access::MetricsAccess;
pub use server::Server;
pub use tls::Tls;

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The certificate or the key cannot be used.
    #[error("{}: {}", .0.display(), .1)]
    Certificate(PathBuf, String),
    /// The address cannot be served.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
}
