//! Returns hooks to programs that look up the driver's functions at run time instead of linking to
//! them.

#![expect(unsafe_code, reason = "takes the place of glibc's dlsym")]

use core::arch::naked_asm;
use core::ffi::{CStr, c_char, c_void};
use core::hint::black_box;
use core::ptr::NonNull;

use crate::driver::types::Pointer;
use crate::hooks::{self, Hook};
use crate::sys::glibc::{self, Dlsym};

/// Jumps to whichever function [`choose`] names. glibc's `dlsym` reads its return address to learn
/// what `RTLD_NEXT` means, so it must be reached by a jump and not by a call.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    cfg_select! {
        target_arch = "x86_64" => naked_asm!(
            "endbr64",
            "push rdi", "push rsi", "sub rsp, 8",
            "call {choose}",
            "add rsp, 8", "pop rsi", "pop rdi",
            "jmp rax",
            choose = sym choose,
        ),
        target_arch = "aarch64" => naked_asm!(
            "bti c",
            "stp x29, x30, [sp, #-32]!", "stp x0, x1, [sp, #16]",
            "bl {choose}",
            "mov x16, x0",
            "ldp x0, x1, [sp, #16]", "ldp x29, x30, [sp], #32",
            "br x16",
            choose = sym choose,
        ),
    }
}

unsafe extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    // SAFETY: the caller of `dlsym` passes a C string.
    let ours = handle != libc::RTLD_NEXT && unsafe { hook_named(name) }.is_some();
    if ours { find_hook } else { glibc::dlsym() }
}

unsafe fn hook_named(name: *const c_char) -> Option<&'static Hook> {
    // Sanitizers call `dlsym` to set up the very `strlen` that a whole comparison would use.
    // SAFETY: a byte is read only if those before it are no NUL.
    let starts = |with: &[u8]| (0..).zip(with).all(|(at, &it)| unsafe { *name.add(at) } == it as _);
    if name.is_null() || !(starts(b"cu") || starts(b"nvml")) {
        return None;
    }
    // SAFETY: the caller passes a C string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    hooks::all().find(|hook| hook.original.name() == name)
}

unsafe extern "C" fn find_hook(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    // SAFETY: the arguments are those of a call to `dlsym`.
    unsafe {
        let Some(hook) = hook_named(name) else { return glibc::dlsym()(handle, name) };
        // The caller's own lookup comes last, so that `dlerror` reports on that one.
        let original = hook.original.address();
        let found = glibc::dlsym()(handle, name);
        match original {
            Some(original) if found == original.as_ptr() => hook.replacement,
            // A program that probes for CUDA must not take our export for a driver.
            // As a tail call, this would search on from the program and find us again.
            None if found == hook.replacement => black_box(glibc::dlsym()(libc::RTLD_NEXT, name)),
            _ => found,
        }
    }
}

/// Swaps the answer of `cuGetProcAddress` for its hook. Only the driver knows which suffix a name,
/// a version and flags come to, so the hook is chosen by the address that it gave.
pub fn swap_for_hook(base_name: *const c_char, answer: Pointer<*mut c_void>) {
    answer.update(|found| {
        let Some(address) = NonNull::new(found) else { return found };
        // SAFETY: the driver has just found a function by this name.
        let base_name = unsafe { CStr::from_ptr(base_name) }.to_bytes();
        hooks::all()
            .filter(|hook| hook.original.name().starts_with(base_name))
            .find(|hook| hook.original.address() == Some(address))
            .map_or(found, |hook| hook.replacement)
    });
}
