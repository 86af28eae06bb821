//! The least that a kubelet needs of a DRA driver: it registers, and agrees to prepare any claim.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::net::UnixListener;
use tokio::runtime::Runtime;

use super::DRIVER;
use crate::locked;

/// The kubelet sends this path, percent-encoded, as the request's authority. Our HTTP library takes
/// a percent sign there only before an `@`.
const SOCKET: &str = "/var/lib/kubelet/plugins_registry/lab@localhost";
/// A gRPC message follows one byte of flags and four of length.
const PREFIX: usize = 5;

#[derive(Message)]
struct PluginInfo {
    #[prost(string, tag = 1)]
    kind: String,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(string, tag = 3)]
    endpoint: String,
    #[prost(string, repeated, tag = 4)]
    supported_versions: Vec<String>,
}

#[derive(Message)]
struct Claims {
    #[prost(message, repeated, tag = 1)]
    claims: Vec<Claim>,
}

#[derive(Message)]
struct Claim {
    #[prost(string, tag = 2)]
    uid: String,
    #[prost(string, tag = 3)]
    name: String,
}

/// By each claim's uid. An empty entry reports no error and no device for the runtime.
#[derive(Message)]
struct Outcomes {
    #[prost(map = "string, message", tag = 1)]
    claims: HashMap<String, ()>,
}

/// Serves the kubelet of a [`crate::RealNode`] until it is dropped.
pub struct Driver {
    prepared: Arc<Mutex<Vec<String>>>,
    _runtime: Runtime,
}

impl Driver {
    /// Opens the socket that the kubelet watches for.
    pub fn start() -> Self {
        let (runtime, prepared) = (Runtime::new().expect("a runtime"), Arc::<Mutex<_>>::default());
        std::fs::create_dir_all(Path::new(SOCKET).parent().expect("a folder"))
            .expect("the registry");
        let listener = runtime.block_on(async { UnixListener::bind(SOCKET) }).expect("the socket");
        let shared = Arc::clone(&prepared);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let prepared = Arc::clone(&shared);
                let service = service_fn(move |request| answer(request, Arc::clone(&prepared)));
                tokio::spawn(
                    http2::Builder::new(TokioExecutor::new())
                        .serve_connection(TokioIo::new(stream), service),
                );
            }
        });
        Self { prepared, _runtime: runtime }
    }

    /// The names of the claims that the kubelet has had prepared, and not unprepared since.
    pub fn prepared(&self) -> Vec<String> {
        locked(&self.prepared).clone()
    }
}

async fn answer(
    request: Request<Incoming>,
    prepared: Arc<Mutex<Vec<String>>>,
) -> Result<Response<impl hyper::body::Body<Data = Bytes, Error = Infallible>>, hyper::Error> {
    let method = request.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
    let body = request.into_body().collect().await?.to_bytes();
    let reply = match &*method {
        "GetInfo" => {
            let supported_versions = vec!["v1.DRAPlugin".into()];
            PluginInfo {
                kind: "DRAPlugin".into(),
                name: DRIVER.into(),
                endpoint: SOCKET.into(),
                supported_versions,
            }
            .encode_to_vec()
        }
        "NodePrepareResources" | "NodeUnprepareResources" => {
            let Claims { claims } = Claims::decode(&body[PREFIX..]).expect("a list of claims");
            let mut prepared = locked(&prepared);
            prepared.retain(|name| claims.iter().all(|claim| claim.name != *name));
            prepared.extend(
                claims
                    .iter()
                    .map(|claim| claim.name.clone())
                    .filter(|_| method == "NodePrepareResources"),
            );
            Outcomes { claims: claims.into_iter().map(|claim| (claim.uid, ())).collect() }
                .encode_to_vec()
        }
        _ => Vec::new(),
    };
    let framed = [&[0][..], &(reply.len() as u32).to_be_bytes(), &reply].concat();
    let trailers =
        HeaderMap::from_iter([("grpc-status".parse().expect("a name"), HeaderValue::from(0))]);
    let body = Full::new(Bytes::from(framed)).with_trailers(async { Some(Ok(trailers)) });
    Ok(Response::builder()
        .header("content-type", "application/grpc")
        .body(body)
        .expect("a response"))
}
