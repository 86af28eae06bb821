//! Keeps `src/generated` equal to what `proto` compiles to. The output is committed, so that a
//! build of the product needs no protobuf compiler.

use std::fs;
use std::path::Path;

const SOURCES: [&str; 2] = ["device_plugin.proto", "pod_resources.proto"];
const OUTPUTS: [&str; 2] = ["v1beta1.rs", "v1.rs"];

#[test]
fn generated_grpc_code_is_current() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let fresh = tempfile::tempdir().unwrap();
    let descriptors = protox::compile(SOURCES, [root.join("proto")]).unwrap();
    let generator = tonic_prost_build::configure().btree_map(".").build_transport(false);
    generator.out_dir(fresh.path()).compile_fds(descriptors).unwrap();

    for name in OUTPUTS {
        let wanted = fs::read_to_string(fresh.path().join(name)).unwrap();
        let committed = root.join("src/generated").join(name);
        if std::env::var_os("STOWAGE_REGENERATE").is_some() {
            fs::write(&committed, &wanted).unwrap();
        }
        assert!(
            fs::read_to_string(&committed).unwrap() == wanted,
            "{name} is stale: run this test with STOWAGE_REGENERATE=1"
        );
    }
}
