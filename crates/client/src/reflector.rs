//! Lists one kind of object and then watches it for ever, like client-go's reflector.
//!
//! kube's `watcher` does the same, but reads only JSON, holds a whole response in memory, and does
//! not tell a list's version, which a new leader needs. `docs/performance.md` compares the two.

use std::time::Duration;

use http::StatusCode;
use stowage_api::objects::{Lease, Meta, Object, ObjectKind, Pod, Unreadable};
use tokio::sync::mpsc::Sender;
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::list::{Listed, Pager, field_selector, parameter};
use crate::read::Encoded;
use crate::{Api, FailureStreak, JSON, RequestError, ResourceVersion, collection, leases};

/// How often a CRD that is not installed is looked for.
const CRD_POLL: Duration = Duration::from_secs(3);
const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);
const WATCH_LENGTH: Duration = Duration::from_secs(600);
/// The server ends a watch on time even if nothing happens, and that shows the connection alive.
const SHORT_WATCH_LENGTH: Duration = Duration::from_secs(10);
/// How late the end of a watch may be before its connection counts as dead.
const WATCH_GRACE: Duration = Duration::from_secs(4);
const MIN_BACKOFF: Duration = Duration::from_millis(50);
const MAX_BACKOFF: Duration = Duration::from_secs(3);

/// One event from the list or the watch of one kind of object.
#[derive(Clone, Debug)]
pub enum WatchEvent<O = Object> {
    /// A list of all objects follows. If it fails, another begins before it has ended.
    ListBegins,
    /// The list is complete as of this version. What it did not show is gone. The version is
    /// zero for a kind that is not installed, or that may not be read.
    ListEnds(ResourceVersion),
    /// An object exists.
    Present(O),
    /// An object exists but cannot be read. Its metadata, and for a pod its node, scheduler and
    /// phase, are given in an otherwise empty pod.
    Unreadable(Box<Pod>, Unreadable),
    /// An object is gone.
    Deleted(Box<Meta>),
    /// Everything up to this version has been sent.
    Bookmark(ResourceVersion),
}

type Reader<O> = Box<dyn Fn(Encoded<'_>) -> Result<O, Unreadable> + Send + Sync>;

/// Sends the events for objects of type `O` into a channel of `T`.
pub struct Reflector<O, T> {
    api: Api,
    /// The `apiVersion` and the plural, for messages.
    names: (&'static str, &'static str),
    collection: String,
    /// Empty, or the part of a query that starts with `&`.
    selectors: String,
    accept: &'static str,
    reader: Reader<O>,
    meta: fn(&O) -> &Meta,
    wrap: Box<dyn Fn(WatchEvent<O>) -> T + Send + Sync>,
    events_out: Sender<T>,
    may_be_missing: bool,
    slowest_crd_poll: Duration,
    may_be_forbidden: bool,
    /// The next list may come from the server's cache.
    may_be_stale: bool,
    /// The version from which a watch can resume. `None` if a list is needed first.
    resume_from: Option<ResourceVersion>,
    /// The receiver has been sent a whole list, if only an empty one.
    has_listed: bool,
    /// The kind is missing or forbidden.
    is_unavailable: bool,
    /// The receiver has been told of some object.
    has_sent_objects: bool,
    watch_length: Duration,
    failures: FailureStreak,
}

impl<T: 'static> Reflector<Object, T> {
    /// Watches a kind in all namespaces.
    pub fn new(
        api: Api,
        kind: ObjectKind,
        events_out: Sender<T>,
        wrap: fn(ObjectKind, WatchEvent) -> T,
    ) -> Self {
        Self {
            api,
            names: (kind.names().0, kind.names().2),
            collection: collection(kind, ""),
            selectors: String::new(),
            accept: if kind == ObjectKind::Pod { PROTOBUF_OR_JSON } else { JSON },
            reader: Box::new(move |item| item.object(kind)),
            meta: Object::meta,
            wrap: Box::new(move |event| wrap(kind, event)),
            events_out,
            may_be_missing: kind.is_optional(),
            slowest_crd_poll: CRD_POLL,
            may_be_forbidden: false,
            may_be_stale: false,
            resume_from: None,
            has_listed: false,
            is_unavailable: false,
            has_sent_objects: false,
            watch_length: WATCH_LENGTH,
            failures: FailureStreak::default(),
        }
    }
}

