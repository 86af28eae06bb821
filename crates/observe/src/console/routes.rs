//! The console's HTTP routes.

use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use maud::Markup;
use serde::Serialize;
use stowage_api::wording;
use stowage_core::Scheduler;
use stowage_core::model::ObjectKey;
use tokio::sync::Semaphore;

use super::address::Address;
use super::frame::{Frame, Tab};
use super::links::Links;
use super::pages::{self, PageContext, Refusal};
use super::summary::FleetSummary;
use super::{LOGO, SCRIPT, STYLE, guard};
use crate::report::{self, Period, PodExplanation, UsageReport};
use crate::{Closed, Role, SnapshotChannel};

/// The console. It answers to `localhost`, to IP addresses, and to `allowed_hosts`.
pub fn router(channel: SnapshotChannel, allowed_hosts: Vec<String>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let list = |tab: Tab, page: fn(PageContext<'_>) -> Markup| {
        get(move |State(console): Shared, address: Address| {
            console.page(address, (Some(tab), tab.title().to_owned()), move |context| {
                Ok(page(context))
            })
        })
    };
    let console =
        Console { channel, summary: Mutex::default(), render_permit: Arc::new(Semaphore::new(1)) };
    Router::new()
        .route("/", list(Tab::Fleet, pages::fleet))
        .route("/problems", list(Tab::Problems, pages::problems))
        .route("/waiting", list(Tab::Waiting, pages::waiting))
        .route("/gangs", list(Tab::Gangs, pages::gangs))
        .route("/teams", list(Tab::Teams, pages::teams))
        .route("/pods", list(Tab::Teams, pages::pods))
        .route("/quotas", list(Tab::Quotas, pages::quotas))
        .route("/services", list(Tab::Services, pages::services))
        .route("/node", get(node))
        .route("/pod", get(pod))
        .route("/gang", get(gang))
        .route("/team", get(team))
        .route("/usage", get(usage))
        .route("/usage.csv", get(usage_csv))
        .route("/search", get(search))
        .route("/shadow", get(shadow))
        .route("/api/nodes", get(node_rows))
        .route("/api/devices", get(device_rows))
        .route("/api/claims", get(claim_rows))
        .route("/api/quotas", get(quota_rows))
        .route("/api/gangs", get(gang_rows))
        .route("/api/services", get(service_rows))
        .route("/api/usage", get(usage_rows))
        .route("/api/explain", get(explanation))
        .route("/console.css", asset("text/css; charset=utf-8", STYLE))
        .route("/live.js", asset("text/javascript; charset=utf-8", SCRIPT))
        .route("/logo.svg", asset("image/svg+xml", LOGO))
        .fallback(unknown_path)
        .with_state(Arc::new(console))
        .layer(middleware::from_fn_with_state(Arc::from(allowed_hosts), guard::guard))
}

struct Console {
    channel: SnapshotChannel,
    /// The summary of the latest snapshot.
    summary: Mutex<Option<Arc<FleetSummary>>>,
    /// Pages are rendered one at a time, so that visitors can use one CPU at most.
    render_permit: Arc<Semaphore>,
}

type Shared = State<Arc<Console>>;
type Answer = Result<Response, Closed>;

impl FromRequestParts<Arc<Console>> for Address {
    type Rejection = Response;

    async fn from_request_parts(
        Parts { uri, .. }: &mut Parts,
        console: &Arc<Console>,
    ) -> Result<Self, Response> {
        let detail = match Self::parse(uri.path(), uri.query().unwrap_or_default()) {
            Ok(address) => return Ok(address),
            Err(detail) => detail,
        };
        let refusal = Refusal { heading: "The address is not valid".to_owned(), detail };
        let page =
            console
                .clone()
                .page(Self::of(uri.path()), (None, refusal.heading.clone()), |_| Err(refusal));
        Err((StatusCode::BAD_REQUEST, page.await).into_response())
    }
}

