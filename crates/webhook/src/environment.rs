//! Takes out the variables by which a container could get more than it has asked for.
//!
//! A container's own variables override those that a device plugin gives it.

use serde_json::Value;
use stowage_api::Profile;
use stowage_api::admission::Edit;
use stowage_api::objects::{Container, Pod};
use stowage_api::quantity::Quantity;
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
        let admitted = |profile: &Profile| {
            Stated::read(profile, container)?.admitted(profile, &pod.metadata, container)
        };
        // A request that cannot be read is refused, or is another scheduler's business.
        let uses = |profile: &&Profile| {
            admitted(profile).map_or(true, |own| own.request(profile).is_some())
        };
        let used: Vec<&Profile> = guarded.clone().filter(uses).collect();
        for Profile { admission, .. } in guarded.clone() {
            for (name, hidden) in &admission.env_without_device {
                let shows_devices = |own: &str, value: Option<&str>| {
                    own == name && !value.is_some_and(|it| it == hidden || it == NO_RUNTIME)
                };
                let had_it = patch::remove_env(json, position, shows_devices)?;
                // Profiles of one vendor share such a variable.
                let has_device =
                    used.iter().any(|it| it.admission.env_without_device.contains_key(name))
                        || asks_another_plugin(profiles, container);
                if !has_device && (had_it || (heeds_images && admission.images_set_env)) {
                    let (name, value) = (name.clone(), hidden.clone());
                    patch::apply(json, Edit::EnvIfMissing { container: position, name, value })?;
                }
            }
        }
        for profile in used {
            if !admitted(profile).is_ok_and(|it| it.is_whole(profile)) {
                patch::remove_env(json, position, |name, value| {
                    lifts_a_limit(profile, name, value)
                })?;
            }
        }
    }
    Some(())
}

/// Whether the container asks for something like `nvidia.com/mig-1g.5gb`, which no profile knows. The
/// plugin that offers it sets the variable, and a value of ours would override that.
fn asks_another_plugin(profiles: &[Profile], container: &Container) -> bool {
    let is_known = |name| profiles.iter().any(|own| own.resources.all().any(|it| it == name));
    // The API server requires a limit for every extended resource.
    container.resources.limits.iter().any(|(name, amount)| {
        let is_a_card = name
            .split_once('/')
            .is_some_and(|(_, own)| own.contains("gpu") || own.starts_with("mig-"));
        is_a_card && !is_known(&**name) && Quantity::parse(amount).is_ok_and(|it| it.millis > 0)
    })
}

fn lifts_a_limit(Profile { admission, .. }: &Profile, name: &str, value: Option<&str>) -> bool {
    let is_strictest = value.is_some_and(|it| it.eq_ignore_ascii_case(STRICTEST_POLICY));
    admission.limit_env.iter().any(|start| name.starts_with(start))
        || (admission.core_policy_env.as_deref() == Some(name) && !is_strictest)
}
