//! CUDA contexts. Each takes hundreds of MiB, and destroying one frees its buffers.

use alloc::vec::Vec;

use super::MIB;
use super::account::{Charge, Kind};
use super::caches::Cache;
use crate::card::Card;
use crate::driver::types::{Context, Device, Pointer};
use crate::driver::{Outcome, Status, cuda};
use crate::hooks::Call;
use crate::session::Session;
use crate::sys;

/// No context is smaller. Its true size is known only once it is made.
const SMALLEST: u64 = 64 * MIB;
/// The charge where NVML cannot tell: about what a context takes on the largest cards.
const ASSUMED: u64 = 512 * MIB;

/// The contexts on one card.
#[derive(Default)]
pub struct Contexts {
    primary: Option<(Context, Charge)>,
    primary_users: u64,
    created: Vec<(Context, Charge)>,
}

pub fn retain_primary(
    session: &'static Session,
    call: Call<'_>,
    device: Device,
    context: Pointer<Context>,
) -> Outcome {
    let card = permitted_card(session, device)?;
    let mut contexts = card.contexts.lock();
    if contexts.primary.is_some() {
        call.pass_on()?;
    } else {
        let undo = |_| cuda::cuDevicePrimaryCtxRelease_v2(device);
        contexts.primary = Some(make(session, card, call, context, undo)?);
    }
    contexts.primary_users += 1;
    Ok(())
}

pub fn release_primary(session: &'static Session, call: Call<'_>, device: Device) -> Outcome {
    let Ok(card) = session.card(device) else { return call.pass_on() };
    let mut contexts = card.contexts.lock();
    contexts.primary_users = contexts.primary_users.saturating_sub(1);
    if contexts.primary_users > 0 {
        return call.pass_on();
    }
    end_primary(session, card, call, device, &mut contexts)
}

pub fn reset_primary(session: &'static Session, call: Call<'_>, device: Device) -> Outcome {
    let Ok(card) = session.card(device) else { return call.pass_on() };
    end_primary(session, card, call, device, &mut card.contexts.lock())
}

pub fn create(
    session: &'static Session,
    call: Call<'_>,
    device: Device,
    context: Pointer<Context>,
) -> Outcome {
    let card = permitted_card(session, device)?;
    let mut contexts = card.contexts.lock();
    contexts.created.push(make(session, card, call, context, cuda::cuCtxDestroy_v2)?);
    Ok(())
}

pub fn destroy(session: &'static Session, call: Call<'_>, context: Context) -> Outcome {
    let card =
        cuda::with_context(context, cuda::current_device).flatten().and_then(|it| session.card(it));
    let Ok(card) = card else { return call.pass_on() };
    let mut contexts = card.contexts.lock();
    card.throttle.lock().drop_timers(|timed| timed == context);
    call.pass_on()?;
    contexts.created.retain(|(created, _)| *created != context);
    credit_contents(session, card, context);
    Ok(())
}

/// A green context has no memory of its own, but our events may be in it.
pub fn destroy_green(session: &'static Session, call: Call<'_>) -> Outcome {
    session.cards().for_each(|card| card.throttle.lock().drop_timers(|_| true));
    call.pass_on()
}

fn permitted_card(session: &'static Session, device: Device) -> Outcome<&'static Card> {
    session.card(device).inspect_err(|&status| {
        if let (Status::NOT_PERMITTED, Ok(uuid)) = (status, cuda::uuid(device)) {
            sys::warn(format_args!("this container was given no slice of {uuid}"));
        }
    })
}

fn make(
    session: &'static Session,
    card: &'static Card,
    call: Call<'_>,
    made: Pointer<Context>,
    undo: impl FnOnce(Context) -> Outcome,
) -> Outcome<(Context, Charge)> {
    let account = &card.account;
    let (mut charge, change) = account.reserve(Kind::Context, SMALLEST)?;
    let before = account.nvml_usage.processes();
    call.pass_on()?;
    let context = made.read().unwrap_or_default();
    let measured = before.and_then(|before| account.nvml_usage.growth_since(&before));
    charge.correct(measured.unwrap_or(ASSUMED));
    drop(change);
    if let Err(refusal) = account.check(None) {
        let _ = undo(context);
        return Err(refusal);
    }
    session.refresher.start();
    Ok((context, charge))
}

fn end_primary(
    session: &Session,
    card: &'static Card,
    call: Call<'_>,
    device: Device,
    contexts: &mut Contexts,
) -> Outcome {
    // The driver may destroy our events with the context. The timers are created again when they
    // are next needed.
    card.throttle.lock().drop_timers(|_| true);
    card.account.caches.forget(|cache| match cache {
        Cache::Pool(pool) => cuda::device_with_default(pool).is_some(),
        Cache::Graphs(_) => true,
    });
    call.pass_on()?;
    let ended = contexts.primary.take_if(|_| !cuda::primary_context_is_active(device));
    match ended.map(|(context, _charge)| context) {
        Some(context) => credit_contents(session, card, context),
        None => card.account.reconcile(),
    }
    Ok(())
}

fn credit_contents(session: &Session, card: &Card, context: Context) {
    for table in [&session.allocations.buffers, &session.allocations.arrays] {
        table.lock().retain(|buffer| buffer.context != context);
    }
    card.account.reconcile();
}
