//! Links like NVIDIA's library: its own functions' addresses are its own, whatever is preloaded.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-link-arg-cdylib=-Wl,-Bsymbolic");
}
