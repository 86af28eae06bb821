//! Receives a request's body before its handler runs, within limits on size, time and memory.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::access::Peer;
use crate::connections::Activity;

/// The API server takes objects of up to 3 MiB.
const LARGEST: u32 = 4 << 20;
/// A body up to this size needs no share of the budget, so large ones cannot hold up ordinary pods.
const SMALL: u32 = 64 << 10;
/// The bytes of all larger bodies that are being received or handled.
const BUDGET: usize = 4 * LARGEST as usize;
/// One client may use this much of the budget, or wait in line for it.
const BUDGET_OF_ONE_CLIENT: usize = BUDGET / 2;
const TIME_TO_ARRIVE: Duration = Duration::from_secs(10);
/// For a large body, once it has its share. Others are waiting meanwhile.
const TIME_WITH_A_SHARE: Duration = Duration::from_secs(3);

pub(crate) struct Budget {
    shared: Arc<Semaphore>,
    by_client: Mutex<HashMap<Option<IpAddr>, Weak<Semaphore>>>,
}

impl Budget {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { shared: Semaphore::new(BUDGET).into(), by_client: Mutex::default() })
    }

    /// Waits until `bytes` are free. They are taken until the result is dropped.
    async fn share(&self, client: Option<IpAddr>, bytes: u32) -> impl Send + use<> {
        let own = self.of_client(client).acquire_many_owned(bytes).await;
        (own, self.shared.clone().acquire_many_owned(bytes).await)
    }

    fn of_client(&self, client: Option<IpAddr>) -> Arc<Semaphore> {
        let mut by_client = self.by_client.lock().unwrap_or_else(PoisonError::into_inner);
        by_client.get(&client).and_then(Weak::upgrade).unwrap_or_else(|| {
            let own = Arc::new(Semaphore::new(BUDGET_OF_ONE_CLIENT));
            by_client.retain(|_, other| other.strong_count() > 0);
            by_client.insert(client, Arc::downgrade(&own));
            own
        })
    }
}

pub(crate) async fn receive(
    State(budget): State<Arc<Budget>>,
    request: Request,
    next: Next,
) -> Result<Response, (StatusCode, &'static str)> {
    let too_large = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 4 MiB\n");
    let (parts, body) = request.into_parts();
    let declared = body.size_hint().upper().unwrap_or(LARGEST.into());
    let size = u32::try_from(declared).ok().filter(|size| *size <= LARGEST).ok_or(too_large)?;
    let client = parts.extensions.get().map(|Peer(address)| *address);
    let arrival = async {
        let bytes = to_bytes(body, size as usize);
        if size <= SMALL {
            return Ok((None, bytes.await));
        }
        let share = budget.share(client, size).await;
        timeout(TIME_WITH_A_SHARE, bytes).await.map(|bytes| (Some(share), bytes))
    };
    let too_slow = (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time\n");
    let (_share, bytes) = timeout(TIME_TO_ARRIVE, arrival).await.flatten().or(Err(too_slow))?;
    let body = Body::from(bytes.or(Err(too_large))?);
    let _busy = parts.extensions.get::<Activity>().map(Activity::begin_handling);
    Ok(next.run(Request::from_parts(parts, body)).await)
}
