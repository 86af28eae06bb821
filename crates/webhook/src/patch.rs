//! Applies admission's edits to a pod's JSON, of which we know only a part.

use serde_json::{Value, json};
use stowage_api::admission::Edit;

/// `pod` must have been read as a pod, so that every part on the way is of its type or missing.
pub(crate) fn apply(pod: &mut Value, edit: Edit) -> Option<()> {
    match edit {
        Edit::Limit { container: position, resource, value } => {
            set(container(pod, position)?, &["resources", "limits", &resource], value)
        }
        Edit::Request { container: position, resource, value } => {
            set(container(pod, position)?, &["resources", "requests", &resource], value)
        }
        Edit::Remove { container: position, resource } => {
            let lists = container(pod, position)?.get_mut("resources")?.as_object_mut()?;
            lists
                .values_mut()
                .filter_map(Value::as_object_mut)
                .for_each(|list| drop(list.remove(&resource)));
            Some(())
        }
        Edit::Env { container: position, name, value } => {
            let env = env(container(pod, position)?)?;
            // The last of a name wins, and ours has to.
            env.retain(|variable| variable["name"] != *name);
            env.push(json!({"name": name, "value": value}));
            Some(())
        }
        Edit::EnvIfMissing { container: position, name, value } => {
            let env = env(container(pod, position)?)?;
            if env.iter().all(|variable| variable["name"] != *name) {
                env.push(json!({"name": name, "value": value}));
            }
            Some(())
        }
        Edit::Annotation { key, value } => set(pod, &["metadata", "annotations", &key], value),
        Edit::RuntimeClass(name) => set(pod, &["spec", "runtimeClassName"], name),
    }
}

/// Removes a container's variables that `matches` by name and value, and returns whether there were
/// any. A variable that takes its value from elsewhere has none.
pub(crate) fn remove_env(
    pod: &mut Value,
    position: usize,
    matches: impl Fn(&str, Option<&str>) -> bool,
) -> Option<bool> {
    let Some(Value::Array(env)) = container(pod, position)?.get_mut("env") else {
        return Some(false);
    };
    let before = env.len();
    env.retain(|variable| {
        let value =
            variable["valueFrom"].is_null().then(|| variable["value"].as_str().unwrap_or(""));
        !matches(variable["name"].as_str().unwrap_or_default(), value)
    });
    Some(env.len() < before)
}

pub(crate) fn set(object: &mut Value, path: &[&str], value: String) -> Option<()> {
    *path.iter().try_fold(object, |parent, key| child(parent, key))? = value.into();
    Some(())
}

fn child<'a>(parent: &'a mut Value, key: &str) -> Option<&'a mut Value> {
    (parent.is_object() || parent.is_null()).then(|| &mut parent[key])
}

fn env(container: &mut Value) -> Option<&mut Vec<Value>> {
    let env = child(container, "env")?;
    if env.is_null() {
        *env = json!([]);
    }
    env.as_array_mut()
}

/// Init containers are counted first.
fn container(pod: &mut Value, position: usize) -> Option<&mut Value> {
    let init = pod["spec"]["initContainers"].as_array().map_or(0, Vec::len);
    let (list, index) =
        position.checked_sub(init).map_or(("initContainers", position), |at| ("containers", at));
    pod.get_mut("spec")?.get_mut(list)?.get_mut(index)
}
