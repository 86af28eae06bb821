//! CUDA's functions. Structs are read as arrays of words, at the offsets that `cuda.h` gives them.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use crate::driver::{self, CURRENT, Driver, device_of, with};
use crate::graphs::Node;
use crate::streams::{CAPTURE_MODE, Event, Kernel, PER_THREAD, Stream};
use crate::{INVALID_VALUE, Outcome, now};

/// Exports functions, each with the CUDA version that brought it. `-> T` stands for a first
/// parameter that the result is written to. A second name is the variant for per-thread streams.
macro_rules! exports {
    ($($since:literal $name:ident $(/ $per_thread:ident($stream:ident))?:
       fn $arguments:tt $(-> $result:ty)? = $body:expr;)*) => {
        $(
            exports!(@one $name $arguments [$($result)?] $body);
            exports!(@per_thread [$($per_thread $stream)?] $arguments [$($result)?] $body);
        )*

        fn exported() -> Vec<(&'static str, i32, *const c_void)> {
            vec![$(
                (stringify!($name), $since, $name as *const c_void),
                $((stringify!($per_thread), $since, $per_thread as *const c_void),)?
            )*]
        }
    };
    (@per_thread [] $($rest:tt)*) => {};
    (@per_thread [$name:ident $stream:ident] $arguments:tt $result:tt $body:expr) => {
        exports!(@one $name $arguments $result {
            let $stream = if $stream == 0 { PER_THREAD } else { $stream };
            $body
        });
    };
    (@one $name:ident ($($argument:tt: $type:ty),*) [] $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> i32 {
            let outcome: Outcome = $body;
            outcome.err().unwrap_or(0)
        }
    };
    (@one $name:ident ($($argument:tt: $type:ty),*) [$result:ty] $body:expr) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(result: &mut $result, $($argument: $type),*) -> i32 {
            let outcome: Outcome<$result> = $body;
            outcome.map(|value| *result = value).err().unwrap_or(0)
        }
    };
}

