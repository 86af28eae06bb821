//! The console's pages. Each is a function from the fleet's summary to markup, in which all text is
//! escaped.

mod cpus;
mod fleet;
mod gangs;
mod node;
mod nodes;
mod pod;
mod pods;
mod problems;
mod quotas;
mod search;
mod services;
mod shadow;
mod teams;
mod usage;
mod waiting;

use maud::{Markup, html};

pub(super) use self::fleet::fleet;
pub(super) use self::gangs::{gang, gangs};
pub(super) use self::node::node;
pub(super) use self::pod::pod;
pub(super) use self::pods::pods;
pub(super) use self::problems::problems;
pub(super) use self::quotas::quotas;
pub(super) use self::search::search;
pub(super) use self::services::services;
pub(super) use self::shadow::shadow;
pub(super) use self::teams::{team, teams};
pub(super) use self::usage::usage;
pub(super) use self::waiting::{count as waiting_count, waiting, waiting_groups};
use super::address::Address;
use super::links::Links;
use super::summary::FleetSummary;

/// What every page is made from.
#[derive(Clone, Copy)]
pub(super) struct PageContext<'a> {
    pub summary: &'a FleetSummary,
    pub links: &'a Links,
    pub address: &'a Address,
}

/// Why a page cannot be shown.
pub(super) struct Refusal {
    pub heading: String,
    pub detail: String,
}

impl Refusal {
    pub fn unknown(what: &str, name: impl std::fmt::Display, detail: &str) -> Self {
        Self { heading: format!("No {what} “{name}” is known"), detail: detail.to_owned() }
    }

    pub fn page(&self) -> Markup {
        html! { .empty { h1 { (self.heading) } p { (self.detail) } p { a.link href="/" { "Go to the fleet" } } } }
    }
}

fn empty(heading: &str, detail: &str) -> Markup {
    html! { .empty { h2 { (heading) } p { (detail) } } }
}
