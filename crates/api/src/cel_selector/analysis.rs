//! What can be said of an expression before it is evaluated: what it reads, and what it can cost.

use std::collections::BTreeSet;

use cel::common::ast::{
    CallExpr, ComprehensionExpr, EntryExpr, Expr, IdedExpr, LiteralValue, operators,
};

use crate::limits;

/// The size that is assumed for a device, and for any part of one.
const DEVICE_SIZE: u64 = 256;
/// No value may be able to grow beyond so many bytes or items.
const LARGEST_VALUE: u64 = 1 << 20;
/// So many bytes or items cost as much as one operation.
const SIZE_PER_OPERATION: u64 = 256;
/// A pattern that is written out is compiled once. Any other may be compiled at every call.
const COST_OF_FIXED_PATTERN: u64 = 16;
const COST_OF_OTHER_PATTERN: u64 = 4096;

/// Functions whose result or work grows with the product of their arguments' sizes.
const MULTIPLYING: [&str; 5] = ["replace", "join", "format", "intersects", "equivalent"];
const MATCHING: [&str; 3] = ["matches", "find", "findAll"];
const COMPARING: [&str; 12] = [
    operators::EQUALS,
    operators::NOT_EQUALS,
    operators::LESS,
    operators::LESS_EQUALS,
    operators::GREATER,
    operators::GREATER_EQUALS,
    operators::IN,
    operators::LOGICAL_AND,
    operators::LOGICAL_OR,
    operators::LOGICAL_NOT,
    "size",
    "matches",
];

#[derive(Debug)]
pub(super) struct Analysis {
    /// The only attributes and capacities that it reads, as `DOMAIN/NAME`. `None` if it may read any.
    pub names: Option<BTreeSet<String>>,
    pub cost_without_loops: u64,
    /// The most that one round of any of its loops costs.
    pub cost_per_round: u64,
}

impl Analysis {
    pub fn of(expression: &IdedExpr) -> Result<Self, String> {
        let mut walk = Walk {
            names: Some(BTreeSet::new()),
            operations: 0,
            longest_round: 0,
            largest: 0,
            variables: Vec::new(),
        };
        walk.size_of(expression, 0)?;
        Ok(Self {
            names: walk.names,
            cost_without_loops: walk.operations + walk.largest / SIZE_PER_OPERATION,
            cost_per_round: walk.longest_round + walk.largest / SIZE_PER_OPERATION,
        })
    }
}

struct Walk<'a> {
    names: Option<BTreeSet<String>>,
    operations: u64,
    longest_round: u64,
    largest: u64,
    /// The variables in scope with their sizes, innermost last.
    variables: Vec<(&'a str, u64)>,
}