impl<T: 'static> Reflector<Lease, T> {
    /// Watches the Leases of one namespace.
    pub fn of_leases(
        api: Api,
        namespace: &str,
        events_out: Sender<T>,
        wrap: fn(WatchEvent<Lease>) -> T,
    ) -> Self {
        Self {
            api,
            names: ("coordination.k8s.io/v1", "leases"),
            collection: leases(namespace),
            selectors: String::new(),
            accept: JSON,
            reader: Box::new(|item| item.whole()),
            meta: |lease| &lease.metadata,
            wrap: Box::new(wrap),
            events_out,
            may_be_missing: false,
            slowest_crd_poll: CRD_POLL,
            may_be_forbidden: false,
            may_be_stale: false,
            resume_from: None,
            has_listed: false,
            is_unavailable: false,
            has_sent_objects: false,
            watch_length: WATCH_LENGTH,
            failures: FailureStreak::default(),
        }
    }
}

impl<O, T> Reflector<O, T> {
    /// Only the objects in which a field, such as `spec.nodeName`, has this value.
    #[must_use]
    pub fn with_field(mut self, field: &str, value: &str) -> Self {
        self.selectors += &field_selector(field, value);
        self
    }

    /// Only the objects that have this label.
    #[must_use]
    pub fn with_label(mut self, key: &str) -> Self {
        self.selectors += &parameter("labelSelector", key);
        self
    }

    /// Notices a silent connection within 15 s rather than 75 s, for a request every 10 s. That is
    /// too many for a program that runs on every node.
    #[must_use]
    pub fn with_short_watches(self) -> Self {
        Self { watch_length: SHORT_WATCH_LENGTH, ..self }
    }

    /// Records in `failures` whether the watch works.
    #[must_use]
    pub fn noting(self, failures: FailureStreak) -> Self {
        Self { failures, ..self }
    }

    /// Starts with an empty list if the first is forbidden, for a kind that few pods depend on.
    #[must_use]
    pub fn empty_if_forbidden(self) -> Self {
        Self { may_be_forbidden: true, ..self }
    }

    /// Looks for a missing CRD less and less often, for a program that runs on every node.
    #[must_use]
    pub fn with_slow_crd_polling(self) -> Self {
        Self { slowest_crd_poll: Duration::from_secs(120), ..self }
    }

    /// Lets the first list come from the server's cache, which is much quicker and may be behind.
    /// The watch then brings what it lacks. Later lists are consistent, so no object ever reverts.
    #[must_use]
    pub fn starting_from_cache(self) -> Self {
        Self { may_be_stale: true, ..self }
    }

    /// Lists and watches, retrying after every failure. It never returns.
    pub async fn run(mut self) {
        let (api_version, resource) = self.names;
        let (mut backoff, mut crd_poll) = (MIN_BACKOFF, CRD_POLL);
        loop {
            let started = Instant::now();
            let ended = self.list_and_watch().await;
            self.failures.note(ended.is_ok());
            match ended {
                Ok(()) if started.elapsed() > MAX_BACKOFF => {
                    backoff = MIN_BACKOFF;
                    continue;
                }
                Ok(()) => {}
                Err(error) if error.is(StatusCode::NOT_FOUND) && self.may_be_missing => {
                    self.note_unavailable(&error).await;
                    sleep(crd_poll).await;
                    crd_poll = self.slowest_crd_poll.min(2 * crd_poll);
                }
                Err(error) if error.is(StatusCode::FORBIDDEN) && self.may_be_forbidden => {
                    if !self.has_listed {
                        warn!(api_version, "going on without {resource}: {error}");
                    }
                    self.note_unavailable(&error).await;
                }
                // The server has forgotten our version, or (504) has not reached it.
                Err(error)
                    if error.is(StatusCode::GONE) || error.is(StatusCode::GATEWAY_TIMEOUT) =>
                {
                    info!(api_version, "listing {resource} afresh: {error}");
                    self.resume_from = None;
                }
                Err(error) => warn!(api_version, "cannot follow {resource}: {error}"),
            }
            let has_lasted = started.elapsed() > MAX_BACKOFF;
            backoff = if has_lasted { MIN_BACKOFF } else { MAX_BACKOFF.min(2 * backoff) };
            sleep(crate::pause::with_jitter(backoff)).await;
        }
    }

