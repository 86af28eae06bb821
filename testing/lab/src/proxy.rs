//! A loopback proxy in front of the API server that logs requests and injects faults into them.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::Incoming;
use kube::client::Body;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::sync::oneshot;

use crate::control_plane::write_kubeconfig;
use crate::server::Server;
use crate::{Api, Call, Fault, Rule, RuleHandle, locked};

/// An error here closes the client's connection.
type Reply = io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>>;

/// A plain HTTP front for the API server. It stops when dropped.
pub struct Proxy {
    shared: Arc<Shared>,
    kubeconfig: NamedTempFile,
    server: Server,
}

struct Shared {
    upstream: Api,
    state: Mutex<State>,
}

struct State {
    rules: Vec<Rule>,
    calls: Vec<Call>,
    /// The open watches. Dropping a sender cuts its watch.
    watches: Vec<(Call, oneshot::Sender<()>)>,
    random: ChaCha8Rng,
}

impl Proxy {
    /// Starts one with no rules. `seed` decides the rules that strike by chance.
    pub fn start(upstream: &Api, seed: u64) -> Self {
        let random = ChaCha8Rng::seed_from_u64(seed);
        let state = State { rules: Vec::new(), calls: Vec::new(), watches: Vec::new(), random };
        let shared = Arc::new(Shared { upstream: upstream.clone(), state: Mutex::new(state) });
        let handler = Arc::clone(&shared);
        let server = Server::start(move |request| handle(Arc::clone(&handler), request));
        let kubeconfig = NamedTempFile::new().expect("a temporary file");
        write_kubeconfig(kubeconfig.path(), json!({"server": server.url()}), json!({}));
        Self { shared, kubeconfig, server }
    }

    /// A kubeconfig that leads through the proxy.
    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    pub(crate) fn address(&self) -> String {
        self.server.url().trim_start_matches("http://").to_owned()
    }

    /// A client that goes through the proxy.
    pub fn client(&self) -> Api {
        Api::from_kubeconfig(self.kubeconfig()).expect("a plain HTTP client")
    }

    /// Puts a rule in force. Of several that would strike, the oldest does.
    pub fn add(&self, rule: Rule) -> RuleHandle {
        let handle = rule.handle.clone();
        locked(&self.shared.state).rules.push(rule);
        handle
    }

    /// Ends all rules.
    pub fn lift_all(&self) {
        locked(&self.shared.state).rules.clear();
    }

    /// Breaks the connections of the open watches that `matches`, and returns their number.
    pub fn cut_watches(&self, matches: impl Fn(&Call) -> bool) -> usize {
        let watches = &mut locked(&self.shared.state).watches;
        watches.retain(|(_, line)| !line.is_closed());
        watches.extract_if(.., |(call, _)| matches(call)).count()
    }

    /// The requests so far that `matches`, oldest first.
    pub fn calls(&self, matches: impl Fn(&Call) -> bool) -> Vec<Call> {
        locked(&self.shared.state).calls.iter().filter(|call| matches(call)).cloned().collect()
    }
}

async fn handle(shared: Arc<Shared>, request: Request<Incoming>) -> Reply {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let call = Call {
        method: head.method.clone(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
        status: None,
    };
    let (number, fault) = {
        let State { rules, calls, random, .. } = &mut *locked(&shared.state);
        let fault = rules.iter().find_map(|rule| rule.strike(&call, random.random()));
        calls.push(call);
        (calls.len() - 1, fault)
    };
    head.headers.remove(header::HOST);
    let forward = shared.forward(number, Request::from_parts(head, body.into()));
    let dropped = || Err(io::Error::other("dropped by rule"));

    // A task of its own carries each request, so that it lands even if the client hangs up.
    match fault {
        None => tokio::spawn(forward).await?,
        Some(Fault::Delay(pause)) => {
            tokio::spawn(after(tokio::time::sleep(pause), forward)).await?
        }
        Some(Fault::Hold(gate)) => {
            tokio::spawn(async move { after(gate.opened(), forward).await }).await?
        }
        Some(Fault::DropAndHold(gate)) => {
            tokio::spawn(async move { after(gate.opened(), forward).await });
            dropped()
        }
        Some(Fault::DropRequest) => dropped(),
        Some(Fault::DropReply) => tokio::spawn(forward).await?.and(dropped()),
        Some(Fault::Refuse(code)) => answer(code, &failure(code)),
        Some(Fault::Expire) => answer(200, &json!({"type": "ERROR", "object": failure(410)})),
    }
}

async fn after(first: impl Future<Output = ()>, then: impl Future<Output = Reply>) -> Reply {
    first.await;
    then.await
}

impl Shared {
    async fn forward(self: Arc<Self>, number: usize, request: Request<Body>) -> Reply {
        let reply = self.upstream.send(request).await.map_err(io::Error::other)?;
        let State { calls, watches, .. } = &mut *locked(&self.state);
        let call = &mut calls[number];
        call.status = Some(reply.status().as_u16());
        if !call.is_watch() {
            return Ok(reply.map(|body| body.map_err(io::Error::other).boxed_unsync()));
        }
        let (line, cut) = oneshot::channel();
        watches.push((call.clone(), line));
        Ok(reply.map(|body| {
            let frames = BodyStream::new(body.map_err(io::Error::other)).take_until(cut);
            // A watch that was cut ends in an error, and one that the server ended does not.
            let frames = stream::unfold(frames, |mut frames| async {
                let frame = frames.next().await;
                let cut = frames.take_result().map(|_| Err(io::Error::other("cut")));
                Some((frame.or(cut)?, frames))
            });
            StreamBody::new(frames).boxed_unsync()
        }))
    }
}

fn failure(code: u16) -> Value {
    let phrase = StatusCode::from_u16(code).ok().and_then(|code| code.canonical_reason());
    let reason = match code {
        410 => "Expired".to_owned(),
        422 => "Invalid".to_owned(),
        500 => "InternalError".to_owned(),
        _ => phrase.unwrap_or_default().replace(' ', ""),
    };
    json!({
        "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
        "code": code, "reason": reason, "message": "refused by the lab's proxy",
    })
}

fn answer(code: u16, body: &Value) -> Reply {
    let mut reply =
        Response::builder().status(code).header(header::CONTENT_TYPE, "application/json");
    if code == 429 {
        reply = reply.header(header::RETRY_AFTER, "1");
    }
    let body = Full::from(format!("{body}\n")).map_err(io::Error::other).boxed_unsync();
    reply.body(body).map_err(io::Error::other)
}
