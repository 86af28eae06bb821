//! A blocking client for the API server that speaks plain JSON and never retries by itself.

use std::path::Path;
use std::sync::LazyLock;
use std::{fmt, thread};

use http::{Method, Request, Response, header};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

use crate::{Object, PATIENCE};

pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread().worker_threads(2).enable_all().build().expect("a runtime")
});

/// How many requests a burst keeps in flight.
const BURST_WIDTH: usize = 16;

/// Why a request failed.
#[derive(Debug)]
pub struct Refusal {
    /// The HTTP status, or nothing if no reply came.
    pub code: Option<u16>,
    /// The body of the reply, or the error.
    pub message: String,
}

impl Refusal {
    fn no_reply(error: impl fmt::Display) -> Self {
        Self { code: None, message: error.to_string() }
    }

    /// Whether the same request may well succeed later, as while the server restarts.
    pub fn is_transient(&self) -> bool {
        self.code.is_none_or(|code| code == 429 || code >= 500)
    }
}

/// A client. Methods that return no `Result` panic when they are refused.
#[derive(Clone)]
pub struct Api {
    client: Client,
}

impl Api {
    pub(crate) fn from_kubeconfig(path: &Path) -> Option<Self> {
        let file = Kubeconfig::read_from(path).ok()?;
        let options = KubeConfigOptions::default();
        Self::new(RUNTIME.block_on(Config::from_custom_kubeconfig(file, &options)).ok()?)
    }

    /// A client for any server at this address that speaks plain HTTP.
    pub fn plain_http(address: &str) -> Self {
        let url = format!("http://{address}").parse().expect("a URL");
        Self::new(Config::new(url)).expect("a plain HTTP client")
    }

    fn new(mut config: Config) -> Option<Self> {
        config.default_retry = false;
        config.proxy_url = None;
        let _context = RUNTIME.enter();
        Some(Self { client: Client::try_from(config).ok()? })
    }

    pub(crate) async fn send(&self, request: Request<Body>) -> kube::Result<Response<Body>> {
        self.client.send(request).await
    }

    /// Sends a request and returns the body of a successful reply. A `PATCH` is a merge patch,
    /// except on a pod's status, where conditions must merge by type.
    pub fn raw(&self, method: Method, path: &str, body: &Value) -> Result<Vec<u8>, Refusal> {
        let content_type = match method {
            Method::PATCH if path.contains("/pods/") && path.ends_with("/status") => {
                "application/strategic-merge-patch+json"
            }
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, content_type)
            .body(body.into())
            .expect("a well-formed request");
        let exchange = async {
            let reply = self.send(request).await?;
            kube::Result::<_>::Ok((reply.status(), reply.into_body().collect_bytes().await?))
        };
        let (status, body) = RUNTIME
            .block_on(async { tokio::time::timeout(PATIENCE, exchange).await })
            .map_err(Refusal::no_reply)?
            .map_err(Refusal::no_reply)?;
        if status.is_success() {
            Ok(body.into())
        } else {
            let message = String::from_utf8_lossy(&body).into_owned();
            Err(Refusal { code: Some(status.as_u16()), message })
        }
    }

    /// As [`Api::raw`], with the reply parsed.
    pub fn call(&self, method: Method, path: &str, body: &Value) -> Result<Value, Refusal> {
        serde_json::from_slice(&self.raw(method, path, body)?).map_err(Refusal::no_reply)
    }

    /// Reads an object or a list.
    pub fn try_get(&self, path: &str) -> Result<Value, Refusal> {
        self.call(Method::GET, path, &Value::Null)
    }

    /// Reads an object, if it exists.
    #[track_caller]
    pub fn find(&self, path: &str) -> Option<Value> {
        match self.try_get(path) {
            Err(Refusal { code: Some(404), .. }) => None,
            outcome => Some(outcome.expect(path)),
        }
    }

