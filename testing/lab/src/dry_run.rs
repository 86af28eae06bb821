//! Makes the real kube-scheduler judge pods without placing any.
//!
//! An extender is asked only about the nodes that have passed every built-in filter. This one
//! turns them all down with a telltale reason, so the verdict shows in the pod's condition while
//! nothing is reserved, no volume is bound and no pod can affect the next.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use serde_json::{Map, Value, json};

use crate::server::Server;
use crate::{ControlPlane, Object, Process};

const TELLTALE: &str = "node(s) would have taken the pod";

/// A kube-scheduler with its default plugins that binds nothing. It ends when dropped.
pub struct DryRunScheduler {
    _process: Process,
    _extender: Server,
}

impl DryRunScheduler {
    /// Starts one. It reads all existing objects before it judges the first pod.
    pub fn start(plane: &ControlPlane) -> Self {
        let extender = Server::start(turn_down_all_nodes);
        let process = plane.kube_scheduler(json!({
            "extenders":
                [{"urlPrefix": extender.url(), "filterVerb": "filter", "nodeCacheCapable": true}],
        }));
        Self { _process: process, _extender: extender }
    }

    /// Whether some node could take a pod, or else why not. Nothing until the pod has been judged.
    pub fn verdict(pod: &Value) -> Option<Result<(), &str>> {
        pod.why_waiting().map(|why| if why.contains(TELLTALE) { Ok(()) } else { Err(why) })
    }
}

async fn turn_down_all_nodes(request: Request<Incoming>) -> io::Result<Response<Full<Bytes>>> {
    let body = request.into_body().collect().await.map_err(io::Error::other)?.to_bytes();
    let question: Value = serde_json::from_slice(&body)?;
    let names = question.items("/NodeNames").iter().filter_map(Value::as_str);
    let reasons: Map<_, _> = names.map(|name| (name.to_owned(), TELLTALE.into())).collect();
    let answer = json!({"NodeNames": [], "FailedAndUnresolvableNodes": reasons});
    Ok(Response::new(answer.to_string().into()))
}
