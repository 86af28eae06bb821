//! Profiles' files: the ones that ship, and what is said about a faulty one.

use std::path::{Path, PathBuf};

use stowage_api::profile;

use crate::harness::load;

const OWN: &str = "\
name: acme
word: ACME
resources: {count: acme.io/card}
inventory: {annotation: acme.io/cards}
record: {allocated: acme.io/allocated}
";

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../profiles")
}

#[test]
fn the_schema_is_up_to_date() {
    let committed = std::fs::read_to_string(folder().join("schema.json")).unwrap();
    assert!(committed == profile::schema(), "run `stowage profile schema > profiles/schema.json`");
}

#[test]
fn every_file_of_the_folder_is_built_in() {
    let files = std::fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    for file in files.filter(|file| file.extension().is_some_and(|own| own == "yaml")) {
        let text = std::fs::read_to_string(&file).unwrap();
        assert!(profile::built_in().any(|source| source.text == text), "{file:?}");
    }
}

#[test]
fn the_device_of_hamis_guide_fits_in_25_lines() {
    assert!(std::fs::read_to_string(folder().join("mydevice.yaml")).unwrap().lines().count() <= 25);
}

#[test]
fn a_file_replaces_a_profile_a_family_or_one_variant_of_the_same_name() {
    let count = |name: &str| {
        load("", &[&OWN.replace("name: acme", &format!("name: {name}"))]).unwrap().0.len()
    };
    let built_in = load("", &[]).unwrap().0.len();
    assert_eq!(
        ["acme", "hygon", "MR-V50", "iluvatar"].map(count),
        [built_in + 1, built_in, built_in, built_in - 3]
    );
}

#[test]
fn a_users_profile_has_a_section_in_the_config() {
    let (profiles, _) =
        load("acme: {resourceCountName: acme.io/other}", &[&OWN.replace('\n', "\r\n")]).unwrap();
    assert_eq!(profiles.last().unwrap().resources.count, "acme.io/other");
}

#[test]
fn a_fault_names_the_file_the_key_and_the_likely_fix() {
    let with = |line: &str| format!("{OWN}{line}\n");
    for (text, expected) in [
        (String::new(), "own.yaml: holds no profile"),
        (
            with("handshak: a"),
            "own.yaml:6: handshak: unknown field `handshak`: did you mean `handshake`?",
        ),
        (with("rules: {groupAffinity: {}}"), "did you mean `group-affinity`?"),
        (with("rules: {modules: }"), "rules.modules: missing field `size`"),
        (with("skipChecks: [core]"), "did you mean `cores`?"),
        (with("lock: {key: a, expires: soon}"), "lock.expires: \"soon\" is not a duration"),
        (with("units: {memory: 0}"), "units.memory: must be at least 1"),
        (with("handshake: not a key"), "handshake: Kubernetes would refuse"),
        (with("variants: [{word: A}, {word: B}]"), "acme.io/card is taken by own.yaml"),
        (
            with("variants: [{word: A, unit: {}}]"),
            "variant \"A\": unit: unknown field `unit`: did you mean `units`?",
        ),
        (
            OWN.replace("allocated}", "allocated, extra: {a: '{indx}'}}"),
            "record.extra.a: unknown variant `indx`: did you mean `index`?",
        ),
        (OWN.replace("word: ACME\n", ""), "word: must be given"),
        (
            OWN.replace("{annotation: acme.io/cards}", "{}"),
            "inventory: give one of annotation and capacity",
        ),
        (
            OWN.replace("acme.io/card}", "nvidia.com/gpu}"),
            "resources.count: nvidia.com/gpu is taken by built-in profile nvidia",
        ),
        (
            OWN.replace("card}", "card, cores: acme.io/card}"),
            "resources.cores: acme.io/card is also resources.count",
        ),
    ] {
        let message = load("", &[&text]).unwrap_err();
        assert!(message.starts_with("own.yaml") && message.contains(expected), "{message}");
    }
}
