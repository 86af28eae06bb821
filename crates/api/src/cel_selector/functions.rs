//! The functions that Kubernetes adds to CEL: quantities, versions and regular expressions.

use std::any::Any;
use std::cell::RefCell;
use std::cmp::Ordering;

use cel::common::types::{CelBool, CelDouble, CelInt, CelList, CelString, Kind, Type};
use cel::common::value::{StaticVal, Val};
use cel::{
    DeclarationError, Env, ExecutionError, RuntimeOptions, add_member_overload, add_overload,
    extensions,
};
use foldhash::HashMap;
use regex::bytes::{Match, Regex, RegexBuilder};
use stowage_core::model::Amount;

use crate::quantity;

const MOST_PATTERNS: usize = 256;
const LARGEST_COMPILED_PATTERN: usize = 1 << 17;

type Result<T> = std::result::Result<T, ExecutionError>;

pub(super) fn environment() -> std::result::Result<Env, DeclarationError> {
    let mut own = Env::stdlib().with_optional_support(true);
    let env = &mut own;
    env.set_options(RuntimeOptions::default().with_interrupt_check_frequency(1));
    let libraries = [
        extensions::bindings,
        extensions::two_var_comprehensions,
        extensions::sets,
        extensions::strings,
        extensions::lists,
        extensions::network,
    ];
    libraries.into_iter().try_for_each(|library| env.add_extension(library))?;

    add_overload!(env, fn quantity: (CelString) -> Result<Quantity>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn sign: (Quantity) -> CelInt)?;
    add_member_overload!(env, fn compare_to: (Quantity, Quantity) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Quantity, Quantity) -> CelBool)?;
    add_member_overload!(env, fn add: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn sub: (Quantity, Quantity) -> Quantity)?;
    add_member_overload!(env, fn add_int: (Quantity, CelInt) -> Quantity, name = "add")?;
    add_member_overload!(env, fn sub_int: (Quantity, CelInt) -> Quantity, name = "sub")?;
    add_member_overload!(env, fn is_integer: (Quantity) -> CelBool)?;
    add_member_overload!(env, fn as_integer: (Quantity) -> Result<CelInt>)?;
    add_member_overload!(env, fn as_approximate_float: (Quantity) -> CelDouble)?;

    add_overload!(env, fn semver: (CelString) -> Result<Version>)?;
    add_overload!(env, fn semver_in_any_form: (CelString, CelBool) -> Result<Version>, name = "semver")?;
    add_overload!(env, fn is_semver: (CelString) -> CelBool)?;
    add_overload!(env, fn is_semver_in_any_form: (CelString, CelBool) -> CelBool, name = "isSemver")?;
    add_member_overload!(env, fn compare_to: (Version, Version) -> CelInt)?;
    add_member_overload!(env, fn is_greater_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn is_less_than: (Version, Version) -> CelBool)?;
    add_member_overload!(env, fn major: (Version) -> CelInt)?;
    add_member_overload!(env, fn minor: (Version) -> CelInt)?;
    add_member_overload!(env, fn patch: (Version) -> CelInt)?;

    add_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    add_member_overload!(env, fn matches: (CelString, CelString) -> Result<CelBool>)?;
    add_member_overload!(env, fn find: (CelString, CelString) -> Result<CelString>)?;
    add_member_overload!(env, fn find_all: (CelString, CelString) -> Result<CelList>)?;
    Ok(own)
}

/// In thousandths.
#[derive(Clone, Debug)]
pub(super) struct Quantity(pub Amount);

#[derive(Clone, Debug)]
pub(super) struct Version(pub semver::Version);

trait Ordered {
    fn order(&self, other: &Self) -> Ordering;
}