exports! {
    2000 cuInit: fn(_: u32) = driver::start();
    11030 cuGetProcAddress: fn(name: *const c_char, found: &mut *const c_void, version: i32, flags: u64)
        = find(name, version, flags).map(|it| *found = it);
    12000 cuGetProcAddress_v2:
        fn(name: *const c_char, found: &mut *const c_void, version: i32, flags: u64, _: u64)
        = find(name, version, flags).map(|it| *found = it);
    2000 cuDeviceGetCount: fn() -> i32 = with(|it| Ok(it.devices.len() as i32));
    9020 cuDeviceGetUuid: fn(device: i32) -> [u8; 16] = with(|it| uuid(&it.device(device)?.card.uuid));
    3020 cuDeviceTotalMem_v2: fn(device: i32) -> u64 = with(|it| Ok(it.device(device)?.card.bytes));
    3020 cuMemGetInfo_v2: fn(total: &mut u64) -> u64 = with(|it| {
        let card = it.devices[device_of(it.active_context()?)].card;
        *total = card.bytes;
        Ok(card.bytes - card.used())
    });

    7000 cuDevicePrimaryCtxRetain: fn(device: i32) -> u64 = with(|it| it.retain_primary(device));
    11000 cuDevicePrimaryCtxRelease_v2: fn(device: i32) = with(|it| it.release_primary(device));
    11000 cuDevicePrimaryCtxReset_v2: fn(device: i32) = with(|it| it.reset_primary(device));
    7000 cuDevicePrimaryCtxGetState: fn(device: i32, _: &mut u32, active: &mut i32) = with(|it| {
        let context = it.device(device)?.primary;
        *active = it.is_active(context).into();
        Ok(())
    });
    3020 cuCtxCreate_v2: fn(_: u32, device: i32) -> u64 = with(|it| it.create_context(device));
    12050 cuCtxCreate_v4: fn(_: u64, _: u32, device: i32) -> u64 = with(|it| it.create_context(device));
    4000 cuCtxDestroy_v2: fn(context: u64) = with(|it| it.destroy_context(context))
        .map(|()| if CURRENT.get() == context { driver::pop(); });
    4000 cuCtxSetCurrent: fn(context: u64) = driver::started().map(|()| CURRENT.set(context));
    4000 cuCtxGetCurrent: fn() -> u64 = driver::started().map(|()| CURRENT.get());
    4000 cuCtxPushCurrent_v2: fn(context: u64) = driver::started().map(|()| driver::push(context));
    4000 cuCtxPopCurrent_v2: fn() -> u64 = driver::current().map(|_| driver::pop());
    2000 cuCtxGetDevice: fn() -> i32 = driver::current().map(|it| device_of(it) as i32);
    2000 cuCtxSynchronize: fn() = with(Driver::synchronize).map(wait_until);

    3020 cuMemAlloc_v2: fn(bytes: u64) -> u64 = with(|it| it.allocate(bytes));
    // Managed memory stays on the host until it is touched, and nothing here touches it.
    6000 cuMemAllocManaged: fn(_: u64, _: u32) -> u64 = with(|it| it.allocate(0));
    3020 cuMemAllocPitch_v2: fn(pitch: &mut u64, width: u64, height: u64, _: u32) -> u64 = with(|it| {
        *pitch = width.next_multiple_of(512);
        it.allocate(*pitch * height)
    });
    3020 cuMemFree_v2: fn(address: u64) = with(|it| it.free(address));
    3020 cuArrayCreate_v2: fn(shape: &[u64; 3]) -> u64 = array([shape[0], shape[1], 1], shape[2], 1);
    3020 cuArray3DCreate_v2: fn(shape: &[u64; 4]) -> u64
        = array([shape[0], shape[1], shape[2]], shape[3], 1);
    5000 cuMipmappedArrayCreate: fn(shape: &[u64; 4], levels: u32) -> u64
        = array([shape[0], shape[1], shape[2]], shape[3], levels);
    2000 cuArrayDestroy: fn(array: u64) = with(|it| it.free(array));
    5000 cuMipmappedArrayDestroy: fn(array: u64) = with(|it| it.free(array));

    10020 cuMemCreate: fn(bytes: u64, properties: &[u32; 4], _: u64) -> u64
        = with(|it| it.create_physical(properties[3] as usize, bytes));
    10020 cuMemRelease: fn(handle: u64) = with(|it| it.let_go_of(handle));
    10020 cuMemMap: fn(address: u64, _: u64, _: u64, handle: u64, _: u64)
        = with(|it| it.refer_to(handle).map(|_| it.mapped.extend([(address, handle)])));
    10020 cuMemUnmap: fn(address: u64, bytes: u64) = with(|it| it.unmap(address, bytes));
    11000 cuMemRetainAllocationHandle: fn(address: u64) -> u64
        = with(|it| it.refer_to(*it.mapped.get(&address).ok_or(INVALID_VALUE)?));

    11020 cuDeviceGetDefaultMemPool: fn(device: i32) -> u64 = with(|it| Ok(it.device(device)?.default_pool));
    11020 cuDeviceGetMemPool: fn(device: i32) -> u64 = with(|it| Ok(it.device(device)?.default_pool));
    13000 cuMemGetDefaultMemPool: fn(location: &[u32; 2], _: i32) -> u64
        = with(|it| Ok(it.create_pool(location[1] as usize)));
    11020 cuMemPoolCreate: fn(properties: &[u32; 4]) -> u64
        = with(|it| Ok(it.create_pool(properties[3] as usize)));
    11020 cuMemPoolDestroy: fn(pool: u64) = with(|it| {
        it.trim_pool(pool, 0);
        it.pools.remove(&pool).map(drop).ok_or(INVALID_VALUE)
    });
    11020 cuMemPoolTrimTo: fn(pool: u64, keep: u64)
        = with(|it| it.forbid_during_capture().map(|()| it.trim_pool(pool, keep)));
    11020 cuMemPoolSetAttribute: fn(pool: u64, attribute: i32, value: &u64) = with(|it| {
        (attribute == 4).then(|| it.pool(pool).threshold = *value).ok_or(INVALID_VALUE)
    });
    11020 cuMemPoolGetAttribute: fn(pool: u64, attribute: i32, value: &mut u64) = with(|it| {
        it.forbid_during_capture()?;
        *value = match attribute {
            5 => it.pool(pool).reserved,
            7 => it.pool(pool).used,
            _ => return Err(INVALID_VALUE),
        };
        Ok(())
    });
    11020 cuMemAllocAsync / cuMemAllocAsync_ptsz(stream): fn(bytes: u64, stream: u64) -> u64
        = with(|it| it.allocate_async(bytes, None, stream));
    11020 cuMemAllocFromPoolAsync / cuMemAllocFromPoolAsync_ptsz(stream):
        fn(bytes: u64, pool: u64, stream: u64) -> u64
        = with(|it| it.allocate_async(bytes, Some(pool), stream));
    11020 cuMemFreeAsync / cuMemFreeAsync_ptsz(stream): fn(address: u64, stream: u64)
        = with(|it| it.submit(stream, Node::Free { address }));

    2000 cuStreamCreate: fn(_: u32) -> u64 = with(|it| {
        let (handle, context) = (it.handle(), it.active_context()?);
        it.streams.insert(handle, Stream { context, ..Stream::default() });
        Ok(handle)
    });
    4000 cuStreamDestroy_v2: fn(stream: u64)
        = with(|it| it.streams.remove(&stream).map(drop).ok_or(INVALID_VALUE));
    9020 cuStreamGetCtx: fn(stream: u64, context: &mut u64)
        = with(|it| it.stream(stream).map(|stream| *context = stream.context));
    10000 cuStreamIsCapturing: fn(stream: u64, status: &mut i32)
        = with(|it| it.stream(stream).map(|stream| *status = stream.capture.is_some().into()));
    10010 cuStreamBeginCapture_v2 / cuStreamBeginCapture_v2_ptsz(stream): fn(stream: u64, _: i32)
        = with(|it| it.begin_capture(stream));
    10000 cuStreamEndCapture / cuStreamEndCapture_ptsz(stream): fn(stream: u64, graph: &mut u64)
        = with(|it| it.end_capture(stream)).map(|captured| *graph = captured);
    10010 cuThreadExchangeStreamCaptureMode: fn(mode: &mut i32)
        = driver::started().map(|()| *mode = CAPTURE_MODE.replace(*mode));

    2000 cuEventCreate: fn(_: u32) -> u64 = with(|it| {
        let (handle, context) = (it.handle(), it.active_context()?);
        it.events.insert(handle, Event { context, at: None });
        Ok(handle)
    });
    4000 cuEventDestroy_v2: fn(event: u64) = with(|it| {
        it.event(event);
        it.events.remove(&event).map(drop).ok_or(INVALID_VALUE)
    });
    2000 cuEventRecord / cuEventRecord_ptsz(stream): fn(event: u64, stream: u64)
        = with(|it| it.record(event, stream));
    2000 cuEventQuery: fn(event: u64) = with(|it| it.finished(event)).map(drop);
    2000 cuEventSynchronize: fn(event: u64) = with(|it| Ok(it.event(event).at.unwrap_or(0))).map(wait_until);
    2000 cuEventElapsedTime: fn(start: u64, end: u64) -> f32
        = with(|it| Ok((it.finished(end)? as i64 - it.finished(start)? as i64) as f32 / 1e6));

    4000 cuLaunchKernel / cuLaunchKernel_ptsz(stream):
        fn(function: u64, x: u32, y: u32, z: u32, _: u32, _: u32, _: u32, _: u32, stream: u64, _: u64, _: u64)
        = launch(function, [x, y, z], stream);
    9000 cuLaunchCooperativeKernel / cuLaunchCooperativeKernel_ptsz(stream):
        fn(function: u64, x: u32, y: u32, z: u32, _: u32, _: u32, _: u32, _: u32, stream: u64, _: u64)
        = launch(function, [x, y, z], stream);
    11060 cuLaunchKernelEx: fn(config: &[u32; 10], function: u64, _: u64, _: u64)
        = launch(function, [config[0], config[1], config[2]], u64::from(config[9]) << 32 | u64::from(config[8]));

    10000 cuGraphCreate: fn(_: u32) -> u64 = with(|it| Ok(it.create_graph(Vec::new())));
    11040 cuGraphAddMemAllocNode: fn(graph: u64, _: u64, _: u64, parameters: &mut [u64; 15]) -> u64 = with(|it| {
        let (device, bytes, address) = ((parameters[1] >> 32) as usize, parameters[13], it.handle());
        parameters[14] = address;
        it.add_node(graph, Node::Allocate { device, address, bytes })
    });
    10000 cuGraphGetNodes: fn(graph: u64, list: *mut u64, count: &mut usize)
        = with(|it| it.graph(graph).map(|nodes| copy_out(nodes, list, count)));
    10000 cuGraphNodeGetType: fn(node: u64, kind: &mut i32) = with(|it| {
        *kind = match it.nodes[&node] {
            Node::Kernel { .. } => 0,
            Node::Allocate { .. } => 10,
            Node::Free { .. } => 11,
        };
        Ok(())
    });
    11040 cuGraphMemAllocNodeGetParams: fn(node: u64, parameters: &mut [u64; 15]) = with(|it| {
        let Node::Allocate { device, address, bytes } = it.nodes[&node] else { return Err(INVALID_VALUE) };
        [parameters[1], parameters[13], parameters[14]] = [(device as u64) << 32 | 1, bytes, address];
        Ok(())
    });
    11040 cuGraphMemFreeNodeGetParams: fn(node: u64, freed: &mut u64) = with(|it| {
        let Node::Free { address } = it.nodes[&node] else { return Err(INVALID_VALUE) };
        *freed = address;
        Ok(())
    });
    11040 cuGraphInstantiateWithFlags: fn(graph: u64, _: u64) -> u64
        = with(|it| it.graph(graph).cloned().map(|nodes| it.create_graph(nodes)));
    10000 cuGraphExecDestroy: fn(graph: u64)
        = with(|it| it.graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE));
    11010 cuGraphUpload: fn(graph: u64, _: u64) = with(|it| it.upload(graph)).map(drop);
    10000 cuGraphLaunch / cuGraphLaunch_ptsz(stream): fn(graph: u64, stream: u64)
        = with(|it| it.launch_graph(graph, stream));
    11040 cuDeviceGraphMemTrim: fn(device: i32) = with(|it| it.trim_graph_memory(device));
    11040 cuDeviceGetGraphMemAttribute: fn(device: i32, attribute: i32, value: &mut u64) = with(|it| {
        it.forbid_during_capture()?;
        *value = it.device(device)?.graph_bytes;
        (attribute == 2).then_some(()).ok_or(INVALID_VALUE)
    });

    // Ours: in place of loading a module, and what only the card itself could tell.
    0 standInKernel: fn(wave: u64, unloaded_bytes: u64) -> u64 = with(|it| {
        let handle = it.handle();
        it.kernels.insert(handle, Kernel { wave, unloaded_bytes });
        Ok(handle)
    });
    0 standInPeakBytes: fn(device: i32) -> u64
        = with(|it| Ok(it.device(device)?.card.shared.peak.load(Ordering::SeqCst)));
    0 standInBusy: fn(device: i32, from: u64, to: u64) -> u64
        = with(|it| Ok(it.device(device)?.timeline.busy(from, to)));
}

