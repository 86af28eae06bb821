//! The connection to the API server, and single requests.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER};
use http::{Method, Response, StatusCode};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde::de::DeserializeOwned;
use serde_json::Value;
use stowage_api::objects::{Meta, ObjectKind};
use stowage_core::model::Name;
use tokio::sync::watch;
use tokio::time::error::Elapsed;

use crate::error::Status;
use crate::list::{Listed, Pager, field_selector};
use crate::pause::heed_retry_after;
use crate::read::{Encoded, is_protobuf, metadata, parse};
use crate::stream::Stream;
use crate::{RequestError, ResourceVersion, protobuf};

/// The media type of an object.
pub const JSON: &str = "application/json";
/// The media type of a patch in which null removes a key.
pub const MERGE_PATCH: &str = "application/merge-patch+json";
/// How long an ordinary request may take.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a list or a watch waits at most for a server that asks it to.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const NAMESPACE_OUTSIDE_A_POD: &str = "kube-system";

/// Why no client could be set up.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig {}: {}", .0.display(), .1)]
    Kubeconfig(PathBuf, Box<kube::config::KubeconfigError>),
    #[error("cannot use {0} of the kubeconfig: {1}")]
    Context(String, Box<kube::config::KubeconfigError>),
    #[error("no cluster to connect to; give --kubeconfig: {0}")]
    NoCluster(Box<kube::config::InferConfigError>),
    #[error("cannot set up a client for the API server: {0}")]
    Client(Box<kube::Error>),
}

/// Which cluster to connect to, and as whom. The fields are kubectl's flags.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Login {
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub cluster: Option<String>,
    pub user: Option<String>,
    pub impersonate: Option<String>,
    pub impersonate_groups: Vec<String>,
}

/// A connection to the API server that never retries by itself.
#[derive(Clone)]
pub struct Api {
    config: Arc<kube::Config>,
    /// Replaced when its connections may have gone silent.
    client: watch::Sender<kube::Client>,
    host: Name,
    namespace: Name,
    report: Arc<Report>,
}

type Report = dyn Fn(&Method, Option<StatusCode>, Duration) + Send + Sync;

/// Reports a request when dropped, so that one which times out is reported too.
struct ReportGuard<'a> {
    report: &'a Report,
    method: Method,
    status: Option<StatusCode>,
    since: Instant,
}

impl Drop for ReportGuard<'_> {
    fn drop(&mut self) {
        (self.report)(&self.method, self.status, self.since.elapsed());
    }
}

impl Api {
    /// Without a file, tries `$KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
    pub async fn connect(kubeconfig: Option<PathBuf>) -> Result<Self, ConnectError> {
        Self::log_in(Login { kubeconfig, ..Login::default() }).await
    }

    /// Like [`Self::connect`], with kubectl's choices of context, cluster and user.
    pub async fn log_in(login: Login) -> Result<Self, ConnectError> {
        let Login { kubeconfig, context, cluster, user, impersonate, impersonate_groups } = login;
        let mut config =
            load_config(kubeconfig, KubeConfigOptions { context, cluster, user }).await?;
        if impersonate.is_some() {
            (config.auth_info.impersonate, config.auth_info.impersonate_groups) =
                (impersonate, Some(impersonate_groups));
        }
        let namespace = config.default_namespace.as_str().into();
        config.default_retry = false;
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let host = format!("{}{port}", url.host().unwrap_or_default()).into();
        let client = config.clone().try_into().map_err(|it| ConnectError::Client(Box::new(it)))?;
        let (config, client) = (Arc::new(config), watch::Sender::new(client));
        Ok(Self { config, client, host, namespace, report: Arc::new(|_, _, _| {}) })
    }

    /// The server's host and port.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// The namespace that the context names, or `default`.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Calls `report` after each request with its method, the status if a response came, and how
    /// long the response took to begin.
    #[must_use]
    pub fn reporting_to(
        self,
        report: impl Fn(&Method, Option<StatusCode>, Duration) + Send + Sync + 'static,
    ) -> Self {
        Self { report: Arc::new(report), ..self }
    }

    /// Begins a list or a watch, in one of the media types that `accept` names.
    pub(crate) async fn stream(
        &self,
        url: &str,
        accept: &str,
        timeout: Duration,
    ) -> Result<Stream, RequestError> {
        let response = self.within(timeout, self.open(Method::GET, url, accept, None)).await;
        let response =
            heed_retry_after(response.map_err(RequestError::local)?, LONGEST_PAUSE).await;
        Ok(Stream::new(self.clone(), response?))
    }

    /// Waits for something from the server, and stops using today's connections if nothing comes.
    ///
    /// When a load balancer fails over, all connections through it go silent without closing. Each
    /// idle one in the pool would otherwise cost another request its whole timeout.
    pub(crate) async fn within<T>(
        &self,
        timeout: Duration,
        answer: impl Future<Output = T>,
    ) -> Result<T, Elapsed> {
        let pool = self.client.subscribe();
        tokio::time::timeout(timeout, answer).await.inspect_err(|_| {
            // Many requests time out together, and one new pool is enough for them all.
            if !pool.has_changed().unwrap_or(false)
                && let Ok(client) = kube::Config::clone(&self.config).try_into()
            {
                self.client.send_replace(client);
            }
        })
    }

