//! `stowage explain`

use std::io::{self, Write};
use std::sync::Arc;

use stowage_api::objects::Pod;
use stowage_api::wording::{Figure, counted, listed, printable};
use stowage_api::{Context, Translator};
use stowage_core::Scheduler;
use stowage_core::model::{Amount, ObjectKey, Shape};
use stowage_observe::report::{self, PodExplanation, PodState};
use stowage_sim::State;

use super::{InspectArgs, tenant};
use crate::failure::Failure;
use crate::format::Format;
use crate::service::object_name;
use crate::simulate;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    /// The pod, as NAME or NAMESPACE/NAME
    pod: String,
    /// Its namespace [default: that of the kubeconfig's context, or default]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    #[command(flatten)]
    inspect: InspectArgs,
    /// How to print the result
    #[arg(short, long, value_enum, default_value_t = Format::Table)]
    output: Format,
}

pub fn run(args: &Args) -> Result<(), Failure> {
    let translator = Arc::new(args.inspect.engine.translator()?);
    let find = if args.inspect.paths.is_empty() { in_cluster } else { in_files };
    let explained = find(args, &translator)?;
    super::print(args.output, &explained, |out| print(out, &explained))
}

impl Args {
    /// kubectl's `pod/NAME` is understood too.
    fn key(&self, usual_namespace: &str) -> Result<ObjectKey, Failure> {
        let flagged = self.namespace.as_deref();
        match self.pod.split_once('/') {
            None => Ok(ObjectKey::new(flagged.unwrap_or(usual_namespace), &*self.pod)),
            Some(("pod" | "pods" | "po", name)) => {
                Ok(ObjectKey::new(flagged.unwrap_or(usual_namespace), name))
            }
            Some((namespace, name)) => match flagged.filter(|flagged| *flagged != namespace) {
                None => Ok(ObjectKey::new(namespace, name)),
                Some(other) => Err(Failure::Input(format!("{} is not in {other}", self.pod))),
            },
        }
    }
}

fn in_cluster(args: &Args, translator: &Arc<Translator>) -> Result<PodExplanation, Failure> {
    let reader = args.inspect.connect()?;
    let key = args.key(reader.namespace())?;
    for name in [&key.namespace, &key.name] {
        object_name(name).map_err(|cause| Failure::Input(format!("{name:?}: {cause}")))?;
    }
    let Some(pod) = reader.pod(&key)? else {
        let eviction = tenant::eviction_of(&reader, &key)
            .ok_or_else(|| Failure::Other(format!("there is no pod {key}")))?;
        return Ok(without_details(key, PodState::Evicted, Some(eviction)));
    };
    let eviction = pod
        .condition("DisruptionTarget")
        .filter(|own| &*own.status == "True")
        .map(|own| own.message.to_string());
    if pod.is_terminal() {
        let state = if eviction.is_some() { PodState::Evicted } else { PodState::Finished };
        let message = eviction.or(Some(format!("its phase is {}", pod.status.phase)));
        return Ok(PodExplanation {
            node: pod.spec.node_name.filled(),
            ..without_details(key, state, message)
        });
    }
    let scheduler = &pod.spec.scheduler_name;
    if !args.inspect.scheduler_names.iter().any(|ours| **ours == **scheduler) {
        let scheduler = printable(scheduler);
        eprintln!("warning: the pod's scheduler is {scheduler}; this is what Stowage makes of it");
    }
    let condition = pod.condition("PodScheduled").and_then(|own| own.message.filled());
    if !reader.may_read_cluster()? {
        eprintln!(
            "warning: you may not list all nodes and pods, so this is only the pod's own status"
        );
        return Ok(tenant::explain(&pod));
    }
    let mut core = args.inspect.read_cluster(&reader, translator, scheduler.filled())?;
    let explained = explain(&mut core, translator, &pod)
        .ok_or_else(|| Failure::Other(format!("pod {key} is being deleted")))?;
    let message = eviction.filter(|_| explained.state == PodState::Leaving).or(explained.message);
    Ok(PodExplanation { condition, message, ..explained })
}

