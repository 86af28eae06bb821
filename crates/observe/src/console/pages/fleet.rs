//! The first page: what is free, what is broken, who holds the rest, and every node.

use maud::{Markup, html};
use stowage_api::wording::{Figure, counted};
use stowage_core::model::Amount;

use super::teams::cards_worth;
use super::{PageContext, nodes, problems, waiting};
use crate::console::address::Address;
use crate::console::drawing::{self, figure, gibibytes, percent, stat};
use crate::console::summary::{Capacity, OTHERS};

const TEAMS_NAMED: usize = 24;
/// A node can call its cards anything, so the table of models needs an end.
const MODELS_LISTED: usize = 50;

pub(in crate::console) fn fleet(context: PageContext<'_>) -> Markup {
    html! {
        h1.unseen { "Fleet" }
        (sums(context))
        @if !context.summary.models.is_empty() { (free_cards(context)) }
        (problems::first_few(context))
        @if !context.summary.teams.is_empty() { (teams(context)) }
        (nodes::list(context))
    }
}

fn sums(PageContext { summary, links, address }: PageContext<'_>) -> Markup {
    let (model, none) = (address.get("model"), Capacity::default());
    let sums = model.map_or(&summary.total, |model| summary.models.get(model).unwrap_or(&none));
    let showing = |what| links.to_results(Address::of("/").with("model", model).with("show", what));
    let in_use = format!("of {} {}", Figure(sums.cards.total), model.unwrap_or("cards"));
    let compute = format!("{} of {} cores", Figure(sums.cores.used), Figure(sums.cores.total));
    let idle = format!("and {} partly free", Figure(sums.partly_free));
    let gangs = summary.snapshot.gangs.iter().filter(|gang| gang.waiting > 0).count();
    let waiting = format!(
        "{} among them{}",
        counted(gangs as Amount, "gang"),
        model.map_or("", |_| "; any model")
    );
    html! {
        .stats {
            (stat("Cards in use", &Figure(sums.cards.used).to_string(), &in_use, Some(sums.cards), showing(nodes::IN_USE)))
            @if sums.memory.total > 0 {
                (stat("Card memory", &sums.memory.percent(), &gibibytes(sums.memory, 1024), Some(sums.memory), showing(nodes::IN_USE)))
                (stat("Card compute", &sums.cores.percent(), &compute, Some(sums.cores), showing(nodes::IN_USE)))
            }
            (stat("Idle cards", &Figure(sums.idle).to_string(), &idle, None, showing(nodes::IDLE)))
            (stat("Waiting pods", &figure(waiting::count(summary)).to_string(), &waiting, None, links.to(Address::of("/waiting"))))
        }
    }
}

fn free_cards(PageContext { summary, links, address }: PageContext<'_>) -> Markup {
    let cell = |model: &str, title: &str, count: Amount, show: Option<&str>| {
        let link = links
            .to_results(Address::of("/").with("model", model).with("show", show))
            .filter(|_| count > 0);
        html! { td.figure data-label=(title) { a.link href=[link] { (Figure(count)) } } }
    };
    html! {
        .panel.flush { table.free.stacked {
            thead { tr {
                th { "What is free" }
                @for title in ["Cards", "Idle", "Partly free", "Closed"] { th.figure { (title) } }
                th { "Most whole cards on one node" }
                th { "Largest free part of a card in use" }
            } }
            tbody { @for (model, own) in summary.models.iter().take(MODELS_LISTED) {
                tr data-key=(model) {
                    th scope="row" { a.name href=[links.to(address.toggling("model", model))]
                        aria-current=[(address.get("model") == Some(model)).then_some("true")] { (model) } }
                    (cell(model, "Cards", own.cards.total, None))
                    (cell(model, "Idle", own.idle, Some(nodes::IDLE)))
                    (cell(model, "Partly free", own.partly_free, Some(nodes::PARTLY_FREE)))
                    (cell(model, "Closed", own.closed, Some(nodes::CLOSED)))
                    td.half data-label="Most on one node" { @match &own.most_idle {
                        Some((cards, node)) => a.link href=[links.to_node(node)] { (counted(*cards, "card")) },
                        None => span.faint { "none" },
                    } }
                    td.half data-label="Largest free part" { @match &own.largest_slice {
                        Some((room, node)) => a.link href=[links.to_node(node)] {
                            (Figure(room.memory)) " MiB" @if let Some(cores) = room.cores { ", " (cores) " cores" }
                        },
                        None => span.faint { "none" },
                    } }
                }
            } }
        } }
    }
}

fn teams(context @ PageContext { summary, links, .. }: PageContext<'_>) -> Markup {
    let all = (summary.total.cards.total as f64).max(summary.teams.iter().map(|own| own.1).sum());
    let (named, others) = summary.teams.split_at(summary.teams.len().min(TEAMS_NAMED));
    let rest: f64 = others.iter().map(|(_, cards)| cards).sum();
    let parts = named.iter().map(|(team, cards)| (summary.colour(team), *cards));
    let parts = parts.chain([(OTHERS, rest)]).scan(0.0, |start, (colour, cards)| {
        *start += cards;
        Some((colour, (*start - cards) / all, cards / all))
    });
    html! {
        .panel.teams {
            svg.beam role="img" aria-label="Each team's part of all cards" {
                rect.bay width="100%" height="100%" {}
                @for (colour, start, size) in parts {
                    rect class={ "slice " (colour) } x=(percent(start)) width=(percent(size)) height="100%" {}
                }
            }
            .chips {
                @for (team, cards) in named {
                    span.chip data-key=(team) { (drawing::team(context, team)) " " span.faint { (cards_worth(*cards)) } }
                }
                @if !others.is_empty() {
                    a.chip.link href=[links.to(Address::of("/teams"))] { (counted(others.len() as Amount, "more team")) ", " (cards_worth(rest)) }
                }
            }
        }
    }
}
