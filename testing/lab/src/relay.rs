//! A TCP relay whose connections can go silent, as when a load balancer fails over.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use serde_json::json;
use tempfile::NamedTempFile;

use crate::Proxy;
use crate::control_plane::write_kubeconfig;

/// Stands in front of a [`Proxy`] until the process ends.
pub struct Relay {
    /// Connections that were opened before this last rose are silent.
    failovers: Arc<AtomicUsize>,
    kubeconfig: NamedTempFile,
}

impl Relay {
    /// Listens on a free port of loopback.
    pub fn start(proxy: &Proxy) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").expect("a port");
        let server = format!("http://{}", listener.local_addr().expect("its address"));
        let kubeconfig = NamedTempFile::new().expect("a temporary file");
        write_kubeconfig(kubeconfig.path(), json!({"server": server}), json!({}));
        let (upstream, failovers) = (proxy.address(), Arc::new(AtomicUsize::new(0)));
        let shared = Arc::clone(&failovers);
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&upstream) else { continue };
                let (client, server) = (Arc::new(client), Arc::new(server));
                for (from, to) in [(client.clone(), server.clone()), (server, client)] {
                    let (failovers, born) = (Arc::clone(&shared), shared.load(SeqCst));
                    thread::spawn(move || copy(&from, &to, || failovers.load(SeqCst) == born));
                }
            }
        });
        Self { failovers, kubeconfig }
    }

    /// A kubeconfig that leads through the relay.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// The open connections pass nothing on any more, and stay open. New ones work.
    pub fn fail_over(&self) {
        self.failovers.fetch_add(1, SeqCst);
    }
}

fn copy(mut from: &TcpStream, mut to: &TcpStream, is_live: impl Fn() -> bool) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_live() && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_live() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
