//! The console's pages. Each is a function from the fleet's summary to markup, in which all text is
//! escaped.

mod cpus;
mod fleet;
mod gangs;
mod node;
mod pod;
mod quotas;
mod search;
mod services;
mod shadow;
mod usage;
mod waiting;

use maud::{Markup, html};

pub(super) use self::fleet::{Filter, fleet};
pub(super) use self::gangs::gangs;
pub(super) use self::node::node;
pub(super) use self::pod::pod;
pub(super) use self::quotas::quotas;
pub(super) use self::search::search;
pub(super) use self::services::services;
pub(super) use self::shadow::shadow;
pub(super) use self::usage::usage;
pub(super) use self::waiting::{waiting, waiting_groups};
use super::drawing::figure;
use super::links::Links;
use super::summary::FleetSummary;

/// How many rows of a list make one page.
const ROWS: usize = 100;

/// What every page is made from.
#[derive(Clone, Copy)]
pub(super) struct PageContext<'a> {
    pub summary: &'a FleetSummary,
    pub links: &'a Links,
}

/// One page of a list.
struct ListPage<'a, T> {
    items: &'a [T],
    /// Counted from one.
    number: usize,
    pages: usize,
}

impl PageContext<'_> {
    /// Page `number` of a list, or the nearest page that exists. A saved console is not paginated.
    fn paginate<T>(self, all: &[T], size: usize, number: usize) -> ListPage<'_, T> {
        let size = if self.links.is_served() { size } else { usize::MAX };
        let pages = all.len().div_ceil(size).max(1);
        let number = number.clamp(1, pages);
        ListPage { items: all.chunks(size).nth(number - 1).unwrap_or_default(), number, pages }
    }
}

impl<T> ListPage<'_, T> {
    fn pager(&self, address: impl Fn(usize) -> String) -> Markup {
        let to = |number: usize| (1..=self.pages).contains(&number).then(|| address(number));
        html! {
            @if self.pages > 1 {
                nav.pager aria-label="Pages" {
                    a href=[to(self.number - 1)] rel="prev" { "← Previous" }
                    span { "Page " (figure(self.number)) " of " (figure(self.pages)) }
                    a href=[to(self.number + 1)] rel="next" { "Next →" }
                }
            }
        }
    }
}

pub(super) fn missing(name: &str) -> Markup {
    empty(
        &format!("{name} is not known"),
        "It may have ended, or be for another scheduler to place.",
    )
}

fn empty(heading: &str, detail: &str) -> Markup {
    html! { .empty { h2 { (heading) } p { (detail) } } }
}
