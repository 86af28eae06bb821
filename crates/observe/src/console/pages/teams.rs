//! Teams, with their quotas and their pods.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use stowage_api::wording::counted;
use stowage_core::model::{Amount, Name};

use super::pods::{self, RUNNING, WAITING};
use super::{PageContext, Refusal, quotas};
use crate::console::address::Address;
use crate::console::drawing::{self, figure, stat};
use crate::console::links::of_team;
use crate::console::list::{self, Column, ROWS};
use crate::console::summary::FleetSummary;
use crate::report;

#[derive(Clone, Copy, Default)]
struct Counts {
    cards: f64,
    running: usize,
    waiting: usize,
}

fn counts(summary: &FleetSummary) -> BTreeMap<&Name, Counts> {
    let mut teams = BTreeMap::<&Name, Counts>::new();
    for row in pods::all(summary) {
        let own = teams.entry(row.pod().team()).or_default();
        own.running += usize::from(row.state() == RUNNING);
        own.waiting += usize::from(row.state() == WAITING);
    }
    summary.teams.iter().for_each(|(team, cards)| teams.entry(team).or_default().cards = *cards);
    teams
}

pub(super) fn cards_worth(cards: f64) -> String {
    if cards < 100.0 {
        format!("{cards:.1} cards")
    } else {
        counted(cards.round() as Amount, "card")
    }
}

pub(in crate::console) fn teams(context: PageContext<'_>) -> Markup {
    let columns: [Column<(&Name, Counts)>; 4] = [
        Column::new("Team", "", |a, b| a.0.cmp(b.0)),
        Column::new("Cards", "figure", |a, b| b.1.cards.total_cmp(&a.1.cards)),
        Column::new("Running", "figure", |a, b| b.1.running.cmp(&a.1.running)),
        Column::new("Waiting", "figure", |a, b| b.1.waiting.cmp(&a.1.waiting)),
    ];
    let mut teams = Vec::from_iter(
        counts(context.summary)
            .into_iter()
            .filter(|(team, _)| list::search_text(context).is_in(team)),
    );
    teams.sort_by(columns[1].order);
    list::sort(context, &mut teams, &columns);
    let page = list::page(context, &teams, ROWS);
    let rows = html! {
        @for (team, own) in page.items {
            tr data-key=(team) {
                th scope="row" { (drawing::team(context, team)) }
                td.figure { a.link href=[context.links.to_results(Address::of("/").with("team", &***team))] { (format!("{:.1}", own.cards)) } }
                @for (state, count) in [(RUNNING, own.running), (WAITING, own.waiting)] {
                    td.figure { a.link href=[context.links.to_results(of_team(team).with("state", state))] { (figure(count)) } }
                }
            }
        }
    };
    html! {
        .heading { h1 { "Teams" } span.key { "A team is a quota, or a namespace whose pods have none." } }
        (list::heading(context, &counted(teams.len() as Amount, "team"), &Markup::default()))
        (list::table(context, &columns, rows))
        (page.pager)
    }
}

/// A quota's page also has the pods of the quotas below it, as its figures do.
pub(in crate::console) fn team(
    context @ PageContext { summary, links, address }: PageContext<'_>,
) -> Result<Markup, Refusal> {
    let name = address.get("name").unwrap_or_default();
    let tree = report::quotas(&summary.snapshot);
    let from_own =
        &tree[tree.iter().position(|quota| *quota.name == *name).unwrap_or(tree.len())..];
    let below = from_own.iter().skip(1).take_while(|quota| quota.depth > from_own[0].depth).count();
    let family = &from_own[..from_own.len().min(1 + below)];
    let names = BTreeSet::from_iter(family.iter().map(|quota| &*quota.name).chain([name]));
    let members = Vec::from_iter(
        counts(summary)
            .into_iter()
            .filter(|(team, _)| names.contains(&***team))
            .map(|(_, own)| own),
    );
    if family.is_empty() && members.is_empty() {
        return Err(Refusal::unknown(
            "team",
            name,
            "No quota has that name, and no pod counts for it.",
        ));
    }
    let cards = members.iter().fold(0.0, |sum, own| sum + own.cards);
    let count = |state, of: fn(&Counts) -> usize| {
        let link = links.to_results(of_team(name).with("state", state));
        stat(
            &format!("Pods {state}"),
            &figure(members.iter().map(of).sum()).to_string(),
            "",
            None,
            link,
        )
    };
    let nodes = links.to_results(Address::of("/").with("team", name)).filter(|_| below == 0);
    Ok(html! {
        h1 { span.faint { "Team " } (name) }
        .stats {
            (stat("Cards held", &format!("{cards:.1}"), "A slice counts for its part of the memory", None, nodes))
            (count(RUNNING, |own| own.running))
            (count(WAITING, |own| own.waiting))
        }
        @if !family.is_empty() { (quotas::table(context, &family[..family.len().min(ROWS)])) }
        (pods::list(context, |pod| names.contains(&**pod.team())))
    })
}
