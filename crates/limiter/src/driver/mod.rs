//! Finds libcuda and NVML at run time, and declares the calls that the limiter itself makes.

#![expect(unsafe_code, reason = "calls into the driver")]

pub mod cuda;
pub mod nvml;
pub mod types;

use core::ffi::{CStr, c_char, c_void};
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};

pub use types::{Outcome, Status};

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

    fn open(&self, flags: libc::c_int) -> Option<NonNull<c_void>> {
        // SAFETY: the name is a C string. The handle is never closed, so addresses stay good.
        cached(&self.handle, || unsafe {
            libc::dlopen(self.soname.as_ptr(), libc::RTLD_LAZY | flags)
        })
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
            Some(handle) => unsafe { glibc_dlsym()(handle.as_ptr(), self.name.as_ptr().cast()) },
            None => ptr::null_mut(),
        })
    }
}

pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// glibc's `dlsym`, which ours shadows. This takes no lock and allocates nothing, as it may run
/// before anything else in the process is initialised.
pub fn glibc_dlsym() -> Dlsym {
    const FIRST_VERSION: &CStr =
        if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };
    static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    unsafe extern "C" fn finds_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        ptr::null_mut()
    }
    // SAFETY: the names are C strings, and what they name has this signature.
    unsafe {
        let find = || libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr());
        match cached(&ADDRESS, find) {
            Some(address) => core::mem::transmute::<NonNull<c_void>, Dlsym>(address),
            None => finds_nothing,
        }
    }
}

#[inline]
fn cached(
    cache: &AtomicPtr<c_void>,
    find: impl FnOnce() -> *mut c_void,
) -> Option<NonNull<c_void>> {
    NonNull::new(cache.load(Ordering::Acquire)).or_else(|| {
        let found = NonNull::new(find())?;
        cache.store(found.as_ptr(), Ordering::Release);
        Some(found)
    })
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
