//! Takes out the variables by which a container could get more than it has asked for.
//!
//! A container's own variables override those that a device plugin gives it.

use serde_json::Value;
use stowage_api::Profile;
use stowage_api::admission::Edit;
use stowage_api::objects::Pod;
use stowage_api::request::Stated;

use crate::patch;

/// The value of a core policy that holds a container to its share at all times.
const STRICTEST_POLICY: &str = "force";
/// To NVIDIA's runtime this hides the driver as well as the cards.
const NO_RUNTIME: &str = "void";

/// `json` is the pod that is being changed. With `heeds_images`, devices are also hidden from
/// containers whose image may ask for them.
pub(crate) fn restrict(
    profiles: &[Profile],
    (pod, json): (&Pod, &mut Value),
    heeds_images: bool,
) -> Option<()> {
    let guarded = profiles.iter().filter(|profile| {
        !(profile.admission.env_without_device.is_empty() && profile.admission.limit_env.is_empty())
    });
    for (position, container) in pod.all_containers().enumerate() {
        let uses =
            |profile: &&Profile| profile.resources.all().any(|it| container.stated(it).is_some());
        let used: Vec<&Profile> = guarded.clone().filter(uses).collect();
        for admission in guarded.clone().map(|profile| &profile.admission) {
            for (name, hidden) in &admission.env_without_device {
                let shows_devices = |own: &str, value: Option<&str>| {
                    own == name && !value.is_some_and(|it| it == hidden || it == NO_RUNTIME)
                };
                let had_it = patch::remove_env(json, position, shows_devices)?;
                // Profiles of one vendor share such a variable.
                let has_device =
                    used.iter().any(|it| it.admission.env_without_device.contains_key(name));
                if !has_device && (had_it || (heeds_images && admission.images_set_env)) {
                    let (name, value) = (name.clone(), hidden.clone());
                    patch::apply(json, Edit::EnvIfMissing { container: position, name, value })?;
                }
            }
        }
        for profile in used {
            let stated = Stated::read(profile, container).ok();
            let admitted =
                stated.and_then(|it| it.admitted(profile, &pod.metadata, container).ok());
            if !admitted.is_some_and(|it| it.is_whole(profile)) {
                patch::remove_env(json, position, |name, value| {
                    lifts_a_limit(profile, name, value)
                })?;
            }
        }
    }
    Some(())
}

fn lifts_a_limit(Profile { admission, .. }: &Profile, name: &str, value: Option<&str>) -> bool {
    let is_strictest = value.is_some_and(|it| it.eq_ignore_ascii_case(STRICTEST_POLICY));
    admission.limit_env.iter().any(|start| name.starts_with(start))
        || (admission.core_policy_env.as_deref() == Some(name) && !is_strictest)
}
