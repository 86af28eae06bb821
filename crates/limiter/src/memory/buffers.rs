//! Plain, pitched and managed allocations.

use super::account::{Charge, Kind};
use super::{MIB, round_up};
use crate::driver::types::{Address, Context, Pointer};
use crate::driver::{Outcome, cuda};
use crate::hooks::Call;
use crate::session::Session;
use crate::sys::Mutex;
use crate::table::Table;

/// The driver's alignment for small blocks and for rows.
const ALIGNMENT: u64 = 512;

/// Memory that is released when it is freed, or when its context is destroyed.
pub struct Buffer {
    pub context: Context,
    charge: Charge,
}

/// What a request takes of the card: small ones share pages of 2 MiB, and the rest get their own.
fn footprint(bytes: u64) -> u64 {
    round_up(bytes, if bytes > MIB { 2 * MIB } else { ALIGNMENT })
}

pub fn allocate(
    session: &'static Session,
    call: Call<'_>,
    address: Pointer<Address>,
    bytes: u64,
) -> Outcome {
    create(session, &session.allocations.buffers, call, address, Kind::Buffer, bytes)
}

pub fn allocate_managed(
    session: &'static Session,
    call: Call<'_>,
    address: Pointer<Address>,
    bytes: u64,
) -> Outcome {
    create(session, &session.allocations.buffers, call, address, Kind::Managed, bytes)
}

pub fn allocate_pitched(
    session: &'static Session,
    call: Call<'_>,
    address: Pointer<Address>,
    pitch: Pointer<u64>,
    width: u64,
    height: u64,
) -> Outcome {
    let expected = round_up(width, ALIGNMENT);
    allocate(session, call, address, expected.saturating_mul(height))?;
    let Some((address, pitch)) = address.read().zip(pitch.read()) else { return Ok(()) };
    let account = session.allocations.buffers.lock().get_mut(address).map(|buffer| {
        buffer.charge.correct(footprint(pitch.saturating_mul(height)));
        buffer.charge.account
    });
    account.filter(|_| pitch > expected).map_or(Ok(()), |it| it.check(None)).inspect_err(|_| {
        let _ = destroy(&session.allocations.buffers, address, || cuda::cuMemFree_v2(address));
    })
}

pub fn free(session: &'static Session, call: Call<'_>, address: Address) -> Outcome {
    session.allocations.graphs.lock().note_freed(address);
    destroy(&session.allocations.buffers, address, || call.pass_on())
}

/// Charges the current card, and stores the charge under the address or handle that the call
/// returns.
pub(super) fn create(
    session: &'static Session,
    table: &Mutex<Table<Buffer>>,
    call: Call<'_>,
    made: Pointer<u64>,
    kind: Kind,
    bytes: u64,
) -> Outcome {
    let card = session.card(cuda::current_device()?)?;
    let context = cuda::current_context()?;
    let (charge, _change) = card.account.reserve(kind, footprint(bytes))?;
    call.pass_on()?;
    if let Some(key) = made.read() {
        table.lock().insert(key, Buffer { context, charge });
    }
    Ok(())
}

pub(super) fn destroy(
    table: &Mutex<Table<Buffer>>,
    key: u64,
    free: impl FnOnce() -> Outcome,
) -> Outcome {
    // The entry is removed first: once the driver has freed the memory, another thread may get the
    // same address.
    let Some(buffer) = table.lock().remove(key) else { return free() };
    let _change = buffer.charge.account.change();
    let outcome = free();
    match outcome {
        Ok(()) => drop(buffer),
        Err(_) => table.lock().insert(key, buffer),
    }
    outcome
}
