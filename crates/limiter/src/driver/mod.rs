//! Finds libcuda and NVML at run time, and declares the calls that the limiter itself makes.

#![expect(unsafe_code, reason = "calls into the driver")]

pub mod cuda;
pub mod nvml;
pub mod types;

use core::ffi::{CStr, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicPtr;

pub use types::{Outcome, Status};

use crate::sys::glibc::{self, cached};

pub static CUDA: Library = Library::new(c"libcuda.so.1", Status::NOT_FOUND);
pub static NVML: Library = Library::new(c"libnvidia-ml.so.1", Status::NVML_FUNCTION_NOT_FOUND);

pub struct Library {
    soname: &'static CStr,
    /// The status that a call returns if the library lacks the function.
    pub missing: Status,
    handle: AtomicPtr<c_void>,
}

impl Library {
    const fn new(soname: &'static CStr, missing: Status) -> Self {
        Self { soname, missing, handle: AtomicPtr::new(ptr::null_mut()) }
    }

    /// Loads it, for a program that has called one of our exports. Such a program need not have done
    /// so itself: TensorFlow has a `cuInit` of its own that would, but ours takes its place.
    #[inline]
    pub fn load(&self) {
        self.open(0);
    }

    /// The handle is never closed, so addresses stay good.
    #[inline]
    fn open(&self, flags: libc::c_int) -> Option<NonNull<c_void>> {
        cached(&self.handle, || glibc::open(self.soname, flags))
    }
}

/// A function of the driver.
pub struct Symbol {
    library: &'static Library,
    /// The function's name, ending in a NUL.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(library: &'static Library, name: &'static str) -> Self {
        Self { library, name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    pub fn name(&self) -> &'static [u8] {
        self.name.trim_end_matches('\0').as_bytes()
    }

    /// The function's address, if the program has loaded the library.
    #[inline]
    pub fn address(&self) -> Option<NonNull<c_void>> {
        cached(&self.address, || match self.library.open(libc::RTLD_NOLOAD) {
            // SAFETY: the handle is open, and the name ends in a NUL.
            Some(handle) => unsafe { glibc::dlsym()(handle.as_ptr(), self.name.as_ptr().cast()) },
            None => ptr::null_mut(),
        })
    }
}

/// Calls a function of the driver, whose signature is given by the types of the arguments.
macro_rules! invoke {
    ($library:ident, $symbol:expr, $($argument:expr => $type:ty),*) => {
        match $symbol.address() {
            // SAFETY: the types are those of NVIDIA's header, and the driver checks its handles.
            Some(address) => unsafe {
                core::mem::transmute::<
                    core::ptr::NonNull<core::ffi::c_void>,
                    unsafe extern "C" fn($($type),*) -> $crate::driver::Status,
                >(address)($($argument),*)
            },
            None => $crate::driver::$library.missing,
        }
        .outcome()
    };
}

/// Declares functions of the driver.
macro_rules! imports {
    ($library:ident: $($visibility:vis fn $name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[expect(non_snake_case)]
        $visibility fn $name($($argument: $type),*) -> $crate::driver::Outcome {
            static SYMBOL: $crate::driver::Symbol = $crate::driver::Symbol::new(
                &$crate::driver::$library,
                concat!(stringify!($name), "\0"),
            );
            $crate::driver::invoke!($library, SYMBOL, $($argument => $type),*)
        }
    )*};
}

pub(crate) use {imports, invoke};

/// The value that a call writes through its pointer.
fn fetch<T: Default>(call: impl FnOnce(&mut T) -> Outcome) -> Outcome<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}
