//! Who may see the metrics that name pods and gangs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use axum::extract::Request;
use axum::http::header::AUTHORIZATION;
use subtle::ConstantTimeEq;

/// The address that a request came from.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub IpAddr);

/// Lets in a scraper on this machine, and one that has the token.
#[derive(Clone, Debug, Default)]
pub struct MetricsAccess {
    /// Holds the bearer token. It is read at each scrape, so it may change or appear later.
    pub token_file: Option<PathBuf>,
}

impl MetricsAccess {
    /// Whether the sender of `request` may see every team's pods.
    pub fn may_see_pods(&self, request: &Request) -> bool {
        // A service mesh passes on other pods' requests from addresses such as 127.0.0.6.
        let is_local = request.extensions().get().is_some_and(|Peer(address)| {
            [Ipv4Addr::LOCALHOST.into(), IpAddr::from(Ipv6Addr::LOCALHOST)].contains(address)
        });
        is_local || self.has_token(request).unwrap_or(false)
    }

    fn has_token(&self, request: &Request) -> Option<bool> {
        let given = request.headers().get(AUTHORIZATION)?.as_bytes().strip_prefix(b"Bearer ")?;
        let file = std::fs::read(self.token_file.as_ref()?).ok()?;
        let token = file.trim_ascii();
        Some(!token.is_empty() && bool::from(given.ct_eq(token)))
    }
}