fn days(address: &Address) -> u16 {
    address.number("days").map_or(30, |days| days.try_into().unwrap_or(u16::MAX)).max(1)
}

fn name(address: &Address) -> String {
    address.get("name").unwrap_or_default().to_owned()
}

fn object_key(address: &Address) -> ObjectKey {
    ObjectKey::new(address.get("namespace").unwrap_or_default(), name(address))
}

impl IntoResponse for Closed {
    fn into_response(self) -> Response {
        (StatusCode::SERVICE_UNAVAILABLE, format!("{self}\n")).into_response()
    }
}

impl Console {
    /// Renders on a blocking thread, so that the threads of the scheduler's watches and lease are
    /// not delayed.
    async fn render(
        self: Arc<Self>,
        work: impl FnOnce(&FleetSummary) -> Response + Send + 'static,
    ) -> Answer {
        let turn = self.render_permit.clone().acquire_owned().await.map_err(|_| Closed)?;
        let snapshot = self.channel.snapshot().await?;
        let painted = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let mut latest = self.summary.lock().unwrap_or_else(PoisonError::into_inner);
            latest.take_if(|summary| !Arc::ptr_eq(&summary.snapshot, &snapshot));
            let fresh = || Arc::new(FleetSummary::new(snapshot, self.channel.translator().clone()));
            work(latest.get_or_insert_with(fresh))
        });
        painted.await.map_err(|_| Closed)
    }

    async fn page(
        self: Arc<Self>,
        address: Address,
        (tab, title): (Option<Tab>, String),
        body: impl FnOnce(PageContext<'_>) -> Result<Markup, Refusal> + Send + 'static,
    ) -> Answer {
        let frame =
            Frame { tab, title, role: self.channel.role(), contact: self.channel.contact() };
        self.render(move |summary| {
            let context = PageContext { summary, links: &Links::Served, address: &address };
            let (status, body) = match body(context) {
                Ok(body) => (StatusCode::OK, body),
                Err(refusal) => (StatusCode::NOT_FOUND, refusal.page()),
            };
            (status, Html(frame.around(context, &body).0)).into_response()
        })
        .await
    }

    async fn rows<T: Serialize + 'static>(
        self: Arc<Self>,
        name: &'static str,
        rows: fn(&FleetSummary) -> T,
    ) -> Answer {
        self.render(move |summary| Json(report::titled(name, rows(summary))).into_response()).await
    }

    async fn usage(&self, days: u16) -> Result<UsageReport, Closed> {
        let record = self.channel.ask(Scheduler::usage).await?;
        Ok(report::usage(&record, Period { since: None, until: None, days }))
    }

    async fn explain(&self, pod: ObjectKey) -> Result<Option<PodExplanation>, Closed> {
        let translator = self.channel.translator().clone();
        let found = self.channel.ask(move |scheduler| {
            report::explanation_of(scheduler, translator.profiles(), &pod, None)
        });
        Ok(found.await?.map(|found| report::explain(self.channel.translator().profiles(), found)))
    }
}

async fn node(State(console): Shared, address: Address) -> Answer {
    let name = name(&address);
    let (heading, real) = ((Some(Tab::Fleet), name.clone()), console.channel.usage(&name));
    let body = move |context: PageContext<'_>| {
        let missing = || {
            Refusal::unknown(
                "node",
                &name,
                "It may have been deleted, or be outside this scheduler's node selector.",
            )
        };
        Ok(pages::node(context, context.summary.node(&name).ok_or_else(missing)?, &real))
    };
    console.page(address, heading, body).await
}

