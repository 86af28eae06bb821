//! Makes the driver's calls, and reads the API server's responses as outcomes.

use std::time::Instant;

use http::StatusCode;
use stowage_api::objects::ObjectKind;
use stowage_client::read::{metadata, parse, stub};
use stowage_client::{Api, CALL_DEADLINE, Fault, collection};
use stowage_core::model::Name;
use stowage_observe::metrics::{Metrics, Requests};

use super::requests::request_for;
use crate::Request;
use crate::protocol::{Answer, Call, Failure, Glimpse, Outcome, Version};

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

fn glimpse(json: &[u8]) -> Result<Glimpse, Fault> {
    Ok(Glimpse::from(&parse(json).or_else(|_| stub(json))?))
}

/// The API server, with every request to it counted.
pub(super) struct Wire {
    pub api: Api,
    /// The source of events.
    component: Name,
    requests: Requests,
}

impl Wire {
    pub fn new(api: Api, component: Name, metrics: &Metrics) -> prometheus::Result<Self> {
        let requests = metrics.requests(api.host())?;
        Ok(Self { api: counted(api, requests.clone()), component, requests })
    }

    /// Has the requests of a second client counted with our own.
    pub fn count(&self, api: Api) -> Api {
        counted(api, self.requests.clone())
    }

    pub async fn send(&self, Request { call, waited, .. }: &Request) -> Outcome {
        let started = Instant::now();
        let answer = match request_for(call, &self.component) {
            None => list_unbound(&self.api).await,
            Some((method, url, body)) => {
                self.requests.queued(method.as_str(), *waited);
                let url = format!("{url}?timeout={}s", CALL_DEADLINE.as_secs());
                let body = body.as_ref().map(|(media_type, json)| (*media_type, json));
                let read = |json: &[u8]| match call {
                    Call::ReadPod(_) | Call::AnnotatePod { .. } => glimpse(json).map(Answer::Pod),
                    _ => Ok(Answer::Written(Version::of(&metadata(json)?))),
                };
                self.api.fetch(CALL_DEADLINE, (method, &url, body), read).await
            }
        };
        if let Call::PatchCustom { kind: ObjectKind::ElasticQuota(_), .. } = call {
            self.requests.wrote_quota(started.elapsed());
        }
        answer.map_or_else(Outcome::from, Outcome::Done)
    }
}

fn counted(api: Api, requests: Requests) -> Api {
    api.reporting_to(move |method, status, took| {
        requests.ended(method.as_str(), status.as_ref().map(StatusCode::as_str), took);
    })
}

async fn list_unbound(api: &Api) -> Result<Answer, Fault> {
    let (mut pods, mut previous) = (Vec::new(), None);
    loop {
        let filter = "&fieldSelector=spec.nodeName%3D";
        let page = api.page(&collection(ObjectKind::Pod, ""), filter, previous.as_ref()).await?;
        for item in page.items() {
            pods.push(glimpse(item.as_bytes())?);
        }
        if let Some(version) = page.end() {
            return Ok(Answer::Pods(version, pods));
        }
        previous = Some(page);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_rules_out_any_effect_is_a_failure() {
        let outcome = |code| {
            let status = StatusCode::from_u16(code).ok();
            Outcome::from(Fault { status, message: String::new() })
        };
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
