//! One process's driver: its contexts, and the tables of everything in them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::env;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};

use crate::card::{CARDS, Card};
use crate::graphs::Node;
use crate::memory::{Block, Physical, Pool};
use crate::streams::{Event, Kernel, Stream, Timeline};
use crate::{INVALID_CONTEXT, INVALID_DEVICE, MIB, NOT_INITIALIZED, Outcome};

/// As measured on an H200.
const CONTEXT_BYTES: u64 = 518 * MIB;
/// A context's handle ends in its card's ordinal.
const MAX_DEVICES: u64 = 16;

static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
static STARTED: AtomicBool = AtomicBool::new(false);
static FORKED: AtomicBool = AtomicBool::new(false);

thread_local! {
    pub static CURRENT: Cell<u64> = const { Cell::new(0) };
    pub static BELOW_CURRENT: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

#[derive(Default)]
pub struct Driver {
    last_handle: u64,
    pub devices: Vec<Device>,
    contexts: Vec<u64>,
    pub blocks: HashMap<u64, Block>,
    pub pools: HashMap<u64, Pool>,
    pub physical: HashMap<u64, Physical>,
    /// From an address to the handle mapped there.
    pub mapped: HashMap<u64, u64>,
    pub streams: HashMap<u64, Stream>,
    pub events: HashMap<u64, Event>,
    pub kernels: HashMap<u64, Kernel>,
    /// Executable or not, each a chain of nodes.
    pub graphs: HashMap<u64, Vec<u64>>,
    pub nodes: HashMap<u64, Node>,
}

pub struct Device {
    pub card: &'static Card,
    pub primary: u64,
    primary_users: u64,
    pub default_pool: u64,
    pub graph_bytes: u64,
    pub timeline: Timeline,
}

pub fn start() -> Outcome {
    extern "C" fn forked() {
        FORKED.store(true, Ordering::SeqCst);
        STARTED.store(false, Ordering::SeqCst);
    }
    if FORKED.load(Ordering::SeqCst) {
        return Err(NOT_INITIALIZED);
    }
    let mut driver = DRIVER.lock().expect("a sound driver");
    if !STARTED.swap(true, Ordering::SeqCst) {
        // SAFETY: the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(forked)) };
        let visible: Vec<usize> = match env::var("CUDA_VISIBLE_DEVICES") {
            Ok(list) => list.split(',').map(|it| it.parse().expect("an index")).collect(),
            Err(_) => (0..CARDS.len()).collect(),
        };
        for (ordinal, index) in visible.into_iter().enumerate() {
            let device = Device {
                card: &CARDS[index],
                primary: driver.handle() + ordinal as u64,
                primary_users: 0,
                default_pool: driver.create_pool(ordinal),
                graph_bytes: 0,
                timeline: Timeline::default(),
            };
            driver.devices.push(device);
        }
    }
    Ok(())
}

pub fn with<T>(call: impl FnOnce(&mut Driver) -> Outcome<T>) -> Outcome<T> {
    started()?;
    call(&mut DRIVER.lock().expect("a sound driver"))
}

pub fn started() -> Outcome {
    STARTED.load(Ordering::Relaxed).then_some(()).ok_or(NOT_INITIALIZED)
}

pub fn current() -> Outcome<u64> {
    started()?;
    Some(CURRENT.get()).filter(|&context| context != 0).ok_or(INVALID_CONTEXT)
}

pub fn device_of(context: u64) -> usize {
    (context % MAX_DEVICES) as usize
}

pub fn push(context: u64) {
    BELOW_CURRENT.with_borrow_mut(|below| below.push(CURRENT.replace(context)));
}

pub fn pop() -> u64 {
    CURRENT.replace(BELOW_CURRENT.with_borrow_mut(Vec::pop).unwrap_or(0))
}

impl Driver {
    /// A new handle or address.
    pub fn handle(&mut self) -> u64 {
        self.last_handle += 2 * MIB;
        self.last_handle
    }

    pub fn device(&mut self, ordinal: i32) -> Outcome<&mut Device> {
        self.devices.get_mut(ordinal as usize).ok_or(INVALID_DEVICE)
    }

    pub fn is_active(&self, context: u64) -> bool {
        self.contexts.contains(&context)
    }

    pub fn active_context(&self) -> Outcome<u64> {
        Some(current()?).filter(|&context| self.is_active(context)).ok_or(INVALID_CONTEXT)
    }

    pub fn retain_primary(&mut self, ordinal: i32) -> Outcome<u64> {
        let context = self.device(ordinal)?.primary;
        if !self.is_active(context) {
            self.activate(context)?;
        }
        self.device(ordinal)?.primary_users += 1;
        Ok(context)
    }

    pub fn release_primary(&mut self, ordinal: i32) -> Outcome {
        let device = self.device(ordinal)?;
        device.primary_users = device.primary_users.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if device.primary_users == 0 { self.reset_primary(ordinal) } else { Ok(()) }
    }

    pub fn reset_primary(&mut self, ordinal: i32) -> Outcome {
        let context = self.device(ordinal)?.primary;
        if self.is_active(context) { self.destroy_context(context) } else { Ok(()) }
    }

    pub fn create_context(&mut self, ordinal: i32) -> Outcome<u64> {
        self.device(ordinal)?;
        let context = self.handle() + ordinal as u64;
        self.activate(context)?;
        push(context);
        Ok(context)
    }

    pub fn destroy_context(&mut self, context: u64) -> Outcome {
        self.contexts.extract_if(.., |it| *it == context).next().ok_or(INVALID_CONTEXT)?;
        let blocks = self.blocks.extract_if(|_, block| block.context() == Some(context));
        let bytes: u64 = blocks.map(|(_, block)| block.bytes).sum();
        self.devices[device_of(context)].card.give(CONTEXT_BYTES + bytes);
        self.streams.retain(|_, stream| stream.context != context);
        self.events.retain(|_, event| event.context != context);
        Ok(())
    }

    fn activate(&mut self, context: u64) -> Outcome {
        self.devices[device_of(context)].card.take(CONTEXT_BYTES)?;
        self.contexts.push(context);
        Ok(())
    }
}
