//! Makes CUDA and NVML report the container's limit as the card's total memory.

use super::Account;
use crate::driver::types::{Device, Memory, MemoryV2, NvmlDevice, Pointer};
use crate::driver::{Outcome, cuda, nvml};
use crate::hooks::Call;
use crate::session::Session;

pub fn total(
    session: &'static Session,
    call: Call<'_>,
    device: Device,
    total: Pointer<u64>,
) -> Outcome {
    call.pass_on()?;
    if let Ok(card) = session.card(device) {
        total.update(|total| total.min(card.account.limit));
    }
    Ok(())
}

pub fn free_and_total(
    session: &'static Session,
    call: Call<'_>,
    free: Pointer<u64>,
    total: Pointer<u64>,
) -> Outcome {
    call.pass_on()?;
    let account = &session.card(cuda::current_device()?)?.account;
    let slice = slice(account, total.read().unwrap_or(u64::MAX), free.read().unwrap_or(0));
    free.update(|_| slice.free);
    total.update(|_| slice.total);
    Ok(())
}

pub fn nvml(
    session: &'static Session,
    call: Call<'_>,
    device: NvmlDevice,
    memory: Pointer<Memory>,
) -> Outcome {
    call.pass_on()?;
    if let Some(account) = account_of(session, device) {
        memory.update(|card| slice(account, card.total, card.free));
    }
    Ok(())
}

pub fn nvml_v2(
    session: &'static Session,
    call: Call<'_>,
    device: NvmlDevice,
    memory: Pointer<MemoryV2>,
) -> Outcome {
    call.pass_on()?;
    if let Some(account) = account_of(session, device) {
        memory.update(|card| {
            let Memory { total, free, used } = slice(account, card.total, card.free);
            MemoryV2 { total, free, used, reserved: 0, ..card }
        });
    }
    Ok(())
}

fn account_of(session: &'static Session, device: NvmlDevice) -> Option<&'static Account> {
    Some(&session.card_named(&nvml::uuid(device)?, || nvml::index(device))?.account)
}

/// On an oversubscribed card, less may be free than the slice has left.
fn slice(account: &'static Account, card_total: u64, card_free: u64) -> Memory {
    let total = card_total.min(account.limit);
    let used = account.used().min(total);
    Memory { total, used, free: card_free.min(total - used) }
}
