//! Loopback ports that no other test, in any process, will take.

use std::fmt;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

/// Below the ports that the kernel gives to outgoing connections, one of which could otherwise
/// take a server's port while that server restarts.
const CANDIDATES: Range<u16> = 21_000..30_000;

/// A port that stays ours until this is dropped.
pub(crate) struct Port {
    number: u16,
    _claim: File,
}

impl Port {
    pub(crate) fn claim() -> Self {
        let user = rustix::process::getuid().as_raw();
        let claims = std::env::temp_dir().join(format!("stowage-lab-ports-{user}"));
        fs::create_dir_all(&claims).expect("a folder for port claims");
        let try_claim = |number: u16| {
            let claim = File::create(claims.join(number.to_string())).ok()?;
            claim.try_lock().ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _claim: claim })
        };
        CANDIDATES.into_iter().find_map(try_claim).expect("a free loopback port")
    }
}

impl fmt::Display for Port {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(formatter)
    }
}
