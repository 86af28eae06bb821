//! A program without CUDA. It prints what a preloaded library might change for it.

#![expect(unsafe_code, reason = "calls glibc")]

use std::ffi::CStr;
use std::{fs, mem, thread};

fn main() {
    for folder in ["task", "fd"] {
        let entries = fs::read_dir(format!("/proc/self/{folder}")).map(Iterator::count);
        println!("{folder}: {entries:?}");
    }
    for name in [c"cuInit", c"nvmlDeviceGetMemoryInfo", c"cuserid", c"_Unwind_Resume", c"nothing"] {
        println!("{name:?}: {:?}", file_with(libc::RTLD_DEFAULT, name));
    }
    // Starting a thread looks symbols up too.
    println!("thread: {:?}", thread::spawn(|| "ran").join());
    // What follows this program is the first library, not what follows that library.
    let next = file_with(libc::RTLD_NEXT, c"dlsym");
    println!("next is first: {}", next == file_with(libc::RTLD_DEFAULT, c"dlsym"));
}

/// The file in which a symbol is found, and whether `dlerror` has something to say.
fn file_with(handle: *mut libc::c_void, name: &CStr) -> (Option<String>, bool) {
    // SAFETY: the name is a C string, and `dladdr` fills in a file name if it succeeds.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr());
        let failed = !libc::dlerror().is_null();
        let mut info: libc::Dl_info = mem::zeroed();
        let found = libc::dladdr(address, &mut info) != 0;
        (found.then(|| CStr::from_ptr(info.dli_fname).to_string_lossy().into_owned()), failed)
    }
}
