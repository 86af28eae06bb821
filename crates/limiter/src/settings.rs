//! Where the limits come from: the agent's file beside the library, or else HAMi-core's variables.

use alloc::string::{String, ToString};
use alloc::vec::Vec;
use alloc::{format, vec};

use stowage_limiter_files::limits::{self, Limits, Policy};
use stowage_limiter_files::{LIMITS, MAX_CARDS, STATE};

use crate::sys::{self, File, OsError};

const MEMORY_VARIABLE: &str = "CUDA_DEVICE_MEMORY_LIMIT";
const PRIORITY_VARIABLE: &str = "CUDA_TASK_PRIORITY";
const USUAL_PRIORITY: u64 = 1;
const SHARE_VARIABLE: &str = "CUDA_DEVICE_SM_LIMIT";

#[derive(Debug, PartialEq)]
pub struct Settings {
    pub policy: Policy,
    /// A lower number is more urgent.
    pub priority: u64,
    pub limits: Vec<Limit>,
    /// The UUID that goes with each limit. Without them, limits go by NVML's index.
    pub cards: Option<Vec<String>>,
    pub state_file: String,
    pub turn_folder: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit {
    /// `u64::MAX` for no limit.
    pub bytes: u64,
    /// From 1 to 99.
    pub percent: Option<u32>,
}

impl Limit {
    const NONE: Self = Self { bytes: u64::MAX, percent: None };

    fn new(bytes: u64, percent: u32) -> Self {
        Self { bytes, percent: (1..100).contains(&percent).then_some(percent) }
    }
}

impl Settings {
    /// Gives nothing if the process has no limits, and a message if it cannot tell.
    pub fn load() -> Result<Option<Self>, String> {
        let folder = sys::own_folder().ok_or("cannot tell where this library lies")?;
        let path = format!("{folder}/{LIMITS}");
        let limits = match File::open(&path) {
            Err(OsError::NOT_FOUND) => return Self::from_variables(sys::variable),
            opened => opened.map_err(|error| error.to_string()).and_then(read_limits),
        };
        let Limits { policy, slices } =
            limits.map_err(|cause| format!("cannot read the limits in {path}: {cause}"))?;
        let limit = |it: &limits::Slice| Limit::new(it.mib.saturating_mul(1 << 20), it.percent);
        Ok(Some(Self {
            policy: policy_from(policy, sys::variable),
            priority: priority(sys::variable),
            limits: slices.iter().map(limit).collect(),
            cards: Some(slices.into_iter().map(|slice| slice.card).collect()),
            state_file: format!("{folder}/{STATE}"),
            turn_folder: folder,
        }))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variable = |name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let number = |base: &str, card, parse: fn(&str) -> Option<u64>, form| {
            let names = [format!("{base}_{card}"), base.into()];
            let Some((value, name)) = names.iter().find_map(|it| variable(it).zip(Some(it))) else {
                return Ok(0);
            };
            parse(value.trim()).ok_or_else(|| format!("{name} is {value:?}, not {form}"))
        };
        let limit = |card| {
            let bytes = number(MEMORY_VARIABLE, card, parse_size, "a size such as 8192m")?;
            let percent = number(SHARE_VARIABLE, card, |it| it.parse().ok(), "a whole percentage")?;
            Ok(Limit::new(if bytes == 0 { u64::MAX } else { bytes }, percent.min(100) as u32))
        };
        let limits = (0..MAX_CARDS).map(limit).collect::<Result<Vec<_>, String>>()?;
        if limits.iter().all(|limit| *limit == Limit::NONE) {
            return Ok(None);
        }

        let cards = variable("NVIDIA_VISIBLE_DEVICES")
            .map(|list| list.split(',').map(|card| card.trim().into()).collect::<Vec<String>>())
            .filter(|cards| cards.iter().all(|card| card.starts_with("GPU-")));
        // Our layout is not HAMi-core's, so the file gets a name of its own.
        let cache = variable("CUDA_DEVICE_MEMORY_SHARED_CACHE");
        Ok(Some(Self {
            policy: own_policy(variable),
            priority: priority(variable),
            limits,
            cards,
            state_file: format!("{}.stowage", cache.as_deref().unwrap_or("/tmp/cudevshr.cache")),
            turn_folder: "/tmp/vgpulock".into(),
        }))
    }
}

/// A container may hold itself to its share at all times. It may not lift the share, as its
/// neighbours would pay for that.
fn policy_from(cluster: Policy, variable: impl Fn(&str) -> Option<String>) -> Policy {
    match own_policy(variable) {
        Policy::Force if cluster == Policy::Default => Policy::Force,
        _ => cluster,
    }
}

fn own_policy(variable: impl Fn(&str) -> Option<String>) -> Policy {
    variable(Policy::VARIABLE).and_then(|name| Policy::named(&name)).unwrap_or(Policy::Default)
}

fn priority(variable: impl Fn(&str) -> Option<String>) -> u64 {
    variable(PRIORITY_VARIABLE).and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_PRIORITY)
}

