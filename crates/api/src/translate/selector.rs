//! Label and node selectors. A term that cannot be understood matches nothing, as in Kubernetes.

use stowage_core::model::{Name, NodeSelector, NodeTerm, Requirement, Selector, Test};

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

/// Reads a label selector as kubectl takes it: `a=b,c!=d,e in (f,g),h notin (i),j,!k`.
pub fn parse(text: &str) -> Result<Selector, String> {
    let mut is_in_list = false;
    let parts = text.split(|letter| {
        is_in_list = (is_in_list || letter == '(') && letter != ')';
        letter == ',' && !is_in_list
    });
    let read = |part: &str| {
        parse_requirement(part.trim()).ok_or_else(|| {
            format!("{part:?} is none of KEY=VALUE, KEY!=VALUE, KEY in (A,B), KEY notin (A,B), KEY and !KEY")
        })
    };
    parts.map(read).collect::<Result<_, _>>().map(Selector)
}

fn parse_requirement(text: &str) -> Option<Requirement> {
    let word = |text: &str| {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_./".contains(letter);
        text.trim().chars().all(is_plain).then(|| Name::from(text.trim()))
    };
    let list = |text: &str| {
        text.trim()
            .strip_prefix('(')?
            .strip_suffix(')')?
            .split(',')
            .map(word)
            .collect::<Option<Vec<_>>>()
    };
    let (key, test) = if let Some((key, value)) = text.split_once("!=") {
        (key, Test::NotIn(vec![word(value)?]))
    } else if let Some((key, value)) = text.split_once("==").or(text.split_once('=')) {
        (key, Test::In(vec![word(value)?]))
    } else if let Some((key, values)) = text.split_once(" notin") {
        (key, Test::NotIn(list(values)?))
    } else if let Some((key, values)) = text.split_once(" in") {
        (key, Test::In(list(values)?))
    } else {
        text.strip_prefix('!').map_or((text, Test::Exists), |key| (key, Test::Absent))
    };
    Some(Requirement { key: word(key).filter(|key| !key.is_empty())?, test })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let names = |names: &[&str]| names.iter().map(|name| Name::from(*name)).collect();
        let read = parse("a.io/b=c, d != e,f in (g, h),i notin(j),k,!l,m==").unwrap();
        let tests: Vec<_> = read.0.iter().map(|own| (&*own.key, own.test.clone())).collect();
        let expected = [
            ("a.io/b", Test::In(names(&["c"]))),
            ("d", Test::NotIn(names(&["e"]))),
            ("f", Test::In(names(&["g", "h"]))),
            ("i", Test::NotIn(names(&["j"]))),
            ("k", Test::Exists),
            ("l", Test::Absent),
            ("m", Test::In(names(&[""]))),
        ];
        assert_eq!(tests, expected);
        for bad in ["", "a,", "=b", "a: b", "a in b", "a in (b", "a=b=c", "!a=b"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }
}