    /// What has been read stays in force. A server that is starting forbids everything for a moment,
    /// and a quota whose version is no longer served has not been deleted.
    async fn note_unavailable(&mut self, error: &RequestError) {
        self.resume_from = None;
        if !std::mem::replace(&mut self.is_unavailable, true) && self.has_sent_objects {
            let (api_version, resource) = self.names;
            warn!(
                api_version,
                "cannot read {resource} any more; the known ones stay in force: {error}"
            );
        }
        if !std::mem::replace(&mut self.has_listed, true) {
            self.send(WatchEvent::ListBegins).await;
            self.send(WatchEvent::ListEnds(ResourceVersion::default())).await;
        }
    }

    async fn list_and_watch(&mut self) -> Result<(), RequestError> {
        let ResourceVersion(from) = match self.resume_from {
            Some(resume_from) => resume_from,
            None => self.list().await?,
        };
        let url = format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}\
             &resourceVersion={from}{}",
            self.collection,
            self.watch_length.as_secs(),
            self.selectors,
        );
        let mut events = self.api.stream(&url, self.accept, RESPONSE_TIMEOUT).await?;
        events.idle_timeout = events.idle_timeout.min(self.watch_length + WATCH_GRACE);
        while let Some((kind, object)) = events.event().await? {
            let (version, event) = match kind {
                b"ERROR" => return Err(object.status()?.into()),
                b"BOOKMARK" => {
                    let version = ResourceVersion::of(&object.metadata()?);
                    (version, WatchEvent::Bookmark(version))
                }
                b"DELETED" => {
                    let meta = object.metadata()?;
                    (ResourceVersion::of(&meta), WatchEvent::Deleted(Box::new(meta)))
                }
                _ => self.read(object)?,
            };
            self.failures.note(true);
            self.send(event).await;
            self.resume_from = Some(version);
        }
        Ok(())
    }

    async fn list(&mut self) -> Result<ResourceVersion, RequestError> {
        let from_cache = std::mem::take(&mut self.may_be_stale);
        let pager =
            Pager::start(&self.api, &self.collection, &self.selectors, self.accept, from_cache);
        let mut pager = pager.await?;
        if std::mem::take(&mut self.is_unavailable) {
            info!(api_version = self.names.0, "{} can be read now", self.names.1);
        }
        self.send(WatchEvent::ListBegins).await;
        loop {
            match pager.next().await? {
                Listed::Object(object) => self.send(self.read(object)?.1).await,
                Listed::EndOfPage => {}
                Listed::End(version) => {
                    self.send(WatchEvent::ListEnds(version)).await;
                    (self.resume_from, self.has_listed) = (Some(version), true);
                    self.failures.note(true);
                    return Ok(version);
                }
            }
        }
    }

    fn read(&self, item: Encoded<'_>) -> Result<(ResourceVersion, WatchEvent<O>), RequestError> {
        Ok(match (self.reader)(item) {
            Ok(object) => (ResourceVersion::of((self.meta)(&object)), WatchEvent::Present(object)),
            Err(error) => {
                let stub = item.stub()?;
                (ResourceVersion::of(&stub.metadata), WatchEvent::Unreadable(Box::new(stub), error))
            }
        })
    }

    /// Waits while the receiver is behind, which in turn holds back the server.
    async fn send(&mut self, event: WatchEvent<O>) {
        self.has_sent_objects |= matches!(event, WatchEvent::Present(_));
        // The receiver is dropped only as the process ends.
        let _ = self.events_out.send((self.wrap)(event)).await;
    }
}
