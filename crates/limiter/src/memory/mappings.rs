//! Virtual memory management. Physical memory lives while it has a handle or a mapping, and
//! programs commonly release the handle as soon as they have mapped it.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::account::{Change, Charge, Kind};
use crate::driver::Outcome;
use crate::driver::types::{Address, AllocationProperties, Opaque, Pointer};
use crate::hooks::Call;
use crate::session::Session;
use crate::table::Table;

#[derive(Default)]
pub struct Mappings {
    /// One entry for each reference that the program has to a handle.
    handles: Table<Vec<Arc<Charge>>>,
    /// The mappings by their first address, each with its length.
    mapped: BTreeMap<Address, (u64, Arc<Charge>)>,
}

impl Mappings {
    fn add_reference(&mut self, handle: Opaque, memory: Arc<Charge>) {
        let mut references = self.handles.remove(handle).unwrap_or_default();
        references.push(memory);
        self.handles.insert(handle, references);
    }

    fn take_reference(&mut self, handle: Opaque) -> Option<Arc<Charge>> {
        let mut references = self.handles.remove(handle)?;
        let memory = references.pop();
        if !references.is_empty() {
            self.handles.insert(handle, references);
        }
        memory
    }
}

pub fn create(
    session: &'static Session,
    call: Call<'_>,
    handle: Pointer<Opaque>,
    bytes: u64,
    placement: Pointer<AllocationProperties>,
) -> Outcome {
    let Some(device) = placement.read().and_then(|it| it.location.device()) else {
        return call.pass_on();
    };
    let (charge, _change) = session.card(device)?.account.reserve(Kind::Buffer, bytes)?;
    call.pass_on()?;
    if let Some(handle) = handle.read() {
        session.allocations.mappings.lock().add_reference(handle, Arc::new(charge));
    }
    Ok(())
}

pub fn retain(
    session: &'static Session,
    call: Call<'_>,
    handle: Pointer<Opaque>,
    address: Address,
) -> Outcome {
    call.pass_on()?;
    let mut mappings = session.allocations.mappings.lock();
    if let Some((start, (bytes, memory))) = mappings.mapped.range(..=address).next_back()
        && address - start < *bytes
        && let Some(handle) = handle.read()
    {
        let memory = Arc::clone(memory);
        mappings.add_reference(handle, memory);
    }
    Ok(())
}

pub fn release(session: &'static Session, call: Call<'_>, handle: Opaque) -> Outcome {
    let mappings = &session.allocations.mappings;
    let Some(memory) = mappings.lock().take_reference(handle) else { return call.pass_on() };
    let _change = memory.account.change();
    call.pass_on().inspect_err(move |_| mappings.lock().add_reference(handle, memory))
}

pub fn map(
    session: &'static Session,
    call: Call<'_>,
    address: Address,
    bytes: u64,
    handle: Opaque,
) -> Outcome {
    call.pass_on()?;
    let mut mappings = session.allocations.mappings.lock();
    if let Some(memory) = mappings.handles.get_mut(handle).and_then(|it| it.last().cloned()) {
        mappings.mapped.insert(address, (bytes, memory));
    }
    Ok(())
}

/// One call may undo several adjacent mappings.
pub fn unmap(session: &'static Session, call: Call<'_>, address: Address, bytes: u64) -> Outcome {
    let mappings = &session.allocations.mappings;
    let range = address..address.saturating_add(bytes);
    let undone: Vec<_> = mappings.lock().mapped.extract_if(range, |_, _| true).collect();
    let _changes: Vec<Change> = undone.iter().map(|(_, (_, it))| it.account.change()).collect();
    call.pass_on().inspect_err(move |_| mappings.lock().mapped.extend(undone))
}
