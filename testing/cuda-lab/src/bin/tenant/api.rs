//! Reaches the driver by one of the routes that real programs take.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::OnceLock;
use std::{mem, ptr};

/// Every parameter of the driver is an integer or a pointer, and C's calling convention lets a
/// function ignore those that it does not take. So one type serves for all.
type Entry = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> i32;

/// A failed call's status.
pub type Outcome<T = ()> = Result<T, i32>;

static FUNCTIONS: OnceLock<HashMap<&str, Function>> = OnceLock::new();

#[derive(Clone, Copy)]
pub struct Function(Entry);

impl Function {
    fn at(address: u64) -> Self {
        assert_ne!(address, 0, "the driver lacks a function");
        // SAFETY: see `Entry`.
        Self(unsafe { mem::transmute::<u64, Entry>(address) })
    }

    pub fn call(self, arguments: &[u64]) -> Outcome {
        let mut all = [0; 11];
        all[..arguments.len()].copy_from_slice(arguments);
        let [a, b, c, d, e, f, g, h, i, j, k] = all;
        // SAFETY: callers pass what the header asks for.
        match unsafe { (self.0)(a, b, c, d, e, f, g, h, i, j, k) } {
            0 => Ok(()),
            status => Err(status),
        }
    }
}

pub fn function(name: &str) -> Function {
    FUNCTIONS.get().expect("a route")[name]
}

pub fn call(name: &str, arguments: &[u64]) -> Outcome {
    function(name).call(arguments)
}

/// Calls a function whose first parameter takes its result.
pub fn get(name: &str, arguments: &[u64]) -> Outcome<u64> {
    let mut result = 0;
    call(name, &[&[pointer(&mut result)], arguments].concat()).map(|()| result)
}

pub fn pointer<T>(value: &mut T) -> u64 {
    ptr::from_mut(value).expose_provenance() as u64
}

pub fn take_route(route: &str) {
    macro_rules! functions {
        ($($name:ident $version:literal,)*) => {{
            unsafe extern "C" { $(fn $name();)* }
            [$((stringify!($name), $version, $name as *const () as u64)),*]
        }};
    }
    // Like the CUDA runtime, ask `cuGetProcAddress` for itself, and use that one for the rest.
    let by_runtime = |name: &str, version, own_version, flags| {
        let first = Function::at(by_dlsym("cuGetProcAddress_v2"));
        let second = ask(first, "cuGetProcAddress", own_version, 0);
        ask(Function::at(second), name.split('_').next().expect("a name"), version, flags)
    };
    let find = |(name, version, linked): (&'static str, u64, u64)| {
        let address = match route {
            "linked" => linked,
            _ if route == "dlsym" || version == 0 => by_dlsym(name),
            "runtime" => by_runtime(name, version, 11030, 0),
            "per-thread" => by_runtime(name, version, 12000, 2),
            _ => panic!("no route is called {route}"),
        };
        (name, Function::at(address))
    };
    FUNCTIONS.get_or_init(|| include!("functions.rs").map(find).into());
}

fn by_dlsym(name: &str) -> u64 {
    let library = if name.starts_with("nvml") { c"libnvidia-ml.so.1" } else { c"libcuda.so.1" };
    let name = CString::new(name).expect("a name");
    // SAFETY: both names are C strings.
    unsafe {
        let found = libc::dlsym(libc::dlopen(library.as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(libc::dlerror().is_null(), "an error is left over from finding {name:?}");
        found as u64
    }
}

fn ask(get_proc_address: Function, name: &str, version: u64, flags: u64) -> u64 {
    let (name, mut found) = (CString::new(name).expect("a name"), 0);
    let arguments = [name.as_ptr() as u64, pointer(&mut found), version, flags];
    get_proc_address.call(&arguments).expect("an answer");
    found
}
