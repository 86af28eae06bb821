//! Talks to the API server, and reads its responses as outcomes.

use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{Method, Response, StatusCode};
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use stowage_api::objects::{Meta, ObjectKind, Pod, PodSpec, PodStatus, Text};
use stowage_core::model::Name;

use super::requests::{JSON, collection, request_for};
use crate::protocol::{Answer, Call, Failure, Glimpse, Outcome, Version};

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const PAGE_DEADLINE: Duration = Duration::from_secs(70);
const PAGE_SIZE: usize = 500;
const LONGEST_MESSAGE: usize = 1000;

/// Why a request got no good response.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Fault {
    /// `None` if the server's answer, if any, did not arrive whole.
    pub status: Option<StatusCode>,
    message: String,
}

/// The API server's account of an error.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    code: u16,
    message: String,
}

impl From<Status> for Fault {
    fn from(Status { code, message }: Status) -> Self {
        let message = message.chars().take(LONGEST_MESSAGE).collect();
        Self { status: StatusCode::from_u16(code).ok(), message }
    }
}

impl Fault {
    /// From an error on our side of the connection, with all its causes.
    pub fn local(error: impl std::error::Error) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        let message = causes.fold(error.to_string(), |text, cause| match cause.to_string() {
            cause if text.contains(&cause) => text,
            cause => format!("{text}: {cause}"),
        });
        Self { status: None, message }
    }

    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

impl From<Fault> for Outcome {
    fn from(Fault { status, message }: Fault) -> Self {
        let failure = match status.map(|status| status.as_u16()) {
            Some(404) => Failure::NotFound,
            Some(409) => Failure::Conflict,
            // A token is refused for a moment while it is rotated or the server starts.
            Some(401 | 429) => Failure::NotNow,
            Some(400..=407 | 410..=498) => Failure::Refused,
            _ => return Self::Unknown(message.into()),
        };
        Self::Failed(failure, message.into())
    }
}

/// The little that is read of an object of any kind, however odd the rest of it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Header {
    metadata: Meta,
}

