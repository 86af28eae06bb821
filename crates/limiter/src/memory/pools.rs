//! Stream-ordered allocations, from a card's default pool or from one that the program has made.

use core::ffi::c_int;

use super::account::Kind;
use super::caches::Cache;
use super::{MIB, round_up};
use crate::card::Card;
use crate::driver::types::{Address, AllocationProperties, Location, Pointer, Pool, Stream};
use crate::driver::{Outcome, cuda};
use crate::hooks::Call;
use crate::session::Session;

/// The step by which pools grow.
const GROWTH: u64 = 32 * MIB;
/// `CU_MEM_ALLOCATION_TYPE_MANAGED`
const MANAGED: c_int = 2;

pub fn create(
    session: &'static Session,
    call: Call<'_>,
    pool: Pointer<Pool>,
    placement: Pointer<AllocationProperties>,
) -> Outcome {
    let placement = placement.read().unwrap_or_default();
    adopt(session, call, pool, (Some(placement.location), placement.kind()))
}

/// For a call that hands out a pool with this location and this `CUmemAllocationType`.
pub fn adopt(
    session: &'static Session,
    call: Call<'_>,
    pool: Pointer<Pool>,
    (location, kind): (Option<Location>, c_int),
) -> Outcome {
    let device = match location.and_then(Location::device) {
        Some(device) => device,
        // Managed memory counts wherever it lies. Without a context, the first card is as good as any.
        None if kind == MANAGED => cuda::current_device().unwrap_or(0),
        None => return call.pass_on(),
    };
    let account = &session.card(device)?.account;
    let (nothing, _change) = account.reserve(Kind::Buffer, 0)?;
    call.pass_on()?;
    if let Some(pool) = pool.read().filter(|pool| known_card(session, *pool).is_none()) {
        account.caches.settle(Cache::Pool(pool), nothing);
    }
    Ok(())
}

pub fn destroy(session: &'static Session, call: Call<'_>, pool: Pool) -> Outcome {
    let Some(card) = known_card(session, pool) else { return call.pass_on() };
    card.account.caches.forget(|cache| cache == Cache::Pool(pool));
    let outcome = call.pass_on();
    // What is still allocated from the pool outlives it, and only NVML knows of it now.
    card.account.reconcile();
    outcome
}

pub fn trim(session: &'static Session, call: Call<'_>) -> Outcome {
    call.pass_on()?;
    session.cards().for_each(|card| card.account.caches.refresh());
    Ok(())
}

pub fn allocate(
    session: &'static Session,
    call: Call<'_>,
    address: Pointer<Address>,
    bytes: u64,
    pool: Option<Pool>,
    stream: Stream,
) -> Outcome {
    // In a capture this makes a node of the graph, which takes memory when the graph is launched.
    if cuda::is_capturing(stream) {
        return call.pass_on();
    }
    let Some((card, pool)) = cuda::with_relaxed_capture(|| source(session, pool, stream))? else {
        return call.pass_on();
    };
    let (account, cache) = (&card.account, Cache::Pool(pool));
    let spare = cuda::with_relaxed_capture(|| spare_bytes(pool)).unwrap_or(0);
    let growth = round_up(bytes.saturating_sub(spare), GROWTH);
    let (reserved, change) = account.reserve_growth(cache, growth)?;
    call.pass_on()?;
    account.caches.settle(cache, reserved);
    drop(change);
    // The pool grows by more than we expected if its spare memory still belongs to another stream.
    account.check(None).inspect_err(|_| {
        if let Some(address) = address.read() {
            let _ = cuda::cuMemFreeAsync(address, stream);
        }
        account.caches.trim(None);
    })
}

/// The pool that serves a request and its card, unless the pool is in the host's memory.
fn source(
    session: &'static Session,
    pool: Option<Pool>,
    stream: Stream,
) -> Outcome<Option<(&'static Card, Pool)>> {
    let Some(pool) = pool else {
        let device = cuda::device_of(stream)?;
        return Ok(Some((session.card(device)?, cuda::current_pool(device)?)));
    };
    let card = match known_card(session, pool) {
        Some(card) => Some(card),
        None => cuda::device_with_default(pool).map(|device| session.card(device)).transpose()?,
    };
    Ok(card.zip(Some(pool)))
}

fn known_card(session: &Session, pool: Pool) -> Option<&'static Card> {
    session.cards().find(|card| card.account.caches.charged(Cache::Pool(pool)).is_some())
}

fn spare_bytes(pool: Pool) -> Outcome<u64> {
    Ok(cuda::pool_reserved_bytes(pool)?.saturating_sub(cuda::pool_used_bytes(pool)?))
}
