//! Random slices and claims, each given to Stowage and to the real kube-scheduler on a node of its own.
//!
//! `STOWAGE_CLAIM_PAIRS=10000` makes a long run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::pairs::Pair;
use super::*;

/// kube-scheduler slows down with every claim, so each batch has a control plane of its own.
const BATCH: u64 = 500;
const SCHEDULERS: [&str; 2] = ["stowage", "default-scheduler"];

#[test]
fn stowage_fits_whatever_kube_scheduler_rightly_fits_and_allocates_nothing_invalid() {
    let (pairs, mut tally) = (setting("STOWAGE_CLAIM_PAIRS", 200), BTreeMap::new());
    for first in (0..pairs).step_by(BATCH as usize) {
        compare(first..pairs.min(first + BATCH), &mut tally);
    }
    println!("{tally:#?}");
    assert!(["both fit", "neither fits"].iter().all(|what| tally[*what] > pairs / 5), "{tally:?}");
}

fn compare(seeds: Range<u64>, tally: &mut BTreeMap<String, u64>) {
    let plane = ControlPlane::start_with_all_of_dra();
    let (api, pairs) = (plane.api(), Vec::from_iter(seeds.map(|seed| (seed, Pair::new(seed)))));
    let mut objects = vec![class()];
    for ((seed, pair), scheduler) in pairs.iter().flat_map(|pair| SCHEDULERS.map(|own| (pair, own)))
    {
        let name = format!("{scheduler}-{seed}");
        let term =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]});
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
        let pod =
            of_scheduler(scheduler, pod_of_claim(&name, &name)).spec(json!({"affinity": affinity}));
        objects.extend([node(&name).into(), pair.slice(&name), pair.claim(&name), pod.into()]);
        pair.earlier_claim(&name).map(|claim| api.create_with_status(claim));
    }
    api.create_all(objects);
    let (_ours, mut theirs) =
        (lone_scheduler(&plane.kubeconfig()), plane.kube_scheduler(json!({})));
    eventually_within(Duration::from_secs(300), "every pod is bound or waits", || {
        std::thread::sleep(Duration::from_secs(2));
        assert!(theirs.is_running(), "kube-scheduler has crashed");
        api.pods().iter().all(|pod| pod.node().is_some() || pod.why_waiting().is_some())
    });
    let claims = api.list(claim_path("").trim_end_matches('/'));
    let claims = BTreeMap::from_iter(claims.iter().map(|claim| (claim.name().to_owned(), claim)));
    for (seed, pair) in &pairs {
        let [ours, theirs] = SCHEDULERS.map(|scheduler| {
            let claim = claims[&format!("{scheduler}-{seed}")];
            claim["status"]["allocation"].is_object().then(|| pair.check(claim))
        });
        let outcome = match (ours, theirs) {
            (Some(Err(rule)), _) => panic!("pair {seed}: our allocation breaks the rule: {rule}"),
            (None, Some(Ok(()))) => {
                panic!("pair {seed}: {:?}", api.pod(&format!("stowage-{seed}")).why_waiting())
            }
            (_, Some(Err(rule))) => format!("kube-scheduler breaks the rule: {rule}"),
            (Some(Ok(())), Some(Ok(()))) => "both fit".to_owned(),
            (Some(Ok(())), None) => "only Stowage fits".to_owned(),
            (None, None) => "neither fits".to_owned(),
        };
        *tally.entry(outcome).or_default() += 1;
    }
}
