//! The console's HTTP routes.

use std::sync::{Arc, Mutex, PoisonError};

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router, middleware};
use maud::Markup;
use serde::{Deserialize, Serialize};
use stowage_core::Scheduler;
use stowage_core::model::ObjectKey;
use tokio::sync::Semaphore;

use super::frame::{self, Tab};
use super::links::Links;
use super::pages::{self, Filter, PageContext};
use super::summary::FleetSummary;
use super::{LOGO, SCRIPT, STYLE, guard};
use crate::report::{self, Period, PodExplanation, UsageReport};
use crate::{Closed, Role, SnapshotChannel};

/// The console. It answers to `localhost`, to IP addresses, and to `allowed_hosts`.
pub fn router(channel: SnapshotChannel, allowed_hosts: Vec<String>) -> Router {
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    let console =
        Console { channel, summary: Mutex::default(), render_permit: Arc::new(Semaphore::new(1)) };
    Router::new()
        .route("/", get(fleet))
        .route("/node", get(node))
        .route("/pod", get(pod))
        .route("/waiting", get(waiting))
        .route("/gangs", get(gangs))
        .route("/quotas", get(quotas))
        .route("/services", get(services))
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

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    namespace: String,
    name: String,
    q: String,
    team: Option<String>,
    model: Option<String>,
    page: usize,
    days: Option<u16>,
}

impl Parameters {
    fn days(&self) -> u16 {
        self.days.unwrap_or(30).max(1)
    }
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

    /// `body` is `None` if what the page is about does not exist.
    async fn page(
        self: Arc<Self>,
        (tab, title): (Tab, String),
        body: impl FnOnce(PageContext<'_>) -> Option<Markup> + Send + 'static,
    ) -> Answer {
        let role = self.channel.role();
        self.render(move |summary| {
            let context = PageContext { summary, links: &Links::Served };
            let (status, body) = match body(context) {
                Some(body) => (StatusCode::OK, body),
                None => (StatusCode::NOT_FOUND, pages::missing(&title)),
            };
            (status, Html(frame::served(context, role, tab, &title, &body).0)).into_response()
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

async fn fleet(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let filter = Filter { team: asked.team, model: asked.model };
    let body = move |context: PageContext<'_>| Some(pages::fleet(context, &filter, asked.page));
    console.page(Tab::Fleet.titled(), body).await
}

async fn node(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let (heading, real) = ((Tab::Fleet, asked.name.clone()), console.channel.usage(&asked.name));
    let body = move |context: PageContext<'_>| {
        Some(pages::node(context, context.summary.node(&asked.name)?, &real))
    };
    console.page(heading, body).await
}

async fn pod(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let key = ObjectKey::new(asked.namespace, asked.name);
    let explained = console.explain(key.clone()).await?;
    let is_placed = explained.as_ref().is_some_and(|own| own.state == report::PodState::Placed);
    let heading = (if is_placed { Tab::Fleet } else { Tab::Waiting }, key.to_string());
    console.page(heading, move |context| Some(pages::pod(context, &explained?))).await
}

async fn waiting(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    console
        .page(Tab::Waiting.titled(), move |context| Some(pages::waiting(context, asked.page)))
        .await
}

async fn gangs(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    console.page(Tab::Gangs.titled(), move |context| Some(pages::gangs(context, asked.page))).await
}

async fn quotas(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    console
        .page(Tab::Quotas.titled(), move |context| Some(pages::quotas(context, asked.page)))
        .await
}

async fn services(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    console
        .page(Tab::Services.titled(), move |context| Some(pages::services(context, asked.page)))
        .await
}

async fn usage(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let report = console.usage(asked.days()).await?;
    console
        .page(Tab::Usage.titled(), move |context| {
            Some(pages::usage(context, &report, asked.days(), asked.page))
        })
        .await
}

async fn usage_csv(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let text = console.usage(asked.days()).await?.to_csv();
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], text).into_response())
}

async fn usage_rows(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    Ok(Json(console.usage(asked.days()).await?).into_response())
}

async fn search(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let heading = (Tab::Search, asked.q.clone());
    console.page(heading, move |context| Some(pages::search(context, &asked.q))).await
}

async fn shadow(State(console): Shared) -> Answer {
    let comparisons =
        (console.channel.role() == Role::Shadow).then(|| console.channel.comparisons());
    console.page(Tab::Shadow.titled(), move |_| Some(pages::shadow(&comparisons?))).await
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

async fn explanation(State(console): Shared, Query(asked): Query<Parameters>) -> Answer {
    let key = ObjectKey::new(asked.namespace, asked.name);
    Ok(match console.explain(key.clone()).await? {
        Some(explained) => Json(explained).into_response(),
        None => (StatusCode::NOT_FOUND, format!("no pod {key} is known\n")).into_response(),
    })
}
