//! Keeps a card busy.

use std::thread;
use std::time::Duration;

use crate::api::{Outcome, call, get, pointer};
use crate::{Words, memory};

/// Nanoseconds on the clock that the stand-in uses.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is ours to write.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

pub fn launch(by: &str, kernel: u64, blocks: u64, stream: u64) -> Outcome {
    match by {
        "ex" => {
            let mut config = [1 << 32 | blocks, 1 << 32 | 1, 1 << 32 | 1, 0, stream, 0, 0];
            call("cuLaunchKernelEx", &[pointer(&mut config), kernel])
        }
        "cooperative" => {
            call("cuLaunchCooperativeKernel", &[kernel, blocks, 1, 1, 1, 1, 1, 0, stream])
        }
        _ => call("cuLaunchKernel", &[kernel, blocks, 1, 1, 1, 1, 1, 0, stream]),
    }
}

/// Runs steps of `per-step` kernels until `ms` have passed, with one step queued behind the one
/// that runs. Gives the instant at which it began.
pub fn run(words: &Words<'_>) -> Outcome<u64> {
    let kernel = get("standInKernel", &[words.option("us", 1000) * 1000, 0])?;
    let (blocks, per_step) = (words.option("blocks", 1), words.option("per-step", 50));
    let (gap, rest) = (words.option("gap-us", 0), words.option("rest-us", 0));
    let by = words.text("by").unwrap_or("kernel");
    let streams = match words.option("streams", 0) {
        0 => vec![0],
        count => (0..count).map(|_| get("cuStreamCreate", &[1])).collect::<Outcome<_>>()?,
    };
    let step = |streams: &[u64]| {
        streams.iter().cycle().take(per_step as usize).try_for_each(|&stream| {
            thread::sleep(Duration::from_micros(gap));
            launch(by, kernel, blocks, stream)
        })
    };
    let graph = (by == "graph").then(|| {
        let (graph, ()) = memory::capture(|stream| step(&[stream]))?;
        get("cuGraphInstantiateWithFlags", &[graph, 0])
    });
    let graph = graph.transpose()?;
    let mut events = [get("cuEventCreate", &[0])?, get("cuEventCreate", &[0])?];
    let began = now();
    while now() < began + words.option("ms", 1000) * 1_000_000 {
        graph.map_or_else(|| step(&streams), |graph| call("cuGraphLaunch", &[graph, 0]))?;
        call("cuEventRecord", &[events[0], streams[0]])?;
        events.reverse();
        call("cuEventSynchronize", &[events[0]])?;
        thread::sleep(Duration::from_micros(rest));
    }
    call("cuCtxSynchronize", &[]).map(|()| began)
}

/// Captures for longer than the limiter's own thread sleeps, while earlier launches await their
/// measurement and another thread launches and allocates from a pool.
pub fn capture_amid_work(context: u64) -> Outcome {
    let kernel = get("standInKernel", &[1_000_000, 0])?;
    let other_stream = get("cuStreamCreate", &[1])?;
    let other_work = || {
        call("cuCtxSetCurrent", &[context])?;
        (0..30).try_for_each(|_| launch("kernel", kernel, 1, other_stream))?;
        call("cuMemFreeAsync", &[get("cuMemAllocAsync", &[1 << 20, other_stream])?, other_stream])
    };
    other_work()?;
    let (graph, ()) = memory::capture(|stream| {
        (0..30).try_for_each(|_| launch("kernel", kernel, 1, stream))?;
        call("cuMemFreeAsync", &[get("cuMemAllocAsync", &[1 << 20, stream])?, stream])?;
        thread::scope(|scope| scope.spawn(other_work).join().expect("a thread that ends"))?;
        thread::sleep(Duration::from_millis(1200));
        Ok(())
    })?;
    call("cuGraphLaunch", &[get("cuGraphInstantiateWithFlags", &[graph, 0])?, 0])
}
