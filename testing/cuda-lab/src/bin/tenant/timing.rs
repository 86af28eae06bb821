//! Times calls, for the benchmark.

use crate::api::{Outcome, function, get, pointer};
use crate::work::now;

const BURSTS: usize = 501;
const CALLS: u64 = 1000;

/// The median over many bursts of the nanoseconds that one round takes.
fn median(mut round: impl FnMut() -> Outcome) -> Outcome<u64> {
    let mut burst = |_| {
        let began = now();
        (0..CALLS).try_for_each(|_| round()).map(|()| (now() - began) / CALLS)
    };
    let mut times = (0..BURSTS).map(&mut burst).collect::<Outcome<Vec<_>>>()?;
    times.sort_unstable();
    Ok(times[BURSTS / 2])
}

pub fn launch(own_stream: bool) -> Outcome<u64> {
    let (launch, kernel) = (function("cuLaunchKernel"), get("standInKernel", &[0, 0])?);
    let stream = if own_stream { get("cuStreamCreate", &[1])? } else { 0 };
    median(|| launch.call(&[kernel, 1, 1, 1, 1, 1, 1, 0, stream]))
}

pub fn allocate_and_free(live: u64) -> Outcome<u64> {
    let (allocate, free) = (function("cuMemAlloc_v2"), function("cuMemFree_v2"));
    let mut address = 0_u64;
    (0..live).try_for_each(|_| allocate.call(&[pointer(&mut address), 4096]))?;
    median(|| allocate.call(&[pointer(&mut address), 4096]).and_then(|()| free.call(&[address])))
}
