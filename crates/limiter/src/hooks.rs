//! Every driver function that the limiter intercepts, with its signature.

#![expect(unsafe_code, reason = "exports the driver's names")]

use core::ffi::{c_char, c_int, c_void};

use crate::compute::{self, KernelKey};
use crate::driver::types::{
    Address, AllocationProperties, Array, Context, Device, FlatArray, Graph, GraphExec,
    LaunchConfig, Location, Memory, MemoryV2, NvmlDevice, Opaque, Pointer, Pool, Stream,
};
use crate::driver::{Outcome, Status, Symbol, invoke};
use crate::lookup;
use crate::memory::{arrays, buffers, contexts, graphs, mappings, pools, view};
use crate::session::{self, Session};

pub struct Hook {
    pub original: &'static Symbol,
    pub replacement: *mut c_void,
}

// SAFETY: the pointer leads to code.
unsafe impl Sync for Hook {}

pub fn all() -> impl Iterator<Item = &'static Hook> {
    LOOKUP_HOOKS.iter().chain(CUDA_HOOKS).chain(NVML_HOOKS)
}

/// The program's call, ready to be passed on.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    original: &'a dyn Fn() -> Outcome,
    per_thread: bool,
}

impl Call<'_> {
    pub fn pass_on(self) -> Outcome {
        (self.original)()
    }

    /// A handle for the call's stream that means the same in every function, with or without
    /// `_ptsz`.
    fn stream(self, stream: Stream) -> Stream {
        if self.per_thread && stream == Stream::DEFAULT { Stream::PER_THREAD } else { stream }
    }
}

/// Defines hooks and a table of them. Each body runs inside the gate function, which passes it
/// `$given`.
macro_rules! hooks {
    ($table:ident: $library:ident, $gate:ident, |$call:ident, $given:pat_param|
     $($($name:ident)|+ : fn $arguments:tt => $body:expr;)*) => {
        $($(hooks!(@one $library, $gate, $call, $given, $name, $arguments, $body);)+)*
        static $table: &[Hook] =
            &[$($(Hook { original: &$name::ORIGINAL, replacement: $name as *mut c_void },)+)*];
    };
    (@one $library:ident, $gate:ident, $call:ident, $given:pat_param, $name:ident,
     ($($argument:ident: $type:ty),*), $body:expr) => {
        #[expect(non_snake_case)]
        mod $name {
            pub static ORIGINAL: super::Symbol =
                super::Symbol::new(&crate::driver::$library, concat!(stringify!($name), "\0"));
        }

        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $type),*) -> Status {
            crate::driver::$library.load();
            let $call = Call {
                original: &|| invoke!($library, $name::ORIGINAL, $($argument => $type),*),
                per_thread: stringify!($name).ends_with("_ptsz"),
            };
            $gate($call, |$given| $body).err().unwrap_or(Status::SUCCESS)
        }
    };
}

fn always(_: Call<'_>, body: impl FnOnce(()) -> Outcome) -> Outcome {
    body(())
}

fn if_cuda_is_limited(call: Call<'_>, body: impl FnOnce(&'static Session) -> Outcome) -> Outcome {
    session::current().or(Err(Status::NOT_PERMITTED))?.map_or_else(|| call.pass_on(), body)
}

fn if_nvml_is_limited(call: Call<'_>, body: impl FnOnce(&'static Session) -> Outcome) -> Outcome {
    session::current().or(Err(Status::NVML_NO_PERMISSION))?.map_or_else(|| call.pass_on(), body)
}

hooks! { LOOKUP_HOOKS: CUDA, always, |call, ()|
    cuGetProcAddress:
        fn(name: *const c_char, found: Pointer<*mut c_void>, version: c_int, flags: u64)
        => call.pass_on().map(|()| lookup::swap_for_hook(name, found));
    cuGetProcAddress_v2:
        fn(name: *const c_char, found: Pointer<*mut c_void>, version: c_int, flags: u64, why: Opaque)
        => call.pass_on().map(|()| lookup::swap_for_hook(name, found));
}

hooks! { NVML_HOOKS: NVML, if_nvml_is_limited, |call, session|
    nvmlDeviceGetMemoryInfo: fn(device: NvmlDevice, memory: Pointer<Memory>)
        => view::nvml(session, call, device, memory);
    nvmlDeviceGetMemoryInfo_v2: fn(device: NvmlDevice, memory: Pointer<MemoryV2>)
        => view::nvml_v2(session, call, device, memory);
}

