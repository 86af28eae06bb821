//! The error of a failed request.

use std::time::Duration;

use http::StatusCode;
use serde::Deserialize;

const MAX_MESSAGE_LENGTH: usize = 1000;

/// Why a request got no good response.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct RequestError {
    /// `None` if the server's answer, if any, did not arrive whole.
    pub status: Option<StatusCode>,
    /// What went wrong, for people.
    pub message: String,
    /// How long the server has asked us to wait.
    pub retry_after: Option<Duration>,
}

/// The body of an error response.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Status {
    pub code: u16,
    pub message: String,
}

impl From<Status> for RequestError {
    fn from(Status { code, message }: Status) -> Self {
        let message = message.chars().take(MAX_MESSAGE_LENGTH).collect();
        Self { status: StatusCode::from_u16(code).ok(), message, retry_after: None }
    }
}

impl RequestError {
    /// Wraps an error on our side of the connection, with all its causes.
    pub fn local(error: impl std::error::Error) -> Self {
        let causes = std::iter::successors(error.source(), |cause| cause.source());
        let message = causes.fold(error.to_string(), |text, cause| match cause.to_string() {
            cause if text.contains(&cause) => text,
            cause => format!("{text}: {cause}"),
        });
        Self { status: None, message, retry_after: None }
    }

    /// Whether the server answered with this status.
    pub fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}
