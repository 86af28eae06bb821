//! The limiter's own calls to CUDA. All of these functions exist in CUDA 11.4.

use alloc::string::String;
use alloc::vec::Vec;
use alloc::{format, vec};
use core::ffi::c_int;
use core::ptr;

use super::types::{
    Address, AllocationNode, Context, Device, Event, Graph, GraphExec, GraphNode, Pool, Stream,
};
use super::{Outcome, fetch, imports};

imports! { CUDA:
    fn cuCtxGetCurrent(context: &mut Context);
    fn cuCtxGetDevice(device: &mut Device);
    fn cuCtxPopCurrent_v2(context: &mut Context);
    fn cuCtxPushCurrent_v2(context: Context);
    fn cuDeviceGetCount(count: &mut c_int);
    fn cuDeviceGetDefaultMemPool(pool: &mut Pool, device: Device);
    fn cuDeviceGetGraphMemAttribute(device: Device, attribute: c_int, value: &mut u64);
    fn cuDeviceGetMemPool(pool: &mut Pool, device: Device);
    fn cuDeviceGetUuid(uuid: &mut [u8; 16], device: Device);
    fn cuDevicePrimaryCtxGetState(device: Device, flags: &mut u32, active: &mut c_int);
    fn cuEventCreate(event: &mut Event, flags: u32);
    fn cuEventElapsedTime(milliseconds: &mut f32, start: Event, end: Event);
    fn cuGraphChildGraphNodeGetGraph(node: GraphNode, graph: &mut Graph);
    fn cuGraphGetNodes(graph: Graph, nodes: *mut GraphNode, count: &mut usize);
    fn cuGraphMemAllocNodeGetParams(node: GraphNode, parameters: &mut AllocationNode);
    fn cuGraphMemFreeNodeGetParams(node: GraphNode, address: &mut Address);
    fn cuGraphNodeGetType(node: GraphNode, kind: &mut c_int);
    fn cuMemPoolGetAttribute(pool: Pool, attribute: c_int, value: &mut u64);
    fn cuStreamGetCtx(stream: Stream, context: &mut Context);
    fn cuStreamIsCapturing(stream: Stream, status: &mut c_int);
    fn cuThreadExchangeStreamCaptureMode(mode: &mut c_int);

    pub fn cuCtxDestroy_v2(context: Context);
    pub fn cuDeviceGraphMemTrim(device: Device);
    pub fn cuDevicePrimaryCtxRelease_v2(device: Device);
    pub fn cuEventDestroy_v2(event: Event);
    pub fn cuEventQuery(event: Event);
    pub fn cuEventRecord(event: Event, stream: Stream);
    pub fn cuGraphUpload(graph: GraphExec, stream: Stream);
    pub fn cuMemFreeAsync(address: Address, stream: Stream);
    pub fn cuMemFree_v2(address: Address);
    pub fn cuMemPoolTrimTo(pool: Pool, bytes_to_keep: u64);
}

/// Runs calls in relaxed capture mode. Otherwise they would invalidate a stream capture in this or
/// another thread.
pub fn with_relaxed_capture<T>(calls: impl FnOnce() -> T) -> T {
    const RELAXED: c_int = 2;
    let mut mode = RELAXED;
    let exchanged = cuThreadExchangeStreamCaptureMode(&mut mode).is_ok();
    let result = calls();
    if exchanged {
        let _ = cuThreadExchangeStreamCaptureMode(&mut mode);
    }
    result
}

/// Runs calls with a context current.
pub fn with_context<T>(context: Context, calls: impl FnOnce() -> T) -> Outcome<T> {
    if current_context() == Ok(context) {
        return Ok(calls());
    }
    cuCtxPushCurrent_v2(context)?;
    let result = calls();
    fetch(cuCtxPopCurrent_v2).map(|_| result)
}

pub fn current_context() -> Outcome<Context> {
    fetch(cuCtxGetCurrent)
}

pub fn current_device() -> Outcome<Device> {
    fetch(cuCtxGetDevice)
}

pub fn context_of(stream: Stream) -> Outcome<Context> {
    fetch(|context| cuStreamGetCtx(stream, context))
}