impl Ordered for Quantity {
    fn order(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl Ordered for Version {
    fn order(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

macro_rules! opaque_value {
    ($type:ident, $name:literal) => {
        impl StaticVal for $type {}

        impl Val for $type {
            fn get_type(&self) -> &Type {
                Self::cel_type()
            }

            fn cel_type() -> &'static Type {
                static TYPE: Type = Type::simple_type(Kind::Opaque, $name);
                &TYPE
            }

            fn equals(&self, other: &dyn Val) -> bool {
                other.downcast_ref::<Self>().is_some_and(|other| self.order(other).is_eq())
            }

            fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
                Box::new(self.clone())
            }

            fn as_any(&self) -> Option<&dyn Any> {
                Some(self)
            }
        }
    };
}

opaque_value!(Quantity, "kubernetes.Quantity");
opaque_value!(Version, "kubernetes.Semver");

fn compare_to<T: Ordered>(own: &T, other: &T) -> CelInt {
    (own.order(other) as i64).into()
}

fn is_greater_than<T: Ordered>(own: &T, other: &T) -> CelBool {
    own.order(other).is_gt().into()
}

fn is_less_than<T: Ordered>(own: &T, other: &T) -> CelBool {
    own.order(other).is_lt().into()
}

fn quantity(text: &CelString<'_>) -> Result<Quantity> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text.inner()), |digits| (-1, digits));
    let parsed = quantity::Quantity::parse(digits);
    Ok(Quantity(
        sign * parsed.map_err(|error| ExecutionError::function_error("quantity", error))?.millis,
    ))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn sign(own: &Quantity) -> CelInt {
    compare_to(own, &Quantity(0))
}

fn add(own: &Quantity, other: &Quantity) -> Quantity {
    Quantity(own.0.saturating_add(other.0))
}

fn sub(own: &Quantity, other: &Quantity) -> Quantity {
    Quantity(own.0.saturating_sub(other.0))
}

fn add_int(own: &Quantity, other: &CelInt) -> Quantity {
    add(own, &Quantity(1000 * Amount::from(*other.inner())))
}

fn sub_int(own: &Quantity, other: &CelInt) -> Quantity {
    sub(own, &Quantity(1000 * Amount::from(*other.inner())))
}

fn is_integer(own: &Quantity) -> CelBool {
    as_integer(own).is_ok().into()
}

fn as_integer(own: &Quantity) -> Result<CelInt> {
    let whole = i64::try_from(own.0 / 1000).ok().filter(|_| own.0 % 1000 == 0);
    whole
        .map(CelInt::from)
        .ok_or_else(|| ExecutionError::function_error("asInteger", "not an integer"))
}

fn as_approximate_float(own: &Quantity) -> CelDouble {
    (own.0 as f64 / 1000.0).into()
}

fn semver(text: &CelString<'_>) -> Result<Version> {
    text.parse().map(Version).map_err(|error| ExecutionError::function_error("semver", error))
}

/// With `normalises`, a leading `v`, leading zeros, and a missing minor or patch number are accepted.
fn semver_in_any_form(text: &CelString<'_>, normalises: &CelBool) -> Result<Version> {
    if !normalises.inner() {
        return semver(text);
    }
    let text = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let plain = |number: &str| {
        number.parse().map_or_else(|_| number.to_owned(), |own: u64| own.to_string())
    };
    let mut numbers = Vec::from_iter(numbers.split('.').map(plain));
    if rest.is_empty() {
        numbers.resize(numbers.len().max(3), "0".to_owned());
    }
    semver(&(numbers.join(".") + rest).into())
}

fn is_semver(text: &CelString<'_>) -> CelBool {
    semver(text).is_ok().into()
}

fn is_semver_in_any_form(text: &CelString<'_>, normalises: &CelBool) -> CelBool {
    semver_in_any_form(text, normalises).is_ok().into()
}

fn major(own: &Version) -> CelInt {
    own.0.major.cast_signed().into()
}

fn minor(own: &Version) -> CelInt {
    own.0.minor.cast_signed().into()
}

fn patch(own: &Version) -> CelInt {
    own.0.patch.cast_signed().into()
}

/// The `cel` crate's own `matches` compiles its pattern at every call, and to any size.
fn with_pattern<T>(pattern: &str, apply: impl FnOnce(&Regex) -> T) -> Result<T> {
    thread_local! {
        static COMPILED: RefCell<HashMap<String, Result<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        if compiled.len() >= MOST_PATTERNS && !compiled.contains_key(pattern) {
            compiled.clear();
        }
        let regex = compiled.entry(pattern.to_owned()).or_insert_with(|| {
            // As in Go, `\w` and its like are ASCII. With all of Unicode, `\w{20}` would be too large.
            let built = RegexBuilder::new(pattern)
                .unicode(false)
                .size_limit(LARGEST_COMPILED_PATTERN)
                .build();
            built.map_err(|error| ExecutionError::function_error("matches", error))
        });
        regex.as_ref().map(apply).map_err(Clone::clone)
    })
}

fn matches(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelBool> {
    with_pattern(pattern, |regex| regex.is_match(text.as_bytes()).into())
}

fn text_of(found: Match<'_>) -> String {
    String::from_utf8_lossy(found.as_bytes()).into_owned()
}

fn find(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelString<'static>> {
    with_pattern(pattern, |regex| {
        regex.find(text.as_bytes()).map(text_of).unwrap_or_default().into()
    })
}

fn find_all(text: &CelString<'_>, pattern: &CelString<'_>) -> Result<CelList<'static>> {
    let value = |own| Box::new(CelString::from(text_of(own))) as Box<dyn Val>;
    with_pattern(pattern, |regex| {
        Vec::from_iter(regex.find_iter(text.as_bytes()).map(value)).into()
    })
}