    /// Reads an object.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.try_get(path).expect(path)
    }

    /// Lists a collection. Each item is given its `apiVersion` and `kind`, as `kubectl` does.
    #[track_caller]
    pub fn list(&self, path: &str) -> Vec<Value> {
        let mut list = self.get(path);
        let mut items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        for item in &mut items {
            item["apiVersion"] = list["apiVersion"].clone();
            item["kind"] = list.text("/kind").trim_end_matches("List").into();
        }
        items
    }

    /// Creates an object in the collection that its kind and namespace name.
    pub fn try_create(&self, object: &Value) -> Result<Value, Refusal> {
        self.call(Method::POST, &collection_path(object), object)
    }

    /// Creates an object and returns it as stored.
    #[track_caller]
    pub fn create(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        match self.try_create(&object) {
            Ok(stored) => stored,
            Err(refusal) => panic!("cannot create {object}: {}", refusal.message),
        }
    }

    /// Creates an object, and then gives it the status that it came with.
    #[track_caller]
    pub fn create_with_status(&self, object: impl Into<Value>) -> Value {
        let object = object.into();
        let path = format!("{}/{}/status", collection_path(&object), object.name());
        let status = json!({"status": object["status"]});
        self.create(object);
        self.patch(&path, status)
    }

    /// Creates objects in one concurrent burst.
    pub fn create_all<T: Into<Value>>(&self, objects: impl IntoIterator<Item = T>) {
        let objects: Vec<Value> = objects.into_iter().map(Into::into).collect();
        thread::scope(|scope| {
            for share in objects.chunks(objects.len().div_ceil(BURST_WIDTH).max(1)) {
                scope.spawn(|| share.iter().for_each(|object| drop(self.create(object.clone()))));
            }
        });
    }

    /// How many events the default namespace has.
    pub fn count_events(&self) -> usize {
        let page = self.get("/api/v1/namespaces/default/events?limit=1");
        page.items("/items").len()
            + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
    }

    /// Creates a namespace with the service account that its pods need.
    pub fn create_namespace(&self, name: &str, labels: Value) {
        self.create(json!({
            "apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels},
        }));
        self.create_default_account(name);
    }

    pub(crate) fn create_default_account(&self, namespace: &str) {
        let account = json!({
            "apiVersion": "v1", "kind": "ServiceAccount",
            "metadata": {"name": "default", "namespace": namespace},
        });
        // The controller manager may have been quicker.
        if let Err(refusal) = self.try_create(&account) {
            assert_eq!(refusal.code, Some(409), "{}", refusal.message);
        }
    }

    /// Patches an object.
    pub fn try_patch(&self, path: &str, patch: &Value) -> Result<Value, Refusal> {
        self.call(Method::PATCH, path, patch)
    }

    /// Patches an object and returns it as stored.
    #[track_caller]
    pub fn patch(&self, path: &str, patch: Value) -> Value {
        self.try_patch(path, &patch).expect(path)
    }

    /// Sets an annotation, or removes it given `None`.
    #[track_caller]
    pub fn annotate(&self, path: &str, key: &str, value: Option<&str>) {
        self.patch(path, json!({"metadata": {"annotations": {key: value}}}));
    }

    /// Deletes an object or a whole collection.
    pub fn try_delete(&self, path: &str, grace_seconds: u32) -> Result<Value, Refusal> {
        self.call(Method::DELETE, path, &json!({"gracePeriodSeconds": grace_seconds}))
    }

    /// Deletes an object or a whole collection, with no grace period.
    #[track_caller]
    pub fn delete(&self, path: &str) {
        self.try_delete(path, 0).expect(path);
    }

    /// A pod of the default namespace.
    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        self.get(&pod_path(name))
    }

    /// The pods of all namespaces.
    #[track_caller]
    pub fn pods(&self) -> Vec<Value> {
        self.list("/api/v1/pods")
    }

    /// Sets the phase of a pod of the default namespace.
    #[track_caller]
    pub fn set_phase(&self, name: &str, phase: &str) {
        self.patch(&format!("{}/status", pod_path(name)), json!({"status": {"phase": phase}}));
    }
}

/// The path of a pod of the default namespace.
pub fn pod_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/pods/{name}")
}

/// The path of a node.
pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// The path of the collection that an object belongs in.
pub fn collection_path(object: &Value) -> String {
    let version = object.text("/apiVersion");
    let root = if version.contains('/') { "apis" } else { "api" };
    let kind = object.text("/kind").to_lowercase();
    let plural = match kind.strip_suffix('y') {
        Some(stem) => format!("{stem}ies"),
        None if kind.ends_with('s') => format!("{kind}es"),
        None => format!("{kind}s"),
    };
    match object.namespace() {
        "" => format!("/{root}/{version}/{plural}"),
        namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    }
}
