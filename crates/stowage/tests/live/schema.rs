//! The field names against which `simulate` checks manifests are those of a real API server.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use serde_json::{Value, json};
use stowage_api::objects::ObjectKind;
use stowage_lab::ControlPlane;

const TABLE: &str = "../sim/src/manifest/schema/kubernetes.json";
/// Set this to write the table, after a change of the Kubernetes version or of the kinds.
const UPDATE: &str = "STOWAGE_UPDATE_SCHEMA";
/// The kinds that every supported API server has, beside those that the scheduler cannot do without.
const OTHERS: [(&str, &str); 9] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("batch/v1", "Job"),
    ("resource.k8s.io/v1", "DeviceClass"),
    ("resource.k8s.io/v1", "ResourceClaim"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate"),
    ("resource.k8s.io/v1", "ResourceSlice"),
    ("scheduling.k8s.io/v1", "PriorityClass"),
];

#[test]
fn the_table_of_field_names_is_that_of_the_api_server() {
    let plane = ControlPlane::start();
    let table = table(&plane.api().get("/openapi/v2")["definitions"]);
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(TABLE);
    if env::var_os(UPDATE).is_some() {
        fs::write(&path, &table).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == table, "{TABLE} is stale: set {UPDATE}=1");
}

/// One line for each type that can occur in the kinds that `simulate` reads.
fn table(definitions: &Value) -> String {
    let built_in = ObjectKind::ALL.into_iter().filter(|kind| !kind.is_optional());
    let kinds = built_in.map(|kind| (kind.names().0, kind.names().1)).chain(OTHERS);
    let mut pending: Vec<&str> = kinds.map(|kind| definition_of(definitions, kind)).collect();
    let mut types = BTreeMap::new();
    while let Some(id) = pending.pop() {
        if let Some((earlier, _)) = types.get(short_name(id)) {
            assert_eq!(*earlier, id, "two types have one name");
            continue;
        }
        let mut fields = BTreeMap::new();
        for (field, schema) in definitions[id]["properties"].as_object().unwrap() {
            let reference = schema.get("items").unwrap_or(schema)["$ref"].as_str();
            let field_type = reference
                .and_then(|reference| reference.strip_prefix("#/definitions/"))
                .filter(|id| definitions[id]["properties"].is_object());
            pending.extend(field_type);
            fields.insert(field, field_type.map(short_name));
        }
        types.insert(short_name(id), (id, fields));
    }
    let lines = types.iter().map(|(name, (_, fields))| format!("\"{name}\": {}", json!(fields)));
    format!("{{\n{}\n}}\n", Vec::from_iter(lines).join(",\n"))
}

fn definition_of<'a>(definitions: &'a Value, (api_version, kind): (&str, &str)) -> &'a str {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let wanted = json!([{"group": group, "version": version, "kind": kind}]);
    let mut all = definitions.as_object().unwrap().iter();
    all.find(|(_, schema)| schema["x-kubernetes-group-version-kind"] == wanted).unwrap().0
}

/// `io.k8s.api.core.v1.Pod` is `Pod`.
fn short_name(id: &str) -> &str {
    match id {
        "io.k8s.api.core.v1.ResourceClaim" => "ContainerResourceClaim",
        _ => id.rsplit('.').next().unwrap(),
    }
}
