//! Makes a failing scenario as small as it can be and still fail.

use serde_json::Value;

use crate::scenario::Scenario;

/// Takes away one thing at a time for as long as `still_fails` holds.
pub fn shrink(mut scenario: Scenario, still_fails: impl Fn(&Scenario) -> bool) -> Scenario {
    let mut skipped = 0;
    loop {
        let Ok(value) = serde_json::to_value(&scenario) else { return scenario };
        let candidates = simpler(&value);
        // Going on from the last success saves trying the same failures again after each one.
        let start = skipped.min(candidates.len());
        let found = (start..candidates.len()).chain(0..start).find_map(|position| {
            let candidate: Scenario = serde_json::from_value(candidates[position].clone()).ok()?;
            (candidate != scenario && candidate.is_valid() && still_fails(&candidate))
                .then_some((position, candidate))
        });
        match found {
            Some(simpler) => (skipped, scenario) = simpler,
            None => return scenario,
        }
    }
}

/// Every value that differs from this one by one missing item, one missing field, or one small
/// number that is less by one. A missing field gets its default.
fn simpler(value: &Value) -> Vec<Value> {
    let mut found = Vec::new();
    match value {
        Value::Array(items) => {
            for position in (0..items.len()).rev() {
                found.push([&items[..position], &items[position + 1..]].concat().into());
            }
            for (position, item) in items.iter().enumerate() {
                for item in simpler(item) {
                    found.push(
                        [&items[..position], &[item], &items[position + 1..]].concat().into(),
                    );
                }
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let mut without = fields.clone();
                without.remove(key);
                found.push(without.into());
                for field in simpler(field) {
                    let mut changed = fields.clone();
                    changed.insert(key.clone(), field);
                    found.push(changed.into());
                }
            }
        }
        Value::Number(number) => {
            found.extend(
                number.as_u64().filter(|own| (2..10).contains(own)).map(|own| Value::from(own - 1)),
            );
        }
        _ => {}
    }
    found
}
