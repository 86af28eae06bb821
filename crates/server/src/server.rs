//! Accepts connections, and hands each to hyper.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::extract::{DefaultBodyLimit, Request};
use axum::middleware::from_fn_with_state;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;
use tracing::warn;

use crate::access::Peer;
use crate::connections::{Activity, Connection, Connections};
use crate::tls::{Certificate, Tls};
use crate::{Error, body};

/// For the TLS handshake and the whole first request.
const TIME_FOR_FIRST_REQUEST: Duration = Duration::from_secs(10);
/// Go's clients drop an idle connection after 90 s. If we closed it first, a request that was on its
/// way would fail, and the API server does not repeat a call to a webhook.
const TIME_BETWEEN_REQUESTS: Duration = Duration::from_secs(100);
/// How long a client may leave a response unread.
const MILLISECONDS_TO_READ: u32 = 30_000;
/// This also limits the size of a request's headers.
const BUFFER_BYTES: usize = 32 << 10;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// A port that is open, and whose requests are not answered yet.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    certificate: Option<Certificate>,
}

impl Server {
    /// Without `tls` it will serve plain HTTP.
    pub async fn bind(address: SocketAddr, tls: Option<Tls>) -> Result<Self, Error> {
        let certificate = tls.map(Certificate::load).transpose()?;
        let failed = |error| Error::Listen(address, error);
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        Ok(Self { address: listener.local_addr().map_err(failed)?, listener, certificate })
    }

    /// Where it listens, with the port that was chosen if none was given.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves for ever.
    pub async fn serve(self, routes: Router) {
        self.serve_until(routes, std::future::pending()).await;
    }

    /// Serves until `stop` is ready, then lets the requests in flight end.
    pub async fn serve_until(mut self, routes: Router, stop: impl Future<Output = ()>) {
        let limits = from_fn_with_state(body::Budget::new(), body::receive);
        let routes = routes.layer(DefaultBodyLimit::disable()).layer(limits);
        let shutdown = GracefulShutdown::new();
        tokio::select! {
            () = self.accept(&routes, &shutdown) => {}
            () = stop => {}
        }
        drop(self);
        let _ = timeout(DRAIN_TIMEOUT, shutdown.shutdown()).await;
    }

    async fn accept(&mut self, routes: &Router, shutdown: &GracefulShutdown) {
        let mut connections = Connections::new();
        loop {
            let (stream, peer) = match self.listener.accept().await {
                Ok((stream, peer)) => (stream, peer.ip().to_canonical()),
                Err(error) => {
                    warn!("cannot accept a connection on {}: {error}", self.address);
                    sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
                    continue;
                }
            };
            let (activity, tls) =
                (Activity::default(), self.certificate.as_mut().map(Certificate::acceptor));
            let client = Client {
                routes: routes.clone(),
                peer: Peer(peer),
                activity: activity.clone(),
                shutdown: shutdown.watcher(),
            };
            let task = tokio::spawn(client.serve(stream, tls));
            connections.add(Connection { peer, activity, task }).await;
        }
    }
}

struct Client {
    routes: Router,
    peer: Peer,
    activity: Activity,
    shutdown: Watcher,
}

impl Client {
    /// A connection that fails is the client's business, and any client could fill the log with it.
    async fn serve(self, stream: TcpStream, tls: Option<TlsAcceptor>) {
        let _ = stream.set_nodelay(true);
        let _ = rustix::net::sockopt::set_tcp_user_timeout(&stream, MILLISECONDS_TO_READ);
        let activity = self.activity.clone();
        let never_used = async {
            sleep(TIME_FOR_FIRST_REQUEST).await;
            if !activity.is_unused() {
                std::future::pending().await
            }
        };
        let conversation = async {
            match tls {
                None => self.answer(stream).await,
                Some(tls) => {
                    if let Ok(stream) = tls.accept(stream).await {
                        self.answer(stream).await;
                    }
                }
            }
        };
        tokio::select! {
            () = conversation => {}
            () = never_used => {}
        }
    }

    async fn answer(self, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let Self { routes, peer, activity, shutdown } = self;
        let service = routes.map_request(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(activity.clone());
            request
        });
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(TIME_BETWEEN_REQUESTS)
            .max_buf_size(BUFFER_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
        let _ = shutdown.watch(connection).await;
    }
}
