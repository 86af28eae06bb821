//! Filters, sorts and pages a list as its address says, and draws the controls for that.

use std::cmp::Ordering;

use maud::{Markup, html};

use super::drawing::figure;
use super::links::RESULTS;
use super::pages::PageContext;

/// How many rows make one page.
pub(super) const ROWS: usize = 100;

/// A column of a table, or an order to choose.
pub(super) struct Column<T> {
    pub title: &'static str,
    /// `figure` aligns it to the right, and `optional` hides it on a narrow screen.
    pub class: &'static str,
    /// The order at the first click.
    pub order: fn(&T, &T) -> Ordering,
}

impl<T> Column<T> {
    pub const fn new(
        title: &'static str,
        class: &'static str,
        order: fn(&T, &T) -> Ordering,
    ) -> Self {
        Self { title, class, order }
    }

    /// Its name in an address.
    fn key(&self) -> String {
        self.title.to_lowercase().replace(' ', "-")
    }
}

/// Text that is searched for. It matches in any letter case, and empty text matches everything.
#[derive(Clone, Copy)]
pub(super) struct SearchText<'a>(pub &'a str);

impl SearchText<'_> {
    pub fn is_in(self, text: &str) -> bool {
        let wanted = self.0.as_bytes();
        wanted.is_empty()
            || text.as_bytes().windows(wanted.len()).any(|part| part.eq_ignore_ascii_case(wanted))
    }

    pub fn is_in_key(self, namespace: &str, name: &str) -> bool {
        if self.0.contains('/') {
            self.is_in(&format!("{namespace}/{name}"))
        } else {
            self.is_in(namespace) || self.is_in(name)
        }
    }
}

/// The page of a list that the address names, or the nearest that exists.
pub(super) struct Page<'a, T> {
    pub items: &'a [T],
    pub pager: Markup,
}

/// A saved console has every list on one page.
pub(super) fn page<'a, T>(context: PageContext<'_>, all: &'a [T], size: usize) -> Page<'a, T> {
    let size = if context.links.is_served() { size } else { usize::MAX };
    let pages = all.len().div_ceil(size).max(1);
    let number = context.address.number("page").unwrap_or(1).clamp(1, pages);
    let to = |number: usize| {
        context
            .links
            .to_results(context.address.with("page", &*number.to_string()))
            .filter(|_| (1..=pages).contains(&number))
    };
    let pager = html! {
        @if pages > 1 {
            nav.pager aria-label="Pages" {
                a href=[to(number - 1)] rel="prev" { "← Previous" }
                span { "Page " (figure(number)) " of " (figure(pages)) }
                a href=[to(number + 1)] rel="next" { "Next →" }
            }
        }
    };
    Page { items: all.chunks(size).nth(number - 1).unwrap_or_default(), pager }
}

pub(super) fn search_text(context: PageContext<'_>) -> SearchText<'_> {
    SearchText(context.address.get("q").unwrap_or_default().trim())
}

/// Rows that are equal in the chosen column keep their order.
pub(super) fn sort<T>(context: PageContext<'_>, rows: &mut [T], columns: &[Column<T>]) {
    let Some(chosen) = context.address.get("sort") else { return };
    let Some(column) = columns.iter().find(|own| own.key() == chosen.trim_start_matches('-'))
    else {
        return;
    };
    rows.sort_by(
        |a, b| if chosen.starts_with('-') { (column.order)(b, a) } else { (column.order)(a, b) },
    );
}

/// A link that sorts by the column, or reverses the order if it is the chosen one.
fn sort_link<T>(context: PageContext<'_>, column: &Column<T>, class: &str) -> Markup {
    let (key, chosen) = (column.key(), context.address.get("sort").unwrap_or_default());
    let is_chosen = chosen.trim_start_matches('-') == key;
    let next = if chosen == key { format!("-{key}") } else { key };
    html! {
        a class=(class) href=[context.links.to_results(context.address.with("sort", &*next))] aria-current=[is_chosen.then_some("true")] {
            (column.title) @if is_chosen { @if chosen.starts_with('-') { " ↑" } @else { " ↓" } }
        }
    }
}

pub(super) fn table<T>(context: PageContext<'_>, columns: &[Column<T>], rows: Markup) -> Markup {
    html! {
        .panel.flush { table {
            thead { tr { @for column in columns { th class=(column.class) { (sort_link(context, column, "sort")) } } } }
            tbody { (rows) }
        } }
    }
}

/// The orders to choose, for a list that is not a table.
pub(super) fn orders<T>(context: PageContext<'_>, columns: &[Column<T>]) -> Markup {
    html! {
        @if context.links.is_served() {
            nav.chips.orders aria-label="Order" { span.label { "Order" } @for column in columns { (sort_link(context, column, "chip outlined")) } }
        }
    }
}

/// A link for each value of one parameter. A second click takes the filter off.
pub(super) fn choices<'a>(
    context: PageContext<'_>,
    (label, key): (&str, &str),
    values: impl IntoIterator<Item = &'a str>,
) -> Markup {
    html! {
        @if context.links.is_served() {
            nav.chips aria-label=(label) {
                span.label { (label) }
                @for value in values {
                    a.chip.outlined href=[context.links.to_results(context.address.toggling(key, value))]
                        aria-current=[(context.address.get(key) == Some(value)).then_some("true")] { (value) }
                }
            }
        }
    }
}

/// The line above a list: its length, a box to filter it by name, and `controls`.
pub(super) fn heading(context: PageContext<'_>, title: &str, controls: &Markup) -> Markup {
    let (address, is_served) = (context.address, context.links.is_served());
    html! {
        .heading.controls id=[is_served.then_some(RESULTS)] {
            h2 { (title) }
            @if is_served {
                form.filter action={ (address.path()) "#" (RESULTS) } {
                    @for (key, value) in address.with("q", None).parameters() { input type="hidden" name=(key) value=(value); }
                    input type="search" name="q" value=[address.get("q")] maxlength="200" placeholder="Filter by name" aria-label="Filter by name";
                }
            }
            (controls)
        }
    }
}
