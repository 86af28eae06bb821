//! What a scheduler in shadow mode would have done differently.

use maud::{Markup, html};

use super::empty;
use crate::console::drawing::figure;
use crate::console::links::{named, of_object};
use crate::shadow::{Comparison, Comparisons};

pub(in crate::console) fn shadow(comparisons: &Comparisons) -> Markup {
    html! {
        .heading.top {
            h1 { "Shadow" }
            span.key { "The same node for " (figure(comparisons.agreed)) " of " (figure(comparisons.all)) " pods." }
        }
        @if comparisons.differences.is_empty() {
            (empty("No differences", "A pod is compared when the other scheduler binds it, or leaves it waiting."))
        }
        @for comparison in &comparisons.differences { (difference(comparison)) }
    }
}

fn difference(Comparison { pod, theirs, ours }: &Comparison) -> Markup {
    html! {
        .panel.line {
            .row { (named(pod, Some(of_object("/pod", pod).to_string()))) }
            p.reason {
                @match theirs {
                    Some(node) => { "It was bound to " (node) ". " }
                    None => "It was left waiting. ",
                }
                @match ours {
                    Ok(node) => { "Stowage would have bound it to " (node) "." }
                    Err(reason) => { "Stowage would have had it wait: " (reason) }
                }
            }
        }
    }
}
