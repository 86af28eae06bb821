//! Receives a request's body before its handler runs, within limits on size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;

use crate::connections::Activity;

/// The API server takes objects of up to 3 MiB.
const LARGEST: u32 = 4 << 20;
/// A body up to this size needs no share of the budget, so large ones cannot hold up ordinary pods.
const SMALL: u32 = 64 << 10;
/// The bytes of all larger bodies that are being received or handled.
const BUDGET: usize = 4 * LARGEST as usize;
const TIME_TO_ARRIVE: Duration = Duration::from_secs(10);

pub(crate) fn budget() -> Arc<Semaphore> {
    Arc::new(Semaphore::new(BUDGET))
}

pub(crate) async fn receive(
    State(budget): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, &'static str)> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 4 MiB\n");
    let (parts, body) = request.into_parts();
    let declared = body.size_hint().upper().unwrap_or(LARGEST.into());
    let size = u32::try_from(declared).ok().filter(|size| *size <= LARGEST).ok_or(too_large)?;
    let arrival = async {
        let share = budget.acquire_many(if size > SMALL { size } else { 0 }).await;
        (share, to_bytes(body, size as usize).await)
    };
    let too_slow = |_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive within 10 s\n");
    let (_share, bytes) = tokio::time::timeout(TIME_TO_ARRIVE, arrival).await.map_err(too_slow)?;
    let body = Body::from(bytes.or(Err(too_large))?);
    let _busy = parts.extensions.get::<Activity>().map(Activity::begin_handling);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
