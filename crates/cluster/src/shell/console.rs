//! Serves the console on an address of its own, as it shows pods of every namespace.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};

use stowage_api::objects::Lease;
use stowage_api::protocol::usage;
use stowage_observe::{SnapshotChannel, SnapshotServer, console};
use stowage_server::Server;
use tracing::{info, warn};

use super::Error;
use crate::driver::node_of_lease;
use crate::protocol::WatchEvent;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 10252));

/// How to serve the console.
#[derive(Clone, Debug)]
pub struct ConsoleOptions {
    /// By default port 10252 on loopback, or nowhere if that is taken.
    pub listen: Option<SocketAddr>,
    /// The host names that it answers to, beside `localhost` and IP addresses.
    pub hosts: Vec<String>,
}

impl ConsoleOptions {
    pub(super) async fn start(self, channel: SnapshotChannel) -> Result<(), Error> {
        let address = self.listen.unwrap_or(DEFAULT_ADDRESS);
        match Server::bind(address, None).await {
            Ok(server) => {
                info!("serving the console at http://{}", server.address());
                tokio::spawn(server.serve(console::router(channel, self.hosts)));
            }
            // Another replica on this host may have the port, and that is no reason not to schedule.
            Err(error) if self.listen.is_none() => {
                warn!("no console: {error}; give --console-listen");
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Agents write on their Leases what containers really use. It is shown, and decides nothing.
pub(super) fn forward_usage(snapshot_server: &SnapshotServer, event: &WatchEvent<Lease>) {
    let (lease, report) = match event {
        WatchEvent::Present(Lease { metadata, .. }) => {
            (metadata, metadata.annotations.get(usage::KEY))
        }
        WatchEvent::Deleted(metadata) => (&**metadata, None),
        _ => return,
    };
    if let Some(node) = node_of_lease(lease) {
        snapshot_server.set_usage(node, report);
    }
}
