//! Every way to take memory.

use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use crate::MIB;
use crate::api::{Outcome, call, get, pointer};

/// One channel of floats, as the word that holds an array's format and its channels.
const FLOATS: u64 = 1 << 32 | 0x20;

/// The calls that give something back.
pub type Undo = Vec<(&'static str, Vec<u64>)>;

/// How `CUmemAllocationProp` and `CUmemPoolProps` say "pinned, on this card".
fn placed_on<const N: usize>(device: u64) -> [u64; N] {
    let mut words = [0; N];
    words[..2].copy_from_slice(&[1, device << 32 | 1]);
    words
}

pub fn allocate(kind: &str, mib: u64, device: u64) -> Outcome<Undo> {
    let bytes = mib * MIB;
    let freed_by = |name| move |it| vec![(name, vec![it, 0])];
    let (plain, ordered) = (freed_by("cuMemFree_v2"), freed_by("cuMemFreeAsync"));
    let array = freed_by("cuArrayDestroy");
    match kind {
        "plain" => get("cuMemAlloc_v2", &[bytes]).map(plain),
        "managed" => get("cuMemAllocManaged", &[bytes, 1]).map(plain),
        "pitched" => {
            get("cuMemAllocPitch_v2", &[pointer(&mut 0_u64), 513, mib * 1024, 4]).map(plain)
        }
        "array" => get("cuArrayCreate_v2", &[pointer(&mut [1024, mib * 256, FLOATS])]).map(array),
        "padded-array" => {
            get("cuArrayCreate_v2", &[pointer(&mut [48, mib * 4096, FLOATS])]).map(array)
        }
        "3d-array" => {
            get("cuArray3DCreate_v2", &[pointer(&mut [512, 512, mib, FLOATS, 0])]).map(array)
        }
        "mipmapped" => {
            // Of two levels, the first is four fifths.
            let mut shape = [1024, mib * 1024 / 10 * 2, 0, FLOATS, 0];
            get("cuMipmappedArrayCreate", &[pointer(&mut shape), 2])
                .map(freed_by("cuMipmappedArrayDestroy"))
        }
        "async" => get("cuMemAllocAsync", &[bytes, 0]).map(ordered),
        "hoarding-pool" => {
            let pool = get("cuDeviceGetDefaultMemPool", &[device])?;
            call("cuMemPoolSetAttribute", &[pool, 4, pointer(&mut { u64::MAX })])?;
            get("cuMemAllocFromPoolAsync", &[bytes, pool, 0]).map(ordered)
        }
        "pool" => {
            let pool = get("cuMemPoolCreate", &[pointer(&mut placed_on::<11>(device))])?;
            let address = get("cuMemAllocFromPoolAsync", &[bytes, pool, 0])?;
            Ok([ordered(address), vec![("cuMemPoolDestroy", vec![pool])]].concat())
        }
        "managed-pool" | "default-managed-pool" => {
            // The allocation type is "managed", and the location is "none".
            let mut properties = [2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0_u64];
            let pool = match kind {
                "managed-pool" => get("cuMemPoolCreate", &[pointer(&mut properties)])?,
                _ => get("cuMemGetDefaultMemPool", &[pointer(&mut 0_u64), 2])?,
            };
            get("cuMemAllocFromPoolAsync", &[bytes, pool, 0]).map(ordered)
        }
        "virtual" | "retained" => mapped(bytes, device, kind == "retained"),
        "graph" => {
            let (graph, mut parameters) = (get("cuGraphCreate", &[0])?, placed_on::<15>(device));
            parameters[13] = bytes;
            get("cuGraphAddMemAllocNode", &[graph, 0, 0, pointer(&mut parameters)])?;
            run_once(graph).map(|()| plain(parameters[14]))
        }
        "captured" => {
            let (graph, address) = capture(|stream| get("cuMemAllocAsync", &[bytes, stream]))?;
            run_once(graph).map(|()| ordered(address))
        }
        // Four quarters that are all freed within the graph, at its end or one by one.
        "scratch-at-once" | "scratch-in-turn" => {
            let at_once = if kind == "scratch-at-once" { 4 } else { 1 };
            let (graph, ()) = capture(|stream| {
                (0..4 / at_once).try_for_each(|_| {
                    let take = |_| get("cuMemAllocAsync", &[bytes / 4, stream]);
                    let taken = (0..at_once).map(take).collect::<Outcome<Vec<_>>>()?;
                    taken.into_iter().try_for_each(|it| call("cuMemFreeAsync", &[it, stream]))
                })
            })?;
            run_once(graph).map(|()| Vec::new())
        }
        _ => panic!("no kind of memory is called {kind}"),
    }
}

/// Two halves, mapped side by side and released at once, as PyTorch's expandable segments are.
fn mapped(bytes: u64, device: u64, retain: bool) -> Outcome<Undo> {
    static NEXT_ADDRESS: AtomicU64 = AtomicU64::new(1 << 44);
    let (start, half) = (NEXT_ADDRESS.fetch_add(bytes, Ordering::Relaxed), bytes / 2);
    let mut undo = Vec::new();
    for address in [start, start + half] {
        let handle = get("cuMemCreate", &[half, pointer(&mut placed_on::<4>(device)), 0]).or_else(
            |status| {
                undo.push(("cuMemUnmap", vec![start, address - start]));
                undo.drain(..)
                    .try_for_each(|(name, arguments)| call(name, &arguments))
                    .and(Err(status))
            },
        )?;
        call("cuMemMap", &[address, half, 0, handle, 0])?;
        call("cuMemRelease", &[handle])?;
        if retain {
            undo.push(("cuMemRelease", vec![get("cuMemRetainAllocationHandle", &[address])?]));
            call("cuMemUnmap", &[address, half])?;
        }
    }
    Ok(if retain { undo } else { vec![("cuMemUnmap", vec![start, bytes])] })
}

/// Captures what is put on a new stream, in global mode.
pub fn capture<T>(calls: impl FnOnce(u64) -> Outcome<T>) -> Outcome<(u64, T)> {
    let (stream, mut graph) = (get("cuStreamCreate", &[0])?, 0);
    call("cuStreamBeginCapture_v2", &[stream, 0])?;
    let result = calls(stream)?;
    call("cuStreamEndCapture", &[stream, pointer(&mut graph)])?;
    call("cuStreamDestroy_v2", &[stream]).map(|()| (graph, result))
}

fn run_once(graph: u64) -> Outcome {
    let executable = get("cuGraphInstantiateWithFlags", &[graph, 0])?;
    call("cuGraphLaunch", &[executable, 0])?;
    call("cuGraphExecDestroy", &[executable])
}

/// Threads that take and free memory for some rounds, then keep all they can get. Gives how many
/// blocks they keep.
pub fn race(context: u64, threads: u64, mib: u64, rounds: u64) -> Outcome<u64> {
    let take_all =
        || std::iter::from_fn(|| get("cuMemAlloc_v2", &[mib * MIB]).ok()).collect::<Vec<_>>();
    let run = || {
        call("cuCtxSetCurrent", &[context])?;
        for _ in 0..rounds {
            take_all().into_iter().try_for_each(|address| call("cuMemFree_v2", &[address]))?;
        }
        Ok(take_all().len() as u64)
    };
    thread::scope(|scope| {
        let racers: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        racers.into_iter().map(|racer| racer.join().expect("a thread that ends")).sum()
    })
}