pub fn device_of(stream: Stream) -> Outcome<Device> {
    match stream {
        Stream::DEFAULT | Stream::LEGACY | Stream::PER_THREAD => current_device(),
        _ => with_context(context_of(stream)?, current_device)?,
    }
}

/// Whether work on a stream is being captured into a graph, or discarded, instead of running on the
/// card.
pub fn is_capturing(stream: Stream) -> bool {
    !matches!(stream, Stream::DEFAULT | Stream::LEGACY)
        && fetch(|status| cuStreamIsCapturing(stream, status)) != Ok(0)
}

/// A card's UUID, as NVML writes it.
pub fn uuid(device: Device) -> Outcome<String> {
    let digits = u128::from_be_bytes(fetch(|uuid| cuDeviceGetUuid(uuid, device))?);
    let mut text = format!("GPU-{digits:032x}");
    [24, 20, 16, 12].into_iter().for_each(|place| text.insert(place, '-'));
    Ok(text)
}

pub fn primary_context_is_active(device: Device) -> bool {
    fetch(|active| cuDevicePrimaryCtxGetState(device, &mut 0, active)).is_ok_and(|it| it != 0)
}

pub fn new_event() -> Outcome<Event> {
    fetch(|event| cuEventCreate(event, 0))
}

/// Nanoseconds from one finished event to another.
pub fn elapsed(start: Event, end: Event) -> Outcome<i64> {
    fetch(|span| cuEventElapsedTime(span, start, end)).map(|span| (f64::from(span) * 1e6) as i64)
}

pub fn current_pool(device: Device) -> Outcome<Pool> {
    fetch(|pool| cuDeviceGetMemPool(pool, device))
}

/// The card whose default pool this is.
pub fn device_with_default(pool: Pool) -> Option<Device> {
    (0..fetch(cuDeviceGetCount).ok()?)
        .find(|&device| fetch(|found| cuDeviceGetDefaultMemPool(found, device)) == Ok(pool))
}

pub fn pool_reserved_bytes(pool: Pool) -> Outcome<u64> {
    const RESERVED_MEM_CURRENT: c_int = 5;
    fetch(|bytes| cuMemPoolGetAttribute(pool, RESERVED_MEM_CURRENT, bytes))
}

pub fn pool_used_bytes(pool: Pool) -> Outcome<u64> {
    const USED_MEM_CURRENT: c_int = 7;
    fetch(|bytes| cuMemPoolGetAttribute(pool, USED_MEM_CURRENT, bytes))
}

pub fn graph_reserved_bytes(device: Device) -> Outcome<u64> {
    const RESERVED_MEM_CURRENT: c_int = 2;
    fetch(|bytes| cuDeviceGetGraphMemAttribute(device, RESERVED_MEM_CURRENT, bytes))
}

/// What a graph's node does with memory.
pub enum Node {
    Allocates(AllocationNode),
    Frees(Address),
    Holds(Graph),
    Other,
}

pub fn nodes(graph: Graph) -> Outcome<Vec<Node>> {
    const CHILD_GRAPH: c_int = 4;
    const MEM_ALLOC: c_int = 10;
    const MEM_FREE: c_int = 11;
    let mut count = fetch(|count| cuGraphGetNodes(graph, ptr::null_mut(), count))?;
    let mut nodes = vec![GraphNode::default(); count];
    if count > 0 {
        cuGraphGetNodes(graph, nodes.as_mut_ptr(), &mut count)?;
    }
    let describe = |node| match fetch(|kind| cuGraphNodeGetType(node, kind))? {
        CHILD_GRAPH => fetch(|it| cuGraphChildGraphNodeGetGraph(node, it)).map(Node::Holds),
        MEM_ALLOC => fetch(|it| cuGraphMemAllocNodeGetParams(node, it)).map(Node::Allocates),
        MEM_FREE => fetch(|it| cuGraphMemFreeNodeGetParams(node, it)).map(Node::Frees),
        _ => Ok(Node::Other),
    };
    Ok(nodes.into_iter().map(|node| describe(node).unwrap_or(Node::Other)).collect())
}
