//! Pauses before a request is tried again.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use crate::RequestError;

/// Up to a quarter longer, so that the agents of all nodes do not come back in the same instant.
pub(crate) fn with_jitter(pause: Duration) -> Duration {
    let thousandths = RandomState::new().hash_one(()) % 250;
    pause + pause * thousandths as u32 / 1000
}

/// Holds back a refusal for as long as the server has asked, so that no caller can try again sooner.
pub(crate) async fn heed_retry_after<T>(
    outcome: Result<T, RequestError>,
    longest: Duration,
) -> Result<T, RequestError> {
    if let Err(RequestError { retry_after: Some(pause), .. }) = outcome {
        tokio::time::sleep(with_jitter(pause.min(longest))).await;
    }
    outcome
}