/// The newest function of this base name that the version knows.
fn find(name: *const c_char, version: i32, flags: u64) -> Outcome<*const c_void> {
    const PER_THREAD_FLAG: u64 = 2;
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_str().or(Err(INVALID_VALUE))?;
    let fits = |(export, since, _): &(&str, i32, _)| {
        export.split('_').next() == Some(name)
            && *since <= version
            && (flags & PER_THREAD_FLAG != 0 || !export.ends_with("_ptsz"))
    };
    let best = exported().into_iter().filter(fits).max_by_key(|it| (it.1, it.0.len()));
    Ok(best.map_or(std::ptr::null(), |it| it.2))
}

fn uuid(text: &str) -> Outcome<[u8; 16]> {
    let digits = text.trim_start_matches("GPU-").replace('-', "");
    u128::from_str_radix(&digits, 16).map(u128::to_be_bytes).or(Err(INVALID_VALUE))
}

/// Only floats, with rows padded to 64 elements. `format` is the word that holds the channels too.
fn array([width, height, depth]: [u64; 3], format: u64, levels: u32) -> Outcome<u64> {
    let level =
        |it: u32| (width >> it).next_multiple_of(64) * (height >> it) * (depth >> it).max(1);
    let elements: u64 = (0..levels).map(level).sum();
    assert_eq!(format as u32, 0x20);
    with(|it| it.allocate(elements * 4 * (format >> 32)))
}

fn launch(function: u64, grid: [u32; 3], stream: u64) -> Outcome {
    with(|it| {
        let time = it.kernel_time(function, grid.into_iter().map(u64::from).product(), stream)?;
        it.submit(stream, Node::Kernel { time })
    })
}

fn copy_out(nodes: &[u64], list: *mut u64, count: &mut usize) {
    *count = if list.is_null() { nodes.len() } else { nodes.len().min(*count) };
    if !list.is_null() {
        // SAFETY: the caller's list has room for that many.
        unsafe { list.copy_from(nodes.as_ptr(), *count) };
    }
}

fn wait_until(instant: u64) {
    thread::sleep(Duration::from_nanos(instant.saturating_sub(now())));
}
