//! What is around every page: the head, the tabs, the search box, and whether the page is live.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::drawing::figure;
use super::pages::{self, PageContext};
use super::summary::FleetSummary;
use super::{LOGO, STYLE};
use crate::{Contact, Role};

/// A saved page runs nothing and fetches nothing.
const SAVED_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tab {
    Fleet,
    Problems,
    Waiting,
    Gangs,
    Teams,
    Quotas,
    Services,
    Usage,
}

impl Tab {
    const SERVED: [Self; 8] = [
        Self::Fleet,
        Self::Problems,
        Self::Waiting,
        Self::Gangs,
        Self::Teams,
        Self::Quotas,
        Self::Services,
        Self::Usage,
    ];
    const SAVED: [Self; 4] = [Self::Fleet, Self::Waiting, Self::Gangs, Self::Quotas];

    pub fn title(self) -> &'static str {
        match self {
            Self::Fleet => "Fleet",
            Self::Problems => "Problems",
            Self::Waiting => "Waiting",
            Self::Gangs => "Gangs",
            Self::Teams => "Teams",
            Self::Quotas => "Quotas",
            Self::Services => "Services",
            Self::Usage => "Usage",
        }
    }

    /// Its id in a saved page.
    pub fn id(self) -> String {
        self.title().to_lowercase()
    }

    fn target(self, context: PageContext<'_>) -> String {
        match self {
            _ if !context.links.is_served() => format!("#{}", self.id()),
            Self::Fleet => "/".to_owned(),
            _ => format!("/{}", self.id()),
        }
    }

    fn count(self, summary: &FleetSummary) -> Option<usize> {
        match self {
            Self::Fleet => Some(summary.nodes.len()),
            Self::Problems => {
                Some(summary.nodes.iter().filter(|node| !node.problems.is_empty()).count())
            }
            Self::Waiting => Some(pages::waiting_count(summary)),
            Self::Gangs => Some(summary.snapshot.gangs.len()),
            Self::Quotas => Some(summary.snapshot.quotas.len() + summary.snapshot.caps.len()),
            Self::Teams | Self::Services | Self::Usage => None,
        }
    }
}

/// What a served page says around its body.
pub(super) struct Frame {
    pub tab: Option<Tab>,
    pub title: String,
    pub role: Role,
    pub contact: Contact,
}

impl Frame {
    pub fn around(&self, context: PageContext<'_>, body: &Markup) -> Markup {
        let head = html! {
            link rel="icon" href="/logo.svg";
            link rel="stylesheet" href="/console.css";
            @if self.role != Role::Simulation { script type="module" src="/live.js" {} }
        };
        let (class, status) = match self.role {
            _ if self.contact.lost_at.is_some() => ("bad", "Not live"),
            Role::Starting => ("warn", "Starting"),
            Role::Standby => ("good", "Live, standby"),
            Role::Leader => ("good", "Live"),
            Role::Shadow => ("plain", "Shadow"),
            Role::Simulation => ("plain", "Simulation"),
        };
        let searched = context.address.get("q").filter(|_| context.address.path() == "/search");
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            .alerts {
                p #offline.notice.bad role="status" hidden {}
                #contact data-live { @if let Some(since) = self.contact.lost_at {
                    p.notice.bad { "Not live: this replica cannot watch the cluster. What you see is at least " (since.elapsed().as_secs()) " seconds old." }
                } }
            }
            header {
                (navigation(context, &Tab::SERVED, self.tab))
                form action="/search" role="search" {
                    input type="search" name="q" value=[searched] required maxlength="200" placeholder="Search pods, nodes, cards" aria-label="Search";
                }
                #status data-live { span class={ "badge " (class) } { (status) } }
            }
            main #main data-live { (self.notice(context)) (body) }
        };
        document(&self.title, &head, &body)
    }

    fn notice(&self, context: PageContext<'_>) -> Markup {
        html! {
            @match self.role {
                Role::Starting => p.notice { "The scheduler is still reading the cluster, so this is not all of it." },
                Role::Shadow if context.address.path() != "/shadow" => p.notice {
                    "Another scheduler places these pods. See " a.link href="/shadow" { "what Stowage would have done differently" } "."
                },
                Role::Standby if matches!(self.tab, Some(Tab::Waiting | Tab::Gangs)) => p.notice {
                    "This replica is a standby, and tries no pods. The page of a pod or a gang works out its reason."
                    @if let Some(leader) = &self.contact.leader {
                        " The leader's console lists them all: " code { "kubectl port-forward pod/" (leader) " 10252" } ", in this replica's namespace."
                    }
                },
                _ => {}
            }
        }
    }
}

pub(super) fn saved(context: PageContext<'_>, parts: &Markup) -> Markup {
    let head = html! {
        meta http-equiv="Content-Security-Policy" content=(SAVED_POLICY);
        style { (PreEscaped(STYLE)) }
    };
    let body = html! {
        header { (navigation(context, &Tab::SAVED, None)) #status { span.badge.plain { "Simulation" } } }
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

fn navigation(context: PageContext<'_>, tabs: &[Tab], current: Option<Tab>) -> Markup {
    html! {
        a.brand href=(Tab::Fleet.target(context)) { (PreEscaped(LOGO)) "Stowage" }
        nav #tabs data-live {
            @for &tab in tabs {
                a href=(tab.target(context)) aria-current=[(current == Some(tab)).then_some("page")] {
                    (tab.title())
                    @if let Some(count) = tab.count(context.summary) {
                        " " span.count.warn[tab == Tab::Waiting && count > 0].bad[tab == Tab::Problems && count > 0] { (figure(count)) }
                    }
                }
            }
        }
    }
}
