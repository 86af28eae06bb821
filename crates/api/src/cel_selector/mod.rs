//! The CEL expressions by which DeviceClasses and ResourceClaims select devices.
//!
//! An expression is compiled once, however many claims have it, and evaluated once for all the
//! devices that agree in what it reads.

mod analysis;
mod device;
mod functions;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use cel::{Context, Env, ExecutionError, IdedExpr, Value};
use foldhash::HashMap;
use foldhash::quality::RandomState;
use stowage_core::model::{Device, DeviceSelector, Name};

use self::analysis::Analysis;
use crate::limits;

/// What the evaluations of one expression may cost together, beside [`COST_PER_DEVICE`] for each. One
/// unit is about one operation, as in Kubernetes' own limit.
const MOST_COST: u64 = 1_000_000;
const COST_PER_DEVICE: u64 = 1024;
/// Verdicts for devices that are gone are dropped, with all others, once there are so many.
const MOST_VERDICTS: usize = 1 << 17;
/// The parser takes stack for each bracket that is open.
const DEEPEST_NESTING: u16 = 32;
const LONGEST_CAUSE: usize = 200;
const TOO_COSTLY: &str = "it costs too much to evaluate";

static ENVIRONMENT: LazyLock<Result<Arc<Env>, String>> =
    LazyLock::new(|| functions::environment().map(Arc::new).map_err(|error| error.to_string()));

/// The expressions that are in use.
#[derive(Debug, Default)]
pub(crate) struct Selectors(Mutex<HashMap<Name, Weak<Selector>>>);

impl Selectors {
    /// Fails with the cause if the expression is not valid, or is past a limit.
    pub fn compile(&self, text: &Name) -> Result<Arc<dyn DeviceSelector>, String> {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(selector) = known.get(text).and_then(Weak::upgrade) {
            return Ok(selector);
        }
        let selector = Arc::new(Selector::new(text).map_err(shortened)?);
        if known.len() == known.capacity() {
            known.retain(|_, own| own.strong_count() > 0);
        }
        known.insert(text.clone(), Arc::downgrade(&selector));
        Ok(selector)
    }
}

struct Selector {
    text: Name,
    environment: Arc<Env>,
    expression: IdedExpr,
    analysis: Analysis,
    hasher: RandomState,
    history: Mutex<History>,
}

struct History {
    /// By a hash of what the expression can read of the device.
    verdicts: HashMap<u64, Result<bool, Name>>,
    cost_left: u64,
}

impl Selector {
    fn new(text: &Name) -> Result<Self, String> {
        limits::SELECTOR_LENGTH.check(text.len())?;
        let environment = ENVIRONMENT.clone()?;
        let parser = environment.parser().max_recursion_depth(DEEPEST_NESTING);
        let expression = parser.parse(text).map_err(|errors| {
            let first = errors.errors.first();
            first.map_or_else(
                || errors.to_string(),
                |own| format!("{} at column {}", own.msg, own.pos.1),
            )
        })?;
        Ok(Self {
            text: text.clone(),
            environment,
            analysis: Analysis::of(&expression)?,
            expression,
            hasher: RandomState::default(),
            history: Mutex::new(History { verdicts: HashMap::default(), cost_left: MOST_COST }),
        })
    }

    fn key_of(&self, device: &Device) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        (&device.pool.driver, device.is_shareable).hash(&mut hasher);
        let Some(names) = &self.analysis.names else {
            (&device.attributes, &device.capacities).hash(&mut hasher);
            return hasher.finish();
        };
        for name in names {
            let capacity = device.capacity_position(name).map(|at| device.capacities[at].total);
            (device.attribute(name), capacity).hash(&mut hasher);
        }
        hasher.finish()
    }

    fn evaluate(&self, device: &Device, cost_left: &mut u64) -> Result<bool, Name> {
        let Analysis { cost_without_loops, cost_per_round: per_round, .. } = self.analysis;
        let allowed = (*cost_left + COST_PER_DEVICE).min(MOST_COST);
        if cost_without_loops > allowed {
            return Err(TOO_COSTLY.into());
        }
        let spent = AtomicU64::new(cost_without_loops);
        let is_spent = || spent.fetch_add(per_round, Relaxed) + per_round > allowed;
        let mut context = Context::with_env(self.environment.clone());
        context.set_interrupt(&is_spent);
        context.add_variable_as_val("device", device::variable(device));
        let result = context.resolve(&self.expression);
        *cost_left = allowed.saturating_sub(spent.load(Relaxed));
        match result {
            Ok(Value::Bool(verdict)) => Ok(verdict),
            Ok(_) => Err("its result is neither true nor false".into()),
            Err(ExecutionError::Interrupted) => Err(TOO_COSTLY.into()),
            Err(ExecutionError::NoSuchKey(key)) => {
                Err(shortened(format!("no such key: {key}")).into())
            }
            Err(error) => Err(shortened(error.to_string()).into()),
        }
    }
}

impl DeviceSelector for Selector {
    fn text(&self) -> &Name {
        &self.text
    }

    fn matches(&self, device: &Device) -> Result<bool, Name> {
        let mut history = self.history.lock().unwrap_or_else(PoisonError::into_inner);
        let History { verdicts, cost_left } = &mut *history;
        if verdicts.len() >= MOST_VERDICTS {
            verdicts.clear();
        }
        verdicts
            .entry(self.key_of(device))
            .or_insert_with(|| self.evaluate(device, cost_left))
            .clone()
    }
}

impl std::fmt::Debug for Selector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.text.fmt(f)
    }
}

fn shortened(mut cause: String) -> String {
    cause.truncate(cause.floor_char_boundary(LONGEST_CAUSE));
    cause
}