fn read_limits(file: File) -> Result<Limits, String> {
    let mut bytes = vec![0; limits::MAX_BYTES + 1];
    let length = file.read_at(0, &mut bytes);
    file.close();
    bytes.truncate(length.map_err(|error| error.to_string())?);
    if bytes.len() > limits::MAX_BYTES {
        return Err(format!("it is larger than {} bytes", limits::MAX_BYTES));
    }
    String::from_utf8_lossy(&bytes).parse().map_err(|error: limits::Error| error.to_string())
}

fn parse_size(text: &str) -> Option<u64> {
    let (digits, unit) = [('k', 1 << 10), ('m', 1 << 20), ('g', 1 << 30)]
        .into_iter()
        .find_map(|(it, unit)| Some((text.strip_suffix([it, it.to_ascii_uppercase()])?, unit)))
        .unwrap_or((text, 1));
    digits.parse::<u64>().ok()?.checked_mul(unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(variables: &[(&str, &str)]) -> Result<Option<Settings>, String> {
        Settings::from_variables(|name| {
            variables.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
        })
    }

    #[test]
    fn a_card_s_own_variable_beats_the_general_one() {
        let variables = [
            ("CUDA_DEVICE_MEMORY_LIMIT", "2G"),
            ("CUDA_DEVICE_MEMORY_LIMIT_1", " 3000m"),
            ("CUDA_DEVICE_MEMORY_LIMIT_2", "0"),
            ("CUDA_DEVICE_SM_LIMIT", "30"),
            ("CUDA_DEVICE_SM_LIMIT_1", "100"),
        ];
        let limits = settings(&variables).unwrap().unwrap().limits;
        assert_eq!(limits[0], Limit { bytes: 2 << 30, percent: Some(30) });
        assert_eq!(limits[1], Limit { bytes: 3000 << 20, percent: None });
        assert_eq!(limits[2], Limit { bytes: u64::MAX, percent: Some(30) });
    }

    #[test]
    fn a_container_can_tighten_the_cluster_s_policy_and_never_loosen_it() {
        assert_eq!(policy_from(Policy::Default, |_| Some("disable".into())), Policy::Default);
        assert_eq!(policy_from(Policy::Default, |_| Some("FORCE".into())), Policy::Force);
        assert_eq!(policy_from(Policy::Force, |_| Some("disable".into())), Policy::Force);
        assert_eq!(policy_from(Policy::Default, |_| Some("off".into())), Policy::Default);
    }

    #[test]
    fn zeroes_and_blanks_are_no_limits() {
        assert_eq!(settings(&[(MEMORY_VARIABLE, ""), (SHARE_VARIABLE, "0")]), Ok(None));
    }

    #[test]
    fn a_size_that_cannot_be_read_is_never_taken_for_no_limit() {
        for size in ["8Gi", "-1", "1.5g", "m", "99999999999999g"] {
            let message = format!("{MEMORY_VARIABLE} is {size:?}, not a size such as 8192m");
            assert_eq!(settings(&[(MEMORY_VARIABLE, size)]), Err(message));
        }
    }
}
