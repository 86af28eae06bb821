//! The types of `cuda.h` and `nvml.h` (CUDA 13.5). A struct that we only read ends at the last
//! field that we need.

use core::ffi::c_int;

/// A `CUresult` or an `nvmlReturn_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(c_int);

pub type Outcome<T = ()> = Result<T, Status>;

impl Status {
    pub const SUCCESS: Self = Self(0);
    pub const OUT_OF_MEMORY: Self = Self(2);
    pub const NOT_FOUND: Self = Self(500);
    pub const NOT_READY: Self = Self(600);
    pub const NOT_PERMITTED: Self = Self(800);
    pub const NVML_NO_PERMISSION: Self = Self(4);
    pub const NVML_INSUFFICIENT_SIZE: Self = Self(7);
    pub const NVML_FUNCTION_NOT_FOUND: Self = Self(13);

    pub fn outcome(self) -> Outcome {
        if self == Self::SUCCESS { Ok(()) } else { Err(self) }
    }
}

/// A pointer that the program has passed to a hook. The program guarantees that it is valid, as it
/// would to the driver.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Pointer<T>(*mut T);

impl<T: Copy> Pointer<T> {
    pub fn read(self) -> Option<T> {
        // SAFETY: only the program makes a `Pointer`, and it is null or leads to a `T`.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// Changes a result that the driver has written.
    pub fn update(self, change: impl FnOnce(T) -> T) {
        if let Some(value) = self.read() {
            // SAFETY: as in `read`.
            unsafe { self.0.write_unaligned(change(value)) };
        }
    }
}

macro_rules! handles {
    ($($name:ident),*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub u64);
    )*};
}

handles!(Context, Event, Graph, GraphExec, GraphNode, NvmlDevice, Pool, Stream);

impl Stream {
    /// The legacy default stream, or the thread's own in a `_ptsz` function.
    pub const DEFAULT: Self = Self(0);
    pub const LEGACY: Self = Self(1);
    pub const PER_THREAD: Self = Self(2);
}

/// A card's ordinal in this process.
pub type Device = c_int;
/// A `CUdeviceptr`.
pub type Address = u64;
/// A pointer or handle that we only pass on, or use as a key.
pub type Opaque = u64;

/// `CUmemLocation`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Location {
    kind: c_int,
    id: c_int,
}

impl Location {
    pub fn device(self) -> Option<Device> {
        const DEVICE: c_int = 1;
        const PART_OF_DEVICE: c_int = 6;
        match self.kind {
            DEVICE => Some(self.id),
            PART_OF_DEVICE => Some(self.id & 0xff),
            _ => None,
        }
    }
}

/// The fields with which both `CUmemAllocationProp` and `CUmemPoolProps` begin.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct AllocationProperties {
    kinds: [c_int; 2],
    pub location: Location,
}

impl AllocationProperties {
    pub fn kind(self) -> c_int {
        self.kinds[0]
    }
}

/// `CUDA_MEM_ALLOC_NODE_PARAMS`
#[derive(Default)]
#[repr(C)]
pub struct AllocationNode {
    pub placement: AllocationProperties,
    rest_of_pool_properties: [u64; 9],
    access: [u64; 2],
    pub bytes: u64,
    pub address: Address,
}

/// `CUlaunchConfig`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct LaunchConfig {
    pub grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    pub stream: Stream,
}

/// `CUDA_ARRAY_DESCRIPTOR`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FlatArray {
    pub width: u64,
    pub height: u64,
    pub format: u32,
    pub channels: u32,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Array {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

/// `nvmlMemory_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Memory {
    pub total: u64,
    pub free: u64,
    pub used: u64,
}

/// `nvmlMemory_v2_t`
#[derive(Clone, Copy)]
#[repr(C)]
pub struct MemoryV2 {
    pub version: u32,
    pub total: u64,
    pub reserved: u64,
    pub free: u64,
    pub used: u64,
}

/// `nvmlProcessInfo_v2_t`
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Process {
    pub id: u32,
    pub bytes: u64,
    instances: [u32; 2],
}

// Checks that the layouts match those that a C compiler gives the headers' structs.
const _: () = {
    use core::mem::offset_of;
    assert!(offset_of!(AllocationProperties, location) == 8);
    assert!(offset_of!(AllocationNode, bytes) == 104 && size_of::<AllocationNode>() == 120);
    assert!(offset_of!(LaunchConfig, stream) == 32);
    assert!(size_of::<FlatArray>() == 24 && offset_of!(Array, flags) == 32);
    assert!(size_of::<MemoryV2>() == 40 && size_of::<Process>() == 24);
};
