//! What is around every page: the head, the tabs and the search box.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::drawing::figure;
use super::pages::PageContext;
use super::{LOGO, STYLE};
use crate::Role;

/// A saved page runs nothing and fetches nothing.
const SAVED_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Fleet,
    Waiting,
    Gangs,
    Quotas,
    Services,
    Usage,
    Search,
    Shadow,
}

impl Tab {
    /// The tab's title, its URL path, and its id in a saved page.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Fleet => ("Fleet", "/", "fleet"),
            Self::Waiting => ("Waiting", "/waiting", "waiting"),
            Self::Gangs => ("Gangs", "/gangs", "gangs"),
            Self::Quotas => ("Quotas", "/quotas", "quotas"),
            Self::Services => ("Services", "/services", "services"),
            Self::Usage => ("Usage", "/usage", "usage"),
            Self::Search => ("Search", "/search", "search"),
            Self::Shadow => ("Shadow", "/shadow", "shadow"),
        }
    }

    pub fn titled(self) -> (Self, String) {
        (self, self.names().0.to_owned())
    }
}

pub(super) fn served(
    context: PageContext<'_>,
    role: Role,
    tab: Tab,
    title: &str,
    body: &Markup,
) -> Markup {
    let head = html! {
        link rel="icon" href="/logo.svg";
        link rel="stylesheet" href="/console.css";
        @if role != Role::Simulation { script type="module" src="/live.js" {} }
    };
    let search = html! {
        form action="/search" role="search" {
            input type="search" name="q" value=[(tab == Tab::Search).then_some(title)] required
                maxlength="200" placeholder="Search pods, nodes, cards" aria-label="Search";
        }
    };
    let body = html! {
        (header(context, role, Some(tab), &search))
        main #main data-live {
            @if role == Role::Starting {
                p.notice { "The scheduler is still reading the cluster, so this is not all of it." }
            }
            @if role == Role::Shadow && tab != Tab::Shadow {
                p.notice {
                    "Another scheduler places these pods. See "
                    a href="/shadow" { "what Stowage would have done differently" } "."
                }
            }
            (body)
        }
    };
    document(title, &head, &body)
}

pub(super) fn saved(context: PageContext<'_>, parts: &Markup) -> Markup {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content=(SAVED_POLICY);
        style { (PreEscaped(STYLE)) }
    };
    let body = html! {
        (header(context, Role::Simulation, None, &Markup::default()))
        main.saved { (parts) }
    };
    document("Simulation", &head, &body)
}

fn document(title: &str, head: &Markup, body: &Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                (head)
                title { (title) " · Stowage" }
            }
            body { (body) }
        }
    }
}

fn header(context: PageContext<'_>, role: Role, current: Option<Tab>, search: &Markup) -> Markup {
    let snapshot = &context.summary.snapshot;
    let tabs = [
        (Tab::Fleet, snapshot.nodes.len()),
        (Tab::Waiting, snapshot.waiting.len()),
        (Tab::Gangs, snapshot.gangs.len()),
        (Tab::Quotas, snapshot.quotas.len() + snapshot.caps.len()),
    ];
    let target = |tab: Tab| match tab.names() {
        (_, path, _) if context.links.is_served() => path.to_owned(),
        (.., id) => format!("#{id}"),
    };
    let (class, status) = match role {
        Role::Starting => ("warn", "Starting"),
        Role::Standby => ("good", "Live, standby"),
        Role::Leader => ("good", "Live"),
        Role::Shadow => ("plain", "Shadow"),
        Role::Simulation => ("plain", "Simulation"),
    };
    html! {
        header {
            a.brand href=(target(Tab::Fleet)) { (PreEscaped(LOGO)) "Stowage" }
            nav #tabs data-live {
                @for (tab, count) in tabs {
                    a href=(target(tab)) aria-current=[(current == Some(tab)).then_some("page")] {
                        (tab.names().0) " "
                        span.count.warn[tab == Tab::Waiting && count > 0] { (figure(count)) }
                    }
                }
                @for tab in [Tab::Services, Tab::Usage].into_iter().filter(|_| context.links.is_served()) {
                    a href=(target(tab)) aria-current=[(current == Some(tab)).then_some("page")] { (tab.names().0) }
                }
            }
            (search)
            #status data-live { span class={ "badge " (class) } { (status) } }
            #offline.badge.bad role="status" hidden { "No answer" }
        }
    }
}
