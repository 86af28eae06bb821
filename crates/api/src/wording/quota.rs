//! Why a quota keeps a pod waiting.

use stowage_core::model::Amount;
use stowage_core::quota::{QuotaProblem, QuotaReport, Unmeasurable};
use stowage_core::reason::{ClosedQuota, QuotaBound, QuotaRejection};

use super::{amount, cards, quota_amount};
use crate::keys;
use crate::objects::{ObjectKind, QueueApi};
use crate::profile::Profile;

/// How many of a quota's resources one message gives.
const MOST_RESOURCES: usize = 6;

/// What is wrong with a quota.
pub fn quota_problem(problem: &QuotaProblem) -> String {
    match problem {
        QuotaProblem::Unreadable(cause) => format!("it cannot be read: {cause}"),
        QuotaProblem::MinAboveMax(resource) => format!("its min of {resource} is above its max"),
        QuotaProblem::DuplicateName => "another quota has the same name".to_owned(),
        QuotaProblem::MissingParent(parent) => format!("its parent {parent} does not exist"),
        QuotaProblem::Cycle => "its parents form a cycle".to_owned(),
        QuotaProblem::InvalidAncestor(ancestor) => format!("its ancestor {ancestor} is not valid"),
        QuotaProblem::TakesNoPods => {
            "it is a parent, so pods must name one of its children".to_owned()
        }
        QuotaProblem::Misspelt { written, meant } => {
            format!("no node has {written}, so it limits nothing: did you mean {meant}?")
        }
        QuotaProblem::Closed(cause) => cause.to_string(),
        QuotaProblem::NotRead(field) => format!("its {field} is not supported, and has no effect"),
        QuotaProblem::OpenToNobody(cause) => format!("{cause}, so it opens the quota to nobody"),
        QuotaProblem::NoNodeHas(resource) => format!("no node has {resource}"),
        QuotaProblem::AboveCap(resource) => {
            format!(
                "its pods hold more {resource} than its max; they go on running, and no more start until enough have ended"
            )
        }
        QuotaProblem::GuaranteesExceedCluster { resource, is_in_thousandths, guaranteed, has } => {
            let figure = |own| if *is_in_thousandths { cards(own) } else { amount(resource, own) };
            let (guaranteed, has) = (figure(*guaranteed), figure(*has));
            format!(
                "the quotas' mins of {resource} add up to {guaranteed}, and the cluster has {has}"
            )
        }
    }
}

pub(super) fn unknown(name: &str) -> String {
    if let Some((api, queue)) = QueueApi::of_quota(name) {
        let group = ObjectKind::Queue(api).group();
        return format!(
            "there is no queue {queue:?}: create it, or name another; `kubectl get queues.{group}` \
             lists the queues"
        );
    }
    format!(
        "there is no quota {name:?}: create it, or correct or remove the pod's label {}; \
         `kubectl get elasticquotas -A` lists the quotas",
        keys::QUOTA
    )
}

/// The command keeps the namespaces to which the quota is open already.
pub(super) fn closed(ClosedQuota { id, key, open_to, namespace }: &ClosedQuota) -> String {
    let group = id.split('/').next().unwrap_or_default();
    let namespaces = open_to.iter().chain([namespace]).map(|name| &**name);
    let list = serde_json::Value::from_iter(namespaces);
    let (what, command) = match key.namespace.is_empty() {
        true => ("queue", "annotate queues".to_owned()),
        false => ("quota", format!("-n {} annotate elasticquotas", key.namespace)),
    };
    format!(
        "{what} {name} is not open to namespace {namespace}; an administrator can open it with \
         `kubectl {command}.{group} {name} --overwrite {}='{list}'`",
        keys::OPEN_TO,
        name = key.name,
    )
}

pub(super) fn over_quota(profiles: &[Profile], rejection: &QuotaRejection) -> String {
    let QuotaRejection { quota, bound, resource, used, asked, cap } = rejection;
    let figure = |value| quota_amount(profiles, resource, value);
    let kind = if *bound == QuotaBound::Namespace { "resource quota" } else { "quota" };
    let (used, cap) = (figure(*used), figure(*cap));
    let asked = match asked {
        Ok(asked) => figure(*asked),
        Err(why) => {
            let why = match why {
                Unmeasurable::CoresNotStated => {
                    "a slice that asks for no cores has no limit on them: ask for some"
                }
                Unmeasurable::CardsNotDescribed => {
                    "the node only counts its cards, and no labels give their product and memory"
                }
            };
            return format!("{kind} {quota} caps {resource} at {cap}, and {why}");
        }
    };
    let bound = match bound {
        QuotaBound::Max | QuotaBound::Namespace => format!("its cap is {cap}"),
        QuotaBound::Share => format!("its share of the cluster is {cap}"),
        QuotaBound::Guarantee => {
            format!("pods that cannot be preempted must fit in its min of {cap}")
        }
        QuotaBound::Unlent => format!("quotas that do not lend leave it {cap}"),
    };
    format!(
        "{kind} {quota} has used {used} of {resource} and the pod asks for {asked}, but {bound}"
    )
}

/// For the owner of a waiting pod. It says nothing of other teams.
pub fn place_in_queue(profiles: &[Profile], ahead: usize, quota: Option<&QuotaReport>) -> String {
    let mut text = match ahead {
        0 => "it is first in the queue".to_owned(),
        1..100 => format!("it is behind {}", super::counted(ahead as Amount, "waiting pod")),
        // Far back, only two digits are given, so that the text need not be written again for every pod that starts.
        _ => {
            let step = 10_usize.pow(ahead.ilog10() - 1);
            format!(
                "it is behind about {}",
                super::counted((ahead / step * step) as Amount, "waiting pod")
            )
        }
    };
    if let Some(QuotaReport { name, resources, .. }) = quota.filter(|own| !own.resources.is_empty())
    {
        let uses = resources.iter().take(MOST_RESOURCES).map(|own| {
            let amount = |value| super::quota_amount(profiles, &own.resource, value);
            let cap =
                own.max.map_or("no cap".to_owned(), |max| format!("a cap of {}", amount(max)));
            format!(
                "{} {} with a guarantee of {} and {cap}",
                amount(own.used),
                own.resource,
                amount(own.min)
            )
        });
        text = format!("{text}; its quota {name} uses {}", Vec::from_iter(uses).join(", "));
    }
    text
}