async fn pod(State(console): Shared, address: Address) -> Answer {
    let key = object_key(&address);
    let explained = console.explain(key.clone()).await?;
    let is_placed = explained.as_ref().is_some_and(|own| own.state == report::PodState::Placed);
    let heading = (is_placed.then_some(Tab::Fleet), key.to_string());
    let missing = move || {
        Refusal::unknown("pod", key, "It may have ended, or be for another scheduler to place.")
    };
    console
        .page(address, heading, move |context| {
            Ok(pages::pod(context, &explained.ok_or_else(missing)?))
        })
        .await
}

async fn gang(State(console): Shared, address: Address) -> Answer {
    let key = object_key(&address);
    let snapshot = console.channel.snapshot().await?;
    let mut why = None;
    if snapshot.gangs.iter().any(|own| own.key == key && own.waiting > 0 && own.reason.is_none()) {
        let key = key.clone();
        let reason = console.channel.ask(move |scheduler| scheduler.explain_gang(&key)).await?;
        why = reason
            .map(|reason| wording::describe(console.channel.translator().profiles(), &reason));
    }
    console
        .page(address, (Some(Tab::Gangs), key.to_string()), move |context| {
            pages::gang(context, &key, why)
        })
        .await
}

async fn team(State(console): Shared, address: Address) -> Answer {
    let heading = (Some(Tab::Teams), name(&address));
    console.page(address, heading, pages::team).await
}

async fn usage(State(console): Shared, address: Address) -> Answer {
    let days = days(&address);
    let report = console.usage(days).await?;
    console
        .page(address, (Some(Tab::Usage), "Usage".to_owned()), move |context| {
            Ok(pages::usage(context, report, days))
        })
        .await
}

async fn usage_csv(State(console): Shared, address: Address) -> Answer {
    let text = console.usage(days(&address)).await?.to_csv();
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text).into_response())
}

async fn usage_rows(State(console): Shared, address: Address) -> Answer {
    Ok(Json(console.usage(days(&address)).await?).into_response())
}

async fn search(State(console): Shared, address: Address) -> Answer {
    console.page(address, (None, "Search".to_owned()), |context| Ok(pages::search(context))).await
}

async fn shadow(State(console): Shared, address: Address) -> Answer {
    let comparisons =
        (console.channel.role() == Role::Shadow).then(|| console.channel.comparisons());
    let missing =
        || Refusal::unknown("page", "/shadow", "Only a scheduler that runs with --shadow has it.");
    console
        .page(address, (None, "Shadow".to_owned()), move |_| {
            Ok(pages::shadow(&comparisons.ok_or_else(missing)?))
        })
        .await
}

async fn unknown_path(State(console): Shared, address: Address) -> Answer {
    let refusal = Refusal::unknown(
        "page",
        address.path(),
        "The tabs above lead to every page. Fleet lists the nodes.",
    );
    console.page(address, (None, "No such page".to_owned()), |_| Err(refusal)).await
}

async fn node_rows(State(console): Shared) -> Answer {
    console.rows("nodes", |summary| report::nodes(&summary.snapshot, summary.profiles())).await
}

async fn device_rows(State(console): Shared) -> Answer {
    console.render(|summary| Json(report::all_devices(&summary.snapshot)).into_response()).await
}

async fn claim_rows(State(console): Shared) -> Answer {
    console.rows("claims", |summary| report::claims(&summary.snapshot)).await
}

async fn quota_rows(State(console): Shared) -> Answer {
    console.rows("quotas", |summary| report::quotas(&summary.snapshot)).await
}

async fn service_rows(State(console): Shared) -> Answer {
    console.rows("services", |summary| report::services(&summary.snapshot)).await
}

async fn gang_rows(State(console): Shared) -> Answer {
    console.rows("gangs", |summary| report::gangs(&summary.snapshot, summary.profiles())).await
}

async fn explanation(State(console): Shared, address: Address) -> Answer {
    let key = object_key(&address);
    Ok(match console.explain(key.clone()).await? {
        Some(explained) => Json(explained).into_response(),
        None => (StatusCode::NOT_FOUND, format!("no pod {key} is known\n")).into_response(),
    })
}