fn in_files(args: &Args, translator: &Arc<Translator>) -> Result<PodExplanation, Failure> {
    let key = args.key("default")?;
    let mut outcome = simulate::outcome(translator, simulate::read(&args.inspect.paths)?)?;
    let namesakes =
        outcome.pods.iter().zip(&outcome.objects).filter(|(own, _)| own.name == key.name);
    let Some((fate, pod)) = namesakes.clone().find(|(own, _)| own.namespace == key.namespace)
    else {
        let others = listed(namesakes.map(|(_, pod)| pod.metadata.key()));
        let hint = if others.is_empty() { others } else { format!(", but there is {others}") };
        return Err(Failure::Other(format!("there is no pod {key} in the input{hint}")));
    };
    let state = match fate.state {
        State::Running | State::Waiting => {
            let explained = explain(&mut outcome.scheduler, translator, pod);
            return explained.ok_or_else(|| Failure::Other(format!("pod {key} is not known")));
        }
        State::Finished => PodState::Finished,
        State::Evicted => PodState::Evicted,
        State::Refused => PodState::Refused,
    };
    let message = fate.message.clone().or(fate.eviction.clone());
    Ok(PodExplanation { node: fate.node.clone(), ..without_details(key, state, message) })
}

fn without_details(
    ObjectKey { namespace, name }: ObjectKey,
    state: PodState,
    message: Option<String>,
) -> PodExplanation {
    PodExplanation { namespace, name, state, message, ..PodExplanation::default() }
}

fn explain(
    scheduler: &mut Scheduler,
    translator: &Translator,
    pod: &Pod,
) -> Option<PodExplanation> {
    let (profiles, written) = (translator.profiles(), as_if_new(translator, pod));
    let found = report::explanation_of(scheduler, profiles, &pod.metadata.key(), written)?;
    Some(report::explain(profiles, found))
}

/// The requirements of a bound pod as if it were new and unbound.
fn as_if_new(translator: &Translator, pod: &Pod) -> Option<Shape> {
    pod.spec.node_name.filled()?;
    translator.shape_as_new(pod, Context { ours: true, epoch: Default::default(), offline: true })
}

fn print(out: &mut impl Write, pod: &PodExplanation) -> io::Result<()> {
    let slices = pod.slices.iter().map(|slice| {
        format!("{} ({} MiB, {} cores)", slice.card, Figure::from(slice.memory), slice.cores)
    });
    let claims =
        pod.claims.iter().map(|claim| format!("{}: {}", claim.name, claim.devices_in_words()));
    let ahead = (pod.pods_ahead > 0).then(|| counted(pod.pods_ahead as Amount, "waiting pod"));
    let facts = [
        ("Pod", Some(format!("{}/{}", pod.namespace, pod.name))),
        ("State", Some(pod.state.name().to_owned())),
        ("Needs", Some(pod.needs.clone())),
        ("Priority", (pod.priority != 0).then(|| pod.priority.to_string())),
        ("Quota", pod.quota.as_deref().map(str::to_owned)),
        ("Gang", pod.gang.clone()),
        ("Domains", Some(Vec::from_iter(pod.gang_levels.iter().map(|own| &*own.text)).join("; "))),
        ("Behind", ahead),
        ("Queue", pod.queue.as_deref().map(str::to_owned)),
        ("Node", pod.node.as_deref().map(str::to_owned)),
        ("Slices", Some(slices.collect::<Vec<_>>().join(", "))),
        ("Claims", Some(claims.collect::<Vec<_>>().join("; "))),
        ("CPUs", pod.cpus.clone()),
        ("Why", pod.message.clone()),
        (
            "Condition",
            pod.condition
                .as_deref()
                .filter(|own| Some(*own) != pod.message.as_deref())
                .map(str::to_owned),
        ),
    ];
    for (label, fact) in facts {
        if let Some(fact) = fact.filter(|fact| !fact.is_empty()) {
            writeln!(out, "{:<11}{}", format!("{label}:"), printable(&fact))?;
        }
    }
    writeln!(out)?;
    let groups = pod.groups.iter().map(|group| {
        let model = group.model.as_deref().unwrap_or_default().to_owned();
        [listed(&group.nodes), model, group.verdict.clone()]
    });
    table::print(out, ["NODES", "CARDS", "VERDICT"], groups)?;
    let nearest = pod.nearest.iter().map(|miss| [miss.node.to_string(), miss.verdict.clone()]);
    table::print(out, ["NEAREST MISSES", "VERDICT"], nearest)?;
    let remedies = pod
        .remedies
        .iter()
        .map(|remedy| &remedy.text)
        .chain(&pod.why_no_remedy)
        .map(|text| [text.clone()]);
    table::print(out, ["WHAT WOULD MAKE IT FIT"], remedies)
}
