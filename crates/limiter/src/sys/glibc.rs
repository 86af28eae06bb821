//! The functions that glibc kept in libdl and libpthread until version 2.34.
//!
//! Linking to those two libraries would stop every program of an image that lacks them, such as
//! busybox. Linking to the functions in libc would stop every program of an older image. So they are
//! looked up when first needed.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicPtr, Ordering};

/// glibc's first version on this processor. Every later one still has its functions under that name.
macro_rules! first_version {
    () => {
        cfg_select! {
            target_arch = "x86_64" => "GLIBC_2.2.5",
            target_arch = "aarch64" => "GLIBC_2.17",
        }
    };
}

// A weak reference, which stable Rust cannot write. It is null only in a program on an old glibc that
// does not link libdl, and such a program can neither load the driver nor call `dlsym`.
core::arch::global_asm!(
    ".weak dlvsym",
    ".pushsection .data.rel.ro, \"aw\"",
    ".balign 8",
    ".globl stowage_dlvsym",
    ".hidden stowage_dlvsym",
    "stowage_dlvsym: .8byte dlvsym",
    // With only a weak reference to it, GNU's linker would pass over the stand-in of `build.rs`.
    ".8byte _r_debug",
    ".popsection",
);

type Dlvsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;
pub type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

unsafe extern "C" {
    safe static stowage_dlvsym: Option<Dlvsym>;
}

/// Calls `find` until it has given an address.
#[inline]
pub fn cached(
    cache: &AtomicPtr<c_void>,
    find: impl FnOnce() -> *mut c_void,
) -> Option<NonNull<c_void>> {
    NonNull::new(cache.load(Ordering::Acquire)).or_else(|| {
        let found = NonNull::new(find())?;
        cache.store(found.as_ptr(), Ordering::Release);
        Some(found)
    })
}

fn find_in(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    let version = concat!(first_version!(), "\0").as_ptr().cast();
    // SAFETY: the callers pass a handle that `dlvsym` takes, and a C string.
    stowage_dlvsym.map_or(ptr::null_mut(), |dlvsym| unsafe { dlvsym(handle, name, version) })
}

fn in_libdl(name: *const c_char) -> *mut c_void {
    find_in(libc::RTLD_NEXT, name)
}

/// On an old glibc, the driver may have loaded libpthread for itself alone.
fn in_libpthread(name: *const c_char) -> *mut c_void {
    NonNull::new(find_in(libc::RTLD_NEXT, name))
        .map_or_else(|| find_in(open(c"libpthread.so.0", libc::RTLD_NOLOAD), name), NonNull::as_ptr)
}

/// glibc's `dlsym`, which ours shadows. This takes no lock and allocates nothing, as it may run
/// before anything else in the process is initialised.
pub fn dlsym() -> Dlsym {
    static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    unsafe extern "C" fn finds_nothing(_: *mut c_void, _: *const c_char) -> *mut c_void {
        ptr::null_mut()
    }
    match cached(&ADDRESS, || in_libdl(c"dlsym".as_ptr())) {
        // SAFETY: it has this signature.
        Some(address) => unsafe { transmute::<NonNull<c_void>, Dlsym>(address) },
        None => finds_nothing,
    }
}

/// A library's handle, or null.
pub fn open(soname: &CStr, flags: c_int) -> *mut c_void {
    // SAFETY: the name is a C string.
    unsafe { dlopen(soname.as_ptr(), libc::RTLD_LAZY | flags) }
}

/// Declares functions, each with where it is found and what it returns if it is not.
macro_rules! late {
    ($($find:ident: fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty = $failure:expr;)*) => {$(
        pub(super) unsafe fn $name($($argument: $type),*) -> $result {
            static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
            let name = concat!(stringify!($name), "\0").as_ptr().cast();
            let Some(address) = cached(&ADDRESS, || $find(name)) else { return $failure };
            // SAFETY: the signature is glibc's, and the caller vouches for the arguments.
            unsafe {
                transmute::<NonNull<c_void>, unsafe extern "C" fn($($type),*) -> $result>(address)(
                    $($argument),*
                )
            }
        }
    )*};
}

late! {
    in_libdl: fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void = ptr::null_mut();
    in_libdl: fn dladdr(address: *const c_void, info: *mut libc::Dl_info) -> c_int = 0;
    in_libpthread: fn pthread_mutex_trylock(mutex: *mut libc::pthread_mutex_t) -> c_int = libc::EBUSY;
    in_libpthread: fn pthread_create(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        run: extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void
    ) -> c_int = libc::EAGAIN;
}