hooks! { CUDA_HOOKS: CUDA, if_cuda_is_limited, |call, session|
    // This hook needs no body: its gate already fails the call if the limits cannot be read.
    cuInit: fn(flags: u32) => { let _ = session; call.pass_on() };
    cuDeviceTotalMem_v2: fn(total: Pointer<u64>, device: Device)
        => view::total(session, call, device, total);
    cuMemGetInfo_v2: fn(free: Pointer<u64>, total: Pointer<u64>)
        => view::free_and_total(session, call, free, total);

    cuDevicePrimaryCtxRetain: fn(context: Pointer<Context>, device: Device)
        => contexts::retain_primary(session, call, device, context);
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2: fn(device: Device)
        => contexts::release_primary(session, call, device);
    cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2: fn(device: Device)
        => contexts::reset_primary(session, call, device);
    cuCtxCreate_v2: fn(context: Pointer<Context>, flags: u32, device: Device)
        => contexts::create(session, call, device, context);
    cuCtxCreate_v3:
        fn(context: Pointer<Context>, limits: Opaque, count: c_int, flags: u32, device: Device)
        => contexts::create(session, call, device, context);
    cuCtxCreate_v4: fn(context: Pointer<Context>, parameters: Opaque, flags: u32, device: Device)
        => contexts::create(session, call, device, context);
    cuCtxDestroy | cuCtxDestroy_v2: fn(context: Context)
        => contexts::destroy(session, call, context);
    cuGreenCtxDestroy: fn(context: Opaque) => contexts::destroy_green(session, call);

    cuMemAlloc_v2: fn(address: Pointer<Address>, bytes: u64)
        => buffers::allocate(session, call, address, bytes);
    cuMemAllocManaged: fn(address: Pointer<Address>, bytes: u64, flags: u32)
        => buffers::allocate_managed(session, call, address, bytes);
    cuMemAllocPitch_v2:
        fn(address: Pointer<Address>, pitch: Pointer<u64>, width: u64, height: u64, element: u32)
        => buffers::allocate_pitched(session, call, address, pitch, width, height);
    cuMemFree_v2: fn(address: Address) => buffers::free(session, call, address);
    cuMemFreeAsync | cuMemFreeAsync_ptsz: fn(address: Address, stream: Stream)
        => buffers::free(session, call, address);

    cuArrayCreate_v2: fn(array: Pointer<Opaque>, shape: Pointer<FlatArray>)
        => arrays::create(session, call, array, shape.read().map(Array::from), 1);
    cuArray3DCreate_v2: fn(array: Pointer<Opaque>, shape: Pointer<Array>)
        => arrays::create(session, call, array, shape.read(), 1);
    cuMipmappedArrayCreate: fn(array: Pointer<Opaque>, shape: Pointer<Array>, levels: u32)
        => arrays::create(session, call, array, shape.read(), levels);
    cuArrayDestroy | cuMipmappedArrayDestroy: fn(array: Opaque)
        => arrays::destroy(session, call, array);

    cuMemCreate: fn(handle: Pointer<Opaque>, bytes: u64, placement: Pointer<AllocationProperties>, flags: u64)
        => mappings::create(session, call, handle, bytes, placement);
    cuMemRetainAllocationHandle: fn(handle: Pointer<Opaque>, address: Address)
        => mappings::retain(session, call, handle, address);
    cuMemRelease: fn(handle: Opaque) => mappings::release(session, call, handle);
    cuMemMap: fn(address: Address, bytes: u64, offset: u64, handle: Opaque, flags: u64)
        => mappings::map(session, call, address, bytes, handle);
    cuMemUnmap: fn(address: Address, bytes: u64)
        => mappings::unmap(session, call, address, bytes);

    cuMemPoolCreate: fn(pool: Pointer<Pool>, placement: Pointer<AllocationProperties>)
        => pools::create(session, call, pool, placement);
    cuMemGetDefaultMemPool | cuMemGetMemPool: fn(pool: Pointer<Pool>, location: Pointer<Location>, kind: i32)
        => pools::adopt(session, call, pool, (location.read(), kind));
    cuMemPoolDestroy: fn(pool: Pool) => pools::destroy(session, call, pool);
    cuMemPoolTrimTo: fn(pool: Pool, bytes_to_keep: u64) => pools::trim(session, call);
    cuDeviceGraphMemTrim: fn(device: Device) => pools::trim(session, call);
    cuMemAllocAsync | cuMemAllocAsync_ptsz:
        fn(address: Pointer<Address>, bytes: u64, stream: Stream)
        => pools::allocate(session, call, address, bytes, None, call.stream(stream));
    cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz:
        fn(address: Pointer<Address>, bytes: u64, pool: Pool, stream: Stream)
        => pools::allocate(session, call, address, bytes, Some(pool), call.stream(stream));

    cuGraphInstantiate | cuGraphInstantiate_v2:
        fn(made: Pointer<GraphExec>, graph: Graph, faulty: Opaque, log: Opaque, log_bytes: u64)
        => graphs::instantiate(session, call, made, graph);
    cuGraphInstantiateWithFlags: fn(made: Pointer<GraphExec>, graph: Graph, flags: u64)
        => graphs::instantiate(session, call, made, graph);
    cuGraphInstantiateWithParams | cuGraphInstantiateWithParams_ptsz:
        fn(made: Pointer<GraphExec>, graph: Graph, parameters: Opaque)
        => graphs::instantiate(session, call, made, graph);
    cuGraphExecDestroy: fn(graph: GraphExec) => graphs::destroy(session, call, graph);
    cuGraphUpload | cuGraphUpload_ptsz: fn(graph: GraphExec, stream: Stream)
        => graphs::upload(session, call, graph, call.stream(stream));
    cuGraphLaunch | cuGraphLaunch_ptsz: fn(graph: GraphExec, stream: Stream) => {
        let stream = call.stream(stream);
        let launch = || compute::launch(session, call, KernelKey::graph(graph), stream);
        graphs::launch(session, graph, stream, launch)
    };

    cuLaunchKernel | cuLaunchKernel_ptsz: fn(
        function: Opaque, x: u32, y: u32, z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Stream, parameters: Opaque, extra: Opaque
    ) => compute::launch(session, call, KernelKey::kernel(function, [x, y, z]), call.stream(stream));
    cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz: fn(
        function: Opaque, x: u32, y: u32, z: u32, block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Stream, parameters: Opaque
    ) => compute::launch(session, call, KernelKey::kernel(function, [x, y, z]), call.stream(stream));
    cuLaunchKernelEx | cuLaunchKernelEx_ptsz:
        fn(config: Pointer<LaunchConfig>, function: Opaque, parameters: Opaque, extra: Opaque) => {
        let Some(LaunchConfig { grid, stream, .. }) = config.read() else { return call.pass_on() };
        compute::launch(session, call, KernelKey::kernel(function, grid), call.stream(stream))
    };
}
