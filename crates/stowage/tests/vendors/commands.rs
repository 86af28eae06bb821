//! `stowage profile`

use std::fs;

use serde_json::Value;

use crate::{doc, stowage};

fn names(list: &str) -> Vec<&str> {
    list.lines().skip(1).filter_map(|row| row.split_whitespace().next()).collect()
}

#[test]
fn every_built_in_profile_places_its_sample_pod() {
    let folder = tempfile::tempdir().unwrap();
    let list = stowage(folder.path(), &["profile", "list"]).unwrap();
    let checked = stowage(folder.path(), &["profile", "check"]).unwrap();
    assert_eq!(checked.matches("hami.io/bind-phase: allocating").count(), names(&list).len());
}

#[test]
fn what_show_prints_is_a_profile_that_changes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| stowage(folder.path(), arguments).unwrap();
    for name in ["nvidia", "Ascend910C", "iluvatar", "enflame-drs"] {
        let shown = run(&["profile", "show", name]);
        fs::write(folder.path().join("own.yaml"), &shown).unwrap();
        assert_eq!(run(&["profile", "show", name, "--profile", "own.yaml"]), shown);
        assert!(run(&["profile", "check", "own.yaml"]).contains("(own.yaml) is valid"));
    }
    fs::write(folder.path().join("config.yaml"), "hygon: {memoryFactor: 4}").unwrap();
    assert!(
        run(&["profile", "show", "hygon", "--config", "config.yaml"]).contains("memoryFactor: 4")
    );
}

#[test]
fn bad_input_is_named_and_ends_with_status_two() {
    let folder = tempfile::tempdir().unwrap();
    let new = stowage(folder.path(), &["profile", "new"]).unwrap();
    fs::write(folder.path().join("typo.yaml"), new.replace("toAllocate", "toAlocate")).unwrap();
    fs::write(
        folder.path().join("stuck.yaml"),
        new + "rules: {modules: {size: 3}}\nadmission: {pairs: true}\n",
    )
    .unwrap();
    for (arguments, expected) in [
        (
            ["profile", "check", "typo.yaml"],
            "typo.yaml:43: record.toAlocate: unknown field `toAlocate`: did you mean `toAllocate`?",
        ),
        (["profile", "check", "stuck.yaml"], "stuck.yaml: the sample pod of acme is not placed"),
        (["profile", "check", "none.yaml"], "none.yaml: No such file"),
        (["profile", "show", "nvidea"], "no profile is called \"nvidea\""),
        (["profile", "new", "My Card"], "lower-case letters"),
    ] {
        let said = stowage(folder.path(), &arguments).unwrap_err();
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn the_reference_names_every_key_and_every_built_in_profile() {
    let (folder, reference) = (tempfile::tempdir().unwrap(), doc("profiles.md"));
    let schema: Value =
        serde_json::from_str(&stowage(folder.path(), &["profile", "schema"]).unwrap()).unwrap();
    let parts = schema["$defs"].as_object().unwrap().values().chain([&schema]);
    let keys = parts.filter_map(|part| part["properties"].as_object()).flat_map(|own| own.keys());
    let list = stowage(folder.path(), &["profile", "list"]).unwrap();
    for name in keys.map(String::as_str).chain(names(&list)) {
        let forms = [format!("`{name}`"), format!(".{name}`"), format!("`{name}.")];
        assert!(forms.iter().any(|form| reference.contains(form)), "docs/profiles.md lacks {name}");
    }
}
