//! Reads a cluster once, as a standby would, for the commands that only look. It writes nothing.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use jiff::Timestamp;
use serde_json::Value;
use stowage_api::Translator;
use stowage_api::objects::{Object, ObjectKind, Pod};
use stowage_client::{Api, ConnectError, Login, REQUEST_TIMEOUT, RequestError, collection, read};
use stowage_core::Scheduler;
use stowage_core::model::{Name, ObjectKey};
use tokio::runtime::Runtime;

use crate::protocol::{Now, WatchEvent};
use crate::{Driver, DriverConfig, Scheduling};

/// Why a cluster could not be read.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum ReadError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("cannot start: {0}")]
    Runtime(#[from] std::io::Error),
    #[error("cannot read {0}: {1}")]
    Read(String, RequestError),
}

/// A read-only connection to a cluster, with blocking calls.
pub struct ClusterReader {
    api: Api,
    runtime: Runtime,
}

impl ClusterReader {
    /// Without a context, uses the kubeconfig's current one.
    pub fn connect(login: Login) -> Result<Self, ReadError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { api: runtime.block_on(Api::log_in(login))?, runtime })
    }

    /// The namespace that the context names, or `default`.
    pub fn namespace(&self) -> &str {
        self.api.namespace()
    }

    /// One pod, if it exists. Its names must be valid, as they go into a path.
    pub fn pod(&self, key: &ObjectKey) -> Result<Option<Pod>, ReadError> {
        let url = format!("{}/{}", collection(ObjectKind::Pod, &key.namespace), key.name);
        let read = |json: &[u8]| read::parse(json).or_else(|_| read::stub(json));
        match self.runtime.block_on(self.api.fetch(
            REQUEST_TIMEOUT,
            (Method::GET, &url, None),
            read,
        )) {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            found => found.map(Some).map_err(|error| ReadError::Read(format!("pod {key}"), error)),
        }
    }

    /// Any object or list, by its path.
    pub fn get(&self, url: &str) -> Result<Value, RequestError> {
        self.runtime.block_on(self.api.json(REQUEST_TIMEOUT, Method::GET, url, None))
    }

    /// The items of a list of any size.
    pub fn items(
        &self,
        url: &str,
        fields: Option<(&str, &str)>,
    ) -> Result<Vec<Value>, RequestError> {
        let mut items = Vec::new();
        let each = |json: &str| read::parse(json.as_bytes()).map(|item| items.push(item));
        self.runtime.block_on(self.api.list(url, fields, each))?;
        Ok(items)
    }

    /// What admission would make of a new pod in the context's namespace. Nothing is stored.
    pub fn admit(&self, pod: &Value) -> Result<Value, RequestError> {
        let url = collection(ObjectKind::Pod, self.namespace()) + "?dryRun=All";
        // Longer than a webhook may take, so that the API server gets to say which one has failed.
        let timeout = Duration::from_secs(40);
        self.runtime.block_on(self.api.json(timeout, Method::POST, &url, Some(pod)))
    }

    /// Whether the user may list the nodes and every namespace's pods. A tenant may not.
    pub fn may_read_cluster(&self) -> Result<bool, ReadError> {
        for kind in [ObjectKind::Node, ObjectKind::Pod] {
            let url = collection(kind, "") + "?limit=1";
            let request = self.api.fetch(REQUEST_TIMEOUT, (Method::GET, &url, None), |_| Ok(()));
            match self.runtime.block_on(request) {
                Err(error) if error.is(StatusCode::FORBIDDEN) => return Ok(false),
                other => {
                    other.map_err(|error| ReadError::Read(kind.names().2.to_owned(), error))?
                }
            }
        }
        Ok(true)
    }

    /// Returns a core that knows the cluster, and the kinds that were left out because the user may
    /// not list them. It is an error if nodes or pods cannot be listed.
    pub fn read_cluster(
        &self,
        translator: Arc<Translator>,
        scheduler_names: Vec<Name>,
    ) -> Result<(Scheduler, Vec<&'static str>), ReadError> {
        let now = Now { moment: Duration::ZERO, wall: Timestamp::now() };
        let (identity, epoch) = (Name::default(), now.wall);
        let kinds = ObjectKind::read_by(&scheduler_names);
        let config = DriverConfig { translator, scheduler_names, identity, epoch };
        let mut driver = Driver::new(Scheduling::default(), config);
        let mut forbidden = Vec::new();
        for kind in kinds {
            let listed = self.list(kind, |event| driver.observe(kind, event, now));
            let (plural, is_required) =
                (kind.names().2, matches!(kind, ObjectKind::Node | ObjectKind::Pod));
            match self.runtime.block_on(listed) {
                Err(error) if error.is(StatusCode::NOT_FOUND) && kind.is_optional() => {}
                Err(error) if error.is(StatusCode::FORBIDDEN) && !is_required => {
                    forbidden.push(plural)
                }
                listed => listed.map_err(|error| ReadError::Read(plural.to_owned(), error))?,
            }
        }
        forbidden.sort_unstable();
        forbidden.dedup();
        let mut core = driver.into_core();
        core.restore_reservations();
        Ok((core, forbidden))
    }

    async fn list(
        &self,
        kind: ObjectKind,
        mut observe: impl FnMut(WatchEvent),
    ) -> Result<(), RequestError> {
        observe(WatchEvent::ListBegins);
        let each = |json: &str| {
            observe(match Object::from_json(kind, json) {
                Ok(object) => WatchEvent::Present(object),
                Err(error) => WatchEvent::Unreadable(Box::new(read::stub(json.as_bytes())?), error),
            });
            Ok(())
        };
        let version = self.api.list(&collection(kind, ""), None, each).await?;
        observe(WatchEvent::ListEnds(version));
        Ok(())
    }
}