    /// Sends a request and returns a successful response, with its body still to be read.
    async fn open(
        &self,
        method: Method,
        url: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>, RequestError> {
        let request = http::Request::builder().method(&method).uri(url).header(ACCEPT, accept);
        let request = match body {
            Some((media_type, json)) => {
                request.header(CONTENT_TYPE, media_type).body(json.to_string().into_bytes().into())
            }
            None => request.body(Body::from(Vec::new())),
        };
        let mut guard =
            ReportGuard { report: &*self.report, method, status: None, since: Instant::now() };
        let client = self.client.borrow().clone();
        let response = client.send(request.map_err(RequestError::local)?).await;
        let response = response.map_err(RequestError::local)?;
        let status = *guard.status.insert(response.status());
        if status.is_success() {
            return Ok(response);
        }
        let is_protobuf = is_protobuf(response.headers());
        let seconds =
            response.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after =
            seconds.filter(|_| status == StatusCode::TOO_MANY_REQUESTS).map(Duration::from_secs);
        let body = response.into_body().collect_bytes().await.unwrap_or_default();
        let error_body = match is_protobuf {
            true => protobuf::unwrap(&body).ok().and_then(|it| Encoded::Protobuf(it).status().ok()),
            false => parse::<Status>(&body).ok(),
        };
        let message = error_body.map(|status| status.message).unwrap_or_default();
        let message = if message.is_empty() { status.to_string() } else { message };
        Err(RequestError { retry_after, ..Status { code: status.as_u16(), message }.into() })
    }

    /// Sends a request and reads its response, all within `timeout`.
    pub async fn fetch<T>(
        &self,
        timeout: Duration,
        (method, url, body): (Method, &str, Option<(&str, &Value)>),
        read: impl FnOnce(&[u8]) -> Result<T, RequestError>,
    ) -> Result<T, RequestError> {
        let exchange = async {
            let body = self.open(method, url, JSON, body).await?.into_body();
            read(&body.collect_bytes().await.map_err(RequestError::local)?)
        };
        heed_retry_after(
            self.within(timeout, exchange).await.map_err(RequestError::local)?,
            timeout,
        )
        .await
    }

    /// Sends a request with an optional JSON body, and parses the response as `T`.
    pub async fn json<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        method: Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<T, RequestError> {
        self.fetch(timeout, (method, url, body.map(|body| (JSON, body))), |it| parse(it)).await
    }

    /// Merges a patch into an object, and returns the metadata that it then has.
    pub async fn merge_patch(&self, url: &str, patch: &Value) -> Result<Meta, RequestError> {
        self.fetch(REQUEST_TIMEOUT, (Method::PATCH, url, Some((MERGE_PATCH, patch))), metadata)
            .await
    }

    /// Lists a collection consistently, and calls `each` with the JSON of every object. Returns the
    /// list's version. `field` is the name and the value of a field that the objects must have.
    pub async fn list(
        &self,
        collection: &str,
        field: Option<(&str, &str)>,
        mut each: impl FnMut(&str) -> Result<(), RequestError>,
    ) -> Result<ResourceVersion, RequestError> {
        let selector = field.map(|(field, value)| field_selector(field, value)).unwrap_or_default();
        let mut pager = Pager::start(self, collection, &selector, JSON, false).await?;
        loop {
            match pager.next().await? {
                Listed::Object(Encoded::Json(json)) => each(json)?,
                Listed::Object(Encoded::Protobuf(_)) => {
                    return Err(RequestError::local(protobuf::malformed()));
                }
                Listed::EndOfPage => {}
                Listed::End(version) => return Ok(version),
            }
        }
    }
}

async fn load_config(
    path: Option<PathBuf>,
    options: KubeConfigOptions,
) -> Result<kube::Config, ConnectError> {
    let named = options.context.as_ref().or(options.cluster.as_ref()).or(options.user.as_ref());
    if let (None, Some(context)) = (&path, named) {
        let config = kube::Config::from_kubeconfig(&options).await;
        return config.map_err(|error| ConnectError::Context(context.clone(), error.into()));
    }
    let Some(path) = path else {
        return kube::Config::infer().await.map_err(|error| ConnectError::NoCluster(error.into()));
    };
    let load = async {
        let file = Kubeconfig::read_from(&path)?;
        kube::Config::from_custom_kubeconfig(file, &options).await
    };
    load.await.map_err(|error| ConnectError::Kubeconfig(path, error.into()))
}

/// The namespace of the pod that this process runs in, or `kube-system` outside a pod.
pub fn own_namespace() -> Name {
    let own = kube::Config::incluster().map(|config| config.default_namespace.into());
    own.unwrap_or_else(|_| NAMESPACE_OUTSIDE_A_POD.into())
}

/// The URL of a kind's objects in one namespace, or in all if that is empty.
pub fn collection(kind: ObjectKind, namespace: &str) -> String {
    let (api_version, _, plural) = kind.names();
    let root = if api_version.contains('/') { "apis" } else { "api" };
    match namespace {
        "" => format!("/{root}/{api_version}/{plural}"),
        _ => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
    }
}

/// The URL of a namespace's Leases.
pub fn leases(namespace: &str) -> String {
    format!("/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases")
}
