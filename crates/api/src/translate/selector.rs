//! Label and node selectors. A term that cannot be understood matches nothing, as in Kubernetes.

use stowage_core::model::{NodeSelector, NodeTerm, Requirement, Selector, Test};

use crate::objects::{self, Expression, LabelSelector, NodeSelectorTerm, Text};

/// A selector that is absent matches nothing; one that is empty matches everything.
pub fn labels(selector: Option<&LabelSelector>) -> Selector {
    let Some(selector) = selector else { return Selector::nothing() };
    let mut all = Selector::all_of(&selector.match_labels.to_labels());
    all.0.extend(selector.match_expressions.iter().map(requirement));
    all
}

pub(super) fn nodes(selector: &objects::NodeSelector) -> NodeSelector {
    NodeSelector(selector.node_selector_terms.iter().map(node_term).collect())
}

pub(super) fn node_term(term: &NodeSelectorTerm) -> NodeTerm {
    if term.match_expressions.is_empty() && term.match_fields.is_empty() {
        return NodeTerm { labels: Selector::nothing(), name: Vec::new() };
    }
    let name = |field: &Expression| match &*field.key {
        "metadata.name" => requirement(field).test,
        _ => Test::In(Vec::new()),
    };
    NodeTerm {
        labels: Selector(term.match_expressions.iter().map(requirement).collect()),
        name: term.match_fields.iter().map(name).collect(),
    }
}

fn requirement(Expression { key, operator, values }: &Expression) -> Requirement {
    Requirement { key: key.0.clone(), test: test(operator, values) }
}

pub(super) fn test(operator: &str, values: &[Text]) -> Test {
    let names = || values.iter().map(|value| value.0.clone()).collect();
    let bound = || values.first().filter(|_| values.len() == 1)?.parse().ok();
    let test = match operator {
        "In" => Some(Test::In(names())),
        "NotIn" => Some(Test::NotIn(names())),
        "Exists" => Some(Test::Exists),
        "DoesNotExist" => Some(Test::Absent),
        "Gt" => bound().map(Test::Above),
        "Lt" => bound().map(Test::Below),
        _ => None,
    };
    test.unwrap_or(Test::In(Vec::new()))
}
