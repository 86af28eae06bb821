//! Reads a large `List`, as `kubectl get` prints it, in pieces and on several threads.
//!
//! The file is never in memory as a whole. Anything unexpected leaves it to the ordinary reader, which
//! also says what is wrong and on which line.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::thread;

use stowage_api::file::Source;
use stowage_api::yaml;

use super::document::Document;
use super::item::Item;
use super::{SIZE_LIMIT, value};

const PIECE: u64 = 1 << 20;
const SMALLEST_DUMP: u64 = 2 * PIECE;
const MOST_THREADS: usize = 8;
/// As much as the main thread has, which the limit on nesting allows for.
const STACK: usize = 8 << 20;

struct Layout {
    opening: &'static str,
    /// What begins each item, and can be nowhere inside one.
    item_start: &'static str,
    /// What must follow the items.
    kind: &'static str,
    /// Parses some items, or the opening with the last items and all that follows them.
    parse: fn(String) -> Option<Document>,
}

const LAYOUTS: [Layout; 2] = [
    Layout {
        opening: "apiVersion: v1\nitems:",
        item_start: "\n- ",
        kind: "\nkind: List\n",
        parse: parse_yaml,
    },
    Layout {
        opening: "{\n    \"apiVersion\": \"v1\",\n    \"items\": [",
        item_start: "\n        {\n",
        kind: "\n    \"kind\": \"List\"",
        parse: parse_json,
    },
];

/// The file's items in order. `None` if it is not such a dump.
pub(super) fn read(path: &Path) -> Option<Vec<Document>> {
    path.metadata().ok().filter(|own| (SMALLEST_DUMP..=SIZE_LIMIT).contains(&own.len()))?;
    let (mut file, mut unread) = (File::open(path).ok()?, Vec::new());
    (&mut file).take(PIECE).read_to_end(&mut unread).ok()?;
    let begins_with =
        |own: &&Layout| unread.starts_with([own.opening, own.item_start].concat().as_bytes());
    let layout = LAYOUTS.iter().find(begins_with)?;
    unread.drain(..layout.opening.len());

    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let (mut documents, mut pieces) = (Vec::new(), Vec::new());
    loop {
        let searched = unread.len();
        if (&mut file).take(PIECE).read_to_end(&mut unread).ok()? == 0 {
            break;
        }
        let start = layout.item_start.as_bytes();
        if let Some(at) = unread[searched..].windows(start.len()).rposition(|bytes| bytes == start)
        {
            let rest = unread.split_off(searched + at);
            pieces.push(String::from_utf8(std::mem::replace(&mut unread, rest)).ok()?);
        }
        if pieces.len() == threads {
            documents.extend(parse_all(layout, std::mem::take(&mut pieces))?);
        }
    }
    let rest = String::from_utf8(unread).ok().filter(|rest| rest.contains(layout.kind))?;
    pieces.push([layout.opening, &rest].concat());
    documents.extend(parse_all(layout, pieces)?);
    Some(documents)
}

fn parse_all(layout: &Layout, pieces: Vec<String>) -> Option<Vec<Document>> {
    let has_only_objects = |own: &Document| {
        !own.items.iter().any(|item| matches!(item, Item::Stray | Item::Kindless(_)))
    };
    thread::scope(|scope| {
        let start = |piece| {
            thread::Builder::new().stack_size(STACK).spawn_scoped(scope, || (layout.parse)(piece))
        };
        let threads = Vec::from_iter(pieces.into_iter().map(start));
        threads.into_iter().map(|own| own.ok()?.join().ok()?.filter(has_only_objects)).collect()
    })
}

fn parse_yaml(text: String) -> Option<Document> {
    // Where a document ends is only known to a reader of the whole file.
    if text.contains("\n...") || text.contains("\n---") {
        return None;
    }
    let source = Source { name: String::new(), text };
    let mut options = yaml::options(&source);
    options.strict_booleans = true;
    // The limits on aliases hold for a whole file, and kubectl writes none.
    options.budget.as_mut()?.max_aliases = 0;
    value::YAML_SOURCE
        .set(&source, || serde_saphyr::from_str_with_options(&source.text, options))
        .ok()
}

fn parse_json(text: String) -> Option<Document> {
    match text.strip_suffix(',') {
        Some(items) => serde_json::from_str(&format!("[{items}]")).ok(),
        None => serde_json::from_str(&text).ok(),
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;
    use serde_json::ser::PrettyFormatter;
    use serde_json::{Serializer, json};

    use super::*;

    const PODS: usize = 40;

    fn names_read_from(text: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        let name = |item| match item {
            Item::Object(object) => object.meta().name.to_string(),
            _ => "no object".to_owned(),
        };
        Some(read(file.path())?.into_iter().flat_map(|own| own.items).map(name).collect())
    }

    /// One item is larger than a piece.
    fn filling(pod: usize) -> String {
        "x".repeat(if pod == 20 { 2 << 20 } else { 1 << 16 })
    }

    #[test]
    fn every_item_is_read_once_and_in_order_or_the_file_is_left_alone() {
        let names = Some(Vec::from_iter((0..PODS).map(|pod| format!("p{pod}"))));
        let item =
            |pod| format!("- data: {}\n  kind: Pod\n  metadata:\n    name: p{pod}\n", filling(pod));
        let yaml = format!(
            "apiVersion: v1\nitems:\n{}kind: List\n",
            String::from_iter((0..PODS).map(item))
        );
        assert_eq!(names_read_from(&yaml), names);

        let item = |pod| json!({"data": filling(pod), "kind": "Pod", "metadata": {"name": format!("p{pod}")}});
        let list = json!({"apiVersion": "v1", "items": Vec::from_iter((0..PODS).map(item)), "kind": "List"});
        let mut json = Vec::new();
        list.serialize(&mut Serializer::with_formatter(
            &mut json,
            PrettyFormatter::with_indent(b"    "),
        ))
        .unwrap();
        let json = String::from_utf8(json).unwrap();
        assert_eq!(names_read_from(&json), names);

        for unusual in [
            json[..json.len() - 1].to_owned(),
            yaml.replace("kind: List", "kind: PodList"),
            yaml.replace("name: p1\n", "name: p1\n---\n"),
            yaml.replace("name: p1\n", "name: &first p1\n    uid: *first\n"),
        ] {
            assert_eq!(names_read_from(&unusual), None);
        }
    }
}
