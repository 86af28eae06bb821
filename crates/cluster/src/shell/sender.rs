//! Makes the driver's calls, and reads the API server's responses as outcomes.

use std::time::Instant;

use http::StatusCode;
use stowage_api::objects::ObjectKind;
use stowage_client::read::{metadata, parse, stub};
use stowage_client::{Api, FailureStreak, REQUEST_TIMEOUT, RequestError, collection};
use stowage_core::model::Name;
use stowage_observe::metrics::{Metrics, Requests};

use super::requests::request_for;
use crate::Request;
use crate::protocol::{Call, Failure, Outcome, PodSummary, ResourceVersion, Response};

impl From<RequestError> for Outcome {
    fn from(RequestError { status, message, .. }: RequestError) -> Self {
        let failure = match status.map(|status| status.as_u16()) {
            Some(404) => Failure::NotFound,
            Some(409) => Failure::Conflict,
            // A token is refused for a moment while it is rotated or the server starts.
            Some(401 | 429) => Failure::TryLater,
            Some(400..=407 | 410..=498) => Failure::Refused,
            _ => return Self::Unknown(message.into()),
        };
        Self::Failed(failure, message.into())
    }
}

fn pod_summary(json: &[u8]) -> Result<PodSummary, RequestError> {
    Ok(PodSummary::from(&parse(json).or_else(|_| stub(json))?))
}

/// Sends requests, and counts each in the metrics.
pub(super) struct RequestSender {
    api: Api,
    /// The name that Kubernetes events give as their source.
    component: Name,
    requests: Requests,
}

impl RequestSender {
    pub fn new(api: Api, component: Name, metrics: &Metrics) -> prometheus::Result<Self> {
        let requests = metrics.requests(api.host())?;
        Ok(Self { api: counted(api, requests.clone()), component, requests })
    }

    /// The client, for watches whose requests are to be counted too.
    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Makes a second client count its requests in the same metrics.
    pub fn count(&self, api: Api) -> Api {
        counted(api, self.requests.clone())
    }

    /// Notes in `binds` whether a bind got an answer.
    pub async fn send(
        &self,
        Request { call, waited, .. }: &Request,
        binds: &FailureStreak,
    ) -> Outcome {
        let started = Instant::now();
        let response = match request_for(call, &self.component) {
            None if let Call::ListPodsOnNode(node) = call => list_pods(&self.api, node).await,
            None => list_pods(&self.api, "").await,
            Some((method, url, body)) => {
                self.requests.queued(method.as_str(), *waited);
                let url = format!("{url}?timeout={}s", REQUEST_TIMEOUT.as_secs());
                let body = body.as_ref().map(|(media_type, json)| (*media_type, json));
                let read = |json: &[u8]| match call {
                    Call::ReadPod(_) | Call::AnnotatePod { .. } => {
                        pod_summary(json).map(Response::Pod)
                    }
                    _ => Ok(Response::Written(ResourceVersion::of(&metadata(json)?))),
                };
                self.api.fetch(REQUEST_TIMEOUT, (method, &url, body), read).await
            }
        };
        if let Call::Patch { kind: ObjectKind::ElasticQuota(_), .. } = call {
            self.requests.wrote_quota(started.elapsed());
        }
        if let Call::Bind { .. } = call {
            // Any status, even a 500 from some other webhook, may be about one tenant's pod alone.
            binds.note(!matches!(response, Err(RequestError { status: None, .. })));
        }
        response.map_or_else(Outcome::from, Outcome::Done)
    }
}

fn counted(api: Api, requests: Requests) -> Api {
    api.reporting_to(move |method, status, took| {
        requests.ended(method.as_str(), status.as_ref().map(StatusCode::as_str), took);
    })
}

/// Lists the pods on `node`. An empty name selects the unbound pods.
async fn list_pods(api: &Api, node: &str) -> Result<Response, RequestError> {
    let mut pods = Vec::new();
    let each = |json: &str| pod_summary(json.as_bytes()).map(|pod| pods.push(pod));
    let url = collection(ObjectKind::Pod, "");
    let version = api.list(&url, Some(("spec.nodeName", node)), each).await?;
    Ok(Response::Pods(version, pods))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_rules_out_any_effect_is_a_failure() {
        let outcome = |code| {
            let status = StatusCode::from_u16(code).ok();
            Outcome::from(RequestError { status, message: String::new(), retry_after: None })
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
        let seen = pod_summary(json).unwrap();
        assert_eq!((&*seen.pod.uid, seen.node.as_deref(), seen.bindable), ("u", Some("n"), false));
    }
}