impl<'a> Walk<'a> {
    /// The most bytes or items that the expression's value can have.
    fn size_of(&mut self, expression: &'a IdedExpr, depth: usize) -> Result<u64, String> {
        limits::SELECTOR_DEPTH.check(depth)?;
        self.operations += 1;
        let is_fixed_read =
            self.variable("device").is_none() && self.note_read(expression).is_some();
        let mut sum = |parts: &mut dyn Iterator<Item = &'a IdedExpr>| -> Result<u64, String> {
            parts.map(|part| self.size_of(part, depth + 1)).sum()
        };
        let size = match &expression.expr {
            _ if is_fixed_read => DEVICE_SIZE,
            Expr::Literal(LiteralValue::String(text)) => 1 + text.inner().len() as u64,
            Expr::Literal(LiteralValue::Bytes(bytes)) => 1 + bytes.inner().len() as u64,
            Expr::Literal(_) => 1,
            Expr::Ident(name) => self.variable(name).unwrap_or_else(|| {
                self.names.take_if(|_| name.trim_start_matches('.').starts_with("device"));
                DEVICE_SIZE
            }),
            Expr::Select(select) => self.size_of(&select.operand, depth + 1)?,
            Expr::List(list) => 1 + sum(&mut list.elements.iter())?,
            Expr::Map(map) => {
                let entries = map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                });
                1 + sum(&mut entries.into_iter())?
            }
            Expr::Call(call) => self.size_of_call(call, depth + 1)?,
            Expr::Comprehension(each) => self.size_of_loop(each, depth + 1)?,
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("it builds a message, and none is defined".to_owned());
            }
        };
        self.note_size(size)
    }

    fn note_size(&mut self, size: u64) -> Result<u64, String> {
        self.largest = self.largest.max(size);
        if size > LARGEST_VALUE { Err(super::TOO_COSTLY.to_owned()) } else { Ok(size) }
    }

    fn variable(&self, name: &str) -> Option<u64> {
        self.variables.iter().rev().find(|(own, _)| *own == name).map(|(_, size)| *size)
    }

    /// Notes an expression such as `device.driver` or `device.attributes["DOMAIN"].NAME`.
    fn note_read(&mut self, expression: &IdedExpr) -> Option<()> {
        let is_device = |own: &IdedExpr| matches!(&own.expr, Expr::Ident(name) if name == "device");
        let (parent, name) = field(expression)?;
        if is_device(parent) {
            return matches!(name, "driver" | "allowMultipleAllocations").then_some(());
        }
        let (map, domain) = field(parent)?;
        // Whether a domain exists depends on all its attributes, and only a plain index hides that.
        let is_plain =
            matches!(&parent.expr, Expr::Call(call) if call.func_name == operators::INDEX);
        field(map).filter(|(root, _)| is_plain && is_device(root))?;
        self.names.iter_mut().for_each(|names| _ = names.insert(format!("{domain}/{name}")));
        Some(())
    }

    fn size_of_call(&mut self, call: &'a CallExpr, depth: usize) -> Result<u64, String> {
        let is_library = |own: &&IdedExpr| matches!(&own.expr, Expr::Ident(name) if matches!(&**name, "sets" | "lists"));
        let (name, target) = (&*call.func_name, call.target.as_deref());
        let parts = target.filter(|own| !is_library(own)).into_iter().chain(&call.args);
        let sizes = parts.map(|part| self.size_of(part, depth)).collect::<Result<Vec<_>, _>>()?;
        let (sum, product) =
            (sizes.iter().sum::<u64>(), sizes.iter().copied().fold(1, u64::saturating_mul));
        if MATCHING.contains(&name) {
            let is_fixed = call.args.iter().any(|own| text_of(own).is_some());
            self.operations += if is_fixed { COST_OF_FIXED_PATTERN } else { COST_OF_OTHER_PATTERN };
        }
        Ok(match (name, call.args.first().map(|own| &own.expr)) {
            ("range", Some(Expr::Literal(LiteralValue::Int(count)))) => {
                count.inner().unsigned_abs()
            }
            ("range", _) => u64::MAX,
            ("distinct", _) => self.note_size(sum * sum).and(Ok(sum))?,
            ("contains", _) if target.is_some_and(|own| is_library(&own)) => {
                self.note_size(product).and(Ok(1))?
            }
            _ if MULTIPLYING.contains(&name) => product.max(sum),
            _ if COMPARING.contains(&name) => 1,
            _ => sum,
        })
    }

    /// The most items that a loop over `range` has, and the largest size of one.
    fn rounds_and_item_size(
        &mut self,
        range: &'a IdedExpr,
        depth: usize,
    ) -> Result<(u64, u64), String> {
        if let Expr::List(list) = &range.expr {
            let mut sizes = list.elements.iter().map(|item| self.size_of(item, depth + 1));
            let largest = sizes.try_fold(1, |most: u64, size| size.map(|size| most.max(size)))?;
            return Ok((list.elements.len() as u64, largest));
        }
        // A device has at most 32 attributes, so a part of one has fewer items than its size says.
        let size = self.size_of(range, depth)?;
        Ok((if size == DEVICE_SIZE { 32 } else { size.saturating_sub(1) }, size))
    }

    /// `cel.bind` is a loop over an empty list. Every other macro adds at most one step's value for each item.
    fn size_of_loop(&mut self, each: &'a ComprehensionExpr, depth: usize) -> Result<u64, String> {
        let (rounds, item) = self.rounds_and_item_size(&each.iter_range, depth)?;
        let first = self.size_of(&each.accu_init, depth)?;
        let outer = self.variables.len();
        self.variables.push((&each.accu_var, first));
        self.variables.extend(
            [&each.iter_var].into_iter().chain(&each.iter_var2).map(|name| (&**name, item)),
        );
        let before = self.operations;
        self.size_of(&each.loop_cond, depth)?;
        let step = self.size_of(&each.loop_step, depth)?;
        self.longest_round = self.longest_round.max(self.operations - before);
        self.variables.truncate(outer);
        self.variables.push((&each.accu_var, first + rounds * step));
        let size = self.size_of(&each.result, depth)?;
        self.variables.truncate(outer);
        Ok(size)
    }
}

/// The two parts of `a.b`, `a.?b`, `a["b"]` or `a[?"b"]`.
fn field(expression: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &expression.expr {
        Expr::Select(select) => Some((&select.operand, &select.field)),
        Expr::Call(CallExpr { func_name, args, .. })
            if [operators::INDEX, operators::OPT_INDEX, operators::OPT_SELECT]
                .contains(&&**func_name) =>
        {
            Some((args.first()?, text_of(args.get(1)?)?))
        }
        _ => None,
    }
}

fn text_of(expression: &IdedExpr) -> Option<&str> {
    if let Expr::Literal(LiteralValue::String(text)) = &expression.expr {
        Some(text.inner())
    } else {
        None
    }
}
