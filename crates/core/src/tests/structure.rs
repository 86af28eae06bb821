//! Holds the source to what the crate's header and the `apply` module say about it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Every source file outside the tests, by its path below `src`.
fn sources() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let files = walkdir::WalkDir::new(&root).into_iter().map(|entry| entry.unwrap().into_path());
    let files = files.filter(|path| path.is_file() && !path.starts_with(root.join("tests")));
    let read = |path: PathBuf| {
        (path.strip_prefix(&root).unwrap().to_owned(), std::fs::read_to_string(&path).unwrap())
    };
    files.map(read).collect()
}

/// Each module's line in the table of the crate's header, counted from the top.
fn layers() -> BTreeMap<&'static str, usize> {
    let table = include_str!("../lib.rs").split("```").nth(1).unwrap();
    let modules = |(layer, line): (usize, &'static str)| {
        let names = line.trim_start_matches("//! ").split("  ").next().unwrap();
        names.split_whitespace().map(move |module| (module, layer))
    };
    table.lines().skip(1).enumerate().flat_map(modules).collect()
}

#[test]
fn a_module_uses_only_those_below_it() {
    let (layers, mut uses) = (layers(), BTreeSet::new());
    for (path, text) in sources().into_iter().filter(|(path, _)| path != Path::new("lib.rs")) {
        let top = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs").to_owned();
        // From a top-level module, `super` would reach the others without naming `crate`.
        let is_top_level = path.iter().count() == 1 || path == Path::new(&top).join("mod.rs");
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for line in code.lines().filter(|line| !line.trim_start().starts_with("//")) {
            assert!(!line.contains("super::super"), "{path:?}: {line}");
            assert!(!(is_top_level && line.contains("super::")), "{path:?}: {line}");
            for rest in line.split("crate::").skip(1) {
                let used = rest
                    .split(|letter: char| !letter.is_alphanumeric() && letter != '_')
                    .next()
                    .unwrap();
                let layer = |module: &str| {
                    *layers
                        .get(module)
                        .unwrap_or_else(|| panic!("{path:?}: {module:?} is not in the table"))
                };
                assert!(used == top || layer(used) > layer(&top), "{path:?} uses {used}");
                uses.insert((top.clone(), used.to_owned()));
            }
        }
    }
    assert!(uses.len() > 50, "the imports were not found: {uses:?}");
}

#[test]
fn only_the_applier_makes_binds_and_evictions() {
    for action in ["Action::Bind", "Action::Evict"] {
        let makers = sources().into_iter().filter(|(_, text)| text.contains(action));
        assert_eq!(
            makers.map(|(path, _)| path).collect::<Vec<_>>(),
            [Path::new("scheduler/apply.rs")]
        );
    }
}