/// The same for a pod.
#[derive(Default, Deserialize)]
#[serde(default)]
struct PodHeader {
    spec: PodHeaderSpec,
    status: PodHeaderStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodHeaderSpec {
    node_name: Text,
    scheduler_name: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodHeaderStatus {
    phase: Text,
}

pub(super) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T, Fault> {
    serde_json::from_slice(json).map_err(Fault::local)
}

pub(super) fn metadata(json: &[u8]) -> Result<Meta, Fault> {
    Ok(parse::<Header>(json)?.metadata)
}

/// What can be said of an object that does not have the form of its kind.
pub(super) fn stub(json: &[u8]) -> Result<Pod, Fault> {
    let PodHeader { spec, status } = parse(json).unwrap_or_default();
    let PodHeaderSpec { node_name, scheduler_name } = spec;
    Ok(Pod {
        metadata: metadata(json)?,
        spec: PodSpec { node_name, scheduler_name, ..PodSpec::default() },
        status: PodStatus { phase: status.phase, ..PodStatus::default() },
    })
}

fn glimpse(json: &[u8]) -> Result<Glimpse, Fault> {
    Ok(Glimpse::from(&parse(json).or_else(|_| stub(json))?))
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct Page {
    metadata: PageMeta,
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    #[serde(default)]
    r#continue: String,
}

impl Page {
    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.items.iter().flatten().map(|item| item.get())
    }

    /// The list's version, if this is its last page.
    pub fn end(&self) -> Option<Version> {
        let version = Version(self.metadata.resource_version.parse().unwrap_or_default());
        self.metadata.r#continue.is_empty().then_some(version)
    }
}

/// A connection to the API server that never retries by itself.
#[derive(Clone)]
pub(super) struct Api {
    client: kube::Client,
    /// The source of events.
    component: Name,
}

impl Api {
    pub fn new(mut config: kube::Config, component: Name) -> Result<Self, kube::Error> {
        config.default_retry = false;
        Ok(Self { client: config.try_into()?, component })
    }

    /// Sends a request and returns a successful response, with its body still to be read.
    pub async fn open(
        &self,
        method: Method,
        url: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>, Fault> {
        let request = http::Request::builder().method(method).uri(url);
        let request = match body {
            Some((media_type, json)) => {
                request.header(CONTENT_TYPE, media_type).body(json.to_string().into_bytes().into())
            }
            None => request.body(Body::from(Vec::new())),
        };
        let response = self.client.send(request.map_err(Fault::local)?).await;
        let response = response.map_err(Fault::local)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.into_body().collect_bytes().await.unwrap_or_default();
        let message = parse::<Status>(&body).map(|status| status.message).unwrap_or_default();
        let message = if message.is_empty() { status.to_string() } else { message };
        Err(Status { code: status.as_u16(), message }.into())
    }

    async fn fetch<T>(
        &self,
        deadline: Duration,
        (method, url, body): (Method, &str, Option<(&str, &Value)>),
        read: impl FnOnce(&[u8]) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let exchange = async {
            let body = self.open(method, url, body).await?.into_body();
            read(&body.collect_bytes().await.map_err(Fault::local)?)
        };
        tokio::time::timeout(deadline, exchange).await.map_err(Fault::local)?
    }

    /// Exchanges JSON for JSON.
    pub async fn json<T: DeserializeOwned>(
        &self,
        deadline: Duration,
        method: Method,
        url: &str,
        body: Option<&Value>,
    ) -> Result<T, Fault> {
        self.fetch(deadline, (method, url, body.map(|body| (JSON, body))), |it| parse(it)).await
    }

    /// The page after `previous` of a consistent list. `filter` is empty or starts with `&`.
    pub async fn page(
        &self,
        kind: ObjectKind,
        filter: &str,
        previous: Option<&Page>,
    ) -> Result<Page, Fault> {
        let mut url = format!("{}?limit={PAGE_SIZE}{filter}", collection(kind, ""));
        if let Some(previous) = previous {
            let token = previous.metadata.r#continue.as_bytes();
            url.push_str("&continue=");
            url.extend(form_urlencoded::byte_serialize(token));
        }
        self.json(PAGE_DEADLINE, Method::GET, &url, None).await
    }

    pub async fn call(&self, call: &Call) -> Outcome {
        let answer = match request_for(call, &self.component) {
            None => self.list_unbound().await,
            Some((method, url, body)) => {
                let url = format!("{url}?timeout={}s", CALL_DEADLINE.as_secs());
                let body = body.as_ref().map(|(media_type, json)| (*media_type, json));
                let read = |json: &[u8]| match call {
                    Call::ReadPod(_) | Call::AnnotatePod { .. } => glimpse(json).map(Answer::Pod),
                    _ => Ok(Answer::Written(Version::of(&metadata(json)?))),
                };
                self.fetch(CALL_DEADLINE, (method, &url, body), read).await
            }
        };
        answer.map_or_else(Outcome::from, Outcome::Done)
    }

    async fn list_unbound(&self) -> Result<Answer, Fault> {
        let (mut pods, mut previous) = (Vec::new(), None);
        loop {
            let filter = "&fieldSelector=spec.nodeName%3D";
            let page = self.page(ObjectKind::Pod, filter, previous.as_ref()).await?;
            for item in page.items() {
                pods.push(glimpse(item.as_bytes())?);
            }
            if let Some(version) = page.end() {
                return Ok(Answer::Pods(version, pods));
            }
            previous = Some(page);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_rules_out_any_effect_is_a_failure() {
        let outcome = |code| Outcome::from(Fault::from(Status { code, message: String::new() }));
        for code in [0, 302, 408, 499, 500, 502, 503, 504] {
            assert!(matches!(outcome(code), Outcome::Unknown(_)), "{code}");
        }
        for code in [400, 401, 403, 404, 409, 422, 429] {
            assert!(matches!(outcome(code), Outcome::Failed(..)), "{code}");
        }
    }

    #[test]
    fn pod_with_an_odd_field_still_shows_where_it_is() {
        let json = br#"{"metadata": {"uid": "u"}, "spec": {"nodeName": "n", "containers": 7}}"#;
        let seen = glimpse(json).unwrap();
        assert_eq!((&*seen.pod.uid, seen.node.as_deref(), seen.bindable), ("u", Some("n"), false));
    }
}
