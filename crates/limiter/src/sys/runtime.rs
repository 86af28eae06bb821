//! The allocator and the panic handler, which std would otherwise provide.

use core::alloc::{GlobalAlloc, Layout};
use core::panic::PanicInfo;
use core::ptr;

struct Malloc;

/// The alignment that `malloc` promises. None of our types needs more.
const ALIGNMENT: usize = 16;

// SAFETY: `malloc` gives blocks of the size asked for, and other alignments are refused.
unsafe impl GlobalAlloc for Malloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.align() > ALIGNMENT {
            return ptr::null_mut();
        }
        unsafe { libc::malloc(layout.size().max(layout.align())) }.cast()
    }

    unsafe fn dealloc(&self, block: *mut u8, _: Layout) {
        unsafe { libc::free(block.cast()) }
    }
}

#[global_allocator]
static ALLOCATOR: Malloc = Malloc;

/// The lints forbid every other cause of a panic, so this runs only if the host is out of memory.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    const MESSAGE: &str = "stowage-limiter: out of host memory, or a fault of its own\n";
    // SAFETY: the pointer and the length are those of the message.
    unsafe { libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len()) };
    abort()
}

extern "C" fn abort() -> ! {
    // SAFETY: no preconditions.
    unsafe { libc::abort() }
}

// `core` and `alloc` come compiled to unwind, and name these two. Nothing here ever unwinds. They
// are hidden, or the C++ exceptions of the program around us would end up here.
core::arch::global_asm!(
    ".globl rust_eh_personality, _Unwind_Resume",
    ".hidden rust_eh_personality, _Unwind_Resume",
    "rust_eh_personality:",
    "_Unwind_Resume:",
    cfg_select! {
        target_arch = "x86_64" => "jmp {abort}",
        target_arch = "aarch64" => "b {abort}",
    },
    abort = sym abort,
);
