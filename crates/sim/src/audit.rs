//! Checks every placement for overcommit, from the pods' specs and annotations alone.
//!
//! It shares no code with the allocator or the ledger: it keeps no running sums, and adds a node's
//! pods up afresh each time that one is placed there.

mod cpus;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use stowage_api::objects::Pod;
use stowage_api::protocol::record;
use stowage_api::translate::pod_requests;
use stowage_api::{Profile, Translator};
use stowage_core::cpu::Layout;
use stowage_core::model::{Amount, Name, Node};

/// A placement that promised more than there is. It is a fault in Stowage, never in the input.
#[derive(Debug, thiserror::Error)]
#[error("placing {pod} on {node} promised {promised} of {what}, which has {capacity}")]
pub struct Overcommit {
    pod: String,
    node: Name,
    what: String,
    promised: Amount,
    capacity: Amount,
}

/// Amounts by what they are of, such as `cpu` or `memory of card GPU-0`.
type Amounts = BTreeMap<String, Amount>;

pub(crate) struct Auditor<'a> {
    translator: &'a Translator,
    nodes: HashMap<Name, Audited>,
}

#[derive(Default)]
struct Audited {
    capacity: Amounts,
    layout: Option<Arc<Layout>>,
    /// Resources that are given out as slices, and not by count.
    sliced: Vec<String>,
    /// By uid.
    pods: HashMap<Name, Amounts>,
}

impl<'a> Auditor<'a> {
    pub fn new(translator: &'a Translator) -> Self {
        Self { translator, nodes: HashMap::new() }
    }

    pub fn add_node(&mut self, node: &Node) {
        let audited = self.nodes.entry(node.name.clone()).or_default();
        audited.capacity = amounts(&node.allocatable).collect();
        audited.capacity.extend(audited.layout.iter().flat_map(|layout| cpus::capacity(layout)));
        audited.sliced.clear();
        for inventory in &node.inventories {
            let profile = &self.translator.profiles()[inventory.kind.0];
            audited.sliced.push(profile.resources.count.clone());
            for card in &inventory.cards {
                // Partitions' cores are rounded up, so a full card's come to more than it has.
                let cores = if card.partitions.is_empty() { card.cores } else { u32::MAX };
                let all = [card.slots, card.memory, cores].map(Amount::from);
                audited.capacity.extend(card_amounts(profile, &card.id, all));
            }
        }
    }

    pub fn add_layout(&mut self, node: Name, layout: Arc<Layout>) {
        let audited = self.nodes.entry(node).or_default();
        audited.capacity.extend(cpus::capacity(&layout));
        audited.layout = Some(layout);
    }

    /// Takes in a pod that runs already, or whose init containers have ended.
    pub fn add_running(&mut self, pod: &Pod) {
        let held = self.holdings(pod, false);
        let node = self.nodes.entry(pod.spec.node_name.0.clone()).or_default();
        node.pods.insert(pod.metadata.uid.0.clone(), held);
    }

    /// Checks a pod that has just been placed, at its peak.
    pub fn check(&mut self, pod: &Pod) -> Result<(), Overcommit> {
        let held = self.holdings(pod, true);
        let name = &pod.spec.node_name.0;
        let node = self.nodes.entry(name.clone()).or_default();
        for (what, own) in
            held.into_iter().filter(|(what, own)| *own > 0 && !node.sliced.contains(what))
        {
            let promised =
                own + node.pods.values().filter_map(|other| other.get(&what)).sum::<Amount>();
            let capacity = node.capacity.get(&what).copied().unwrap_or(0);
            let is_claimed_instead =
                capacity == 0 && pod.status.extended_resource_claim_status.is_some();
            if promised > capacity && !is_claimed_instead {
                let pod = pod.metadata.key().to_string();
                return Err(Overcommit { pod, node: name.clone(), what, promised, capacity });
            }
        }
        Ok(())
    }

    pub fn remove(&mut self, pod: &Pod) {
        if let Some(node) = self.nodes.get_mut(&pod.spec.node_name.0) {
            node.pods.remove(&pod.metadata.uid.0);
        }
    }

    fn holdings(&self, pod: &Pod, with_init: bool) -> Amounts {
        let profiles = self.translator.profiles();
        let is_share = |name: &str| {
            name.contains('/')
                && profiles.iter().any(|own| own.resources.all().skip(1).any(|own| own == name))
        };
        let requests = pod_requests(pod).unwrap_or_default();
        let mut held: Amounts = amounts(&requests).filter(|(name, _)| !is_share(name)).collect();
        let layout = self.nodes.get(&pod.spec.node_name.0).and_then(|node| node.layout.as_deref());
        held.extend(cpus::holdings(pod, layout).unwrap_or_default());
        for profile in profiles {
            let Some(text) = pod.metadata.annotations.get(&profile.record.allocated) else {
                continue;
            };
            let slots = record::decode(text).unwrap_or_default();
            let mut lasting = Amounts::new();
            for (position, slot) in slots.iter().enumerate() {
                let ends =
                    pod.spec.init_containers.get(position).is_some_and(|own| !own.is_sidecar());
                let mut running = lasting.clone();
                for entry in slot.iter().filter(|_| with_init || !ends) {
                    let is_mask = profile.rules.core_mask.is_some();
                    let cores = if is_mask { entry.cores.count_ones() } else { entry.cores };
                    let slice = [1, entry.memory, cores].map(Amount::from);
                    for (what, amount) in card_amounts(profile, entry.id, slice) {
                        *running.entry(what).or_default() += amount;
                    }
                }
                for (what, amount) in &running {
                    let peak = held.entry(what.clone()).or_default();
                    *peak = (*peak).max(*amount);
                }
                if !ends {
                    lasting = running;
                }
            }
        }
        held
    }
}

fn amounts(resources: &stowage_core::model::Resources) -> impl Iterator<Item = (String, Amount)> {
    let basic = ["cpu", "memory", "pods"].map(|name| (name.to_owned(), resources.get(name)));
    basic
        .into_iter()
        .chain(resources.others().iter().map(|(name, amount)| (name.to_string(), *amount)))
}

fn card_amounts(
    profile: &Profile,
    id: &str,
    [slots, memory, cores]: [Amount; 3],
) -> impl Iterator<Item = (String, Amount)> {
    use stowage_api::profile::Check;
    let checked = |check| !profile.skip_checks.contains(&check);
    let all = [
        ("slots", slots, true),
        ("memory", memory, checked(Check::Memory)),
        ("cores", cores, checked(Check::Cores)),
    ];
    let limited = all.into_iter().filter(|(.., limited)| *limited);
    limited
        .map(move |(what, amount, _)| (format!("the {what} of {} card {id}", profile.word), amount))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use stowage_api::config::Config;
    use stowage_api::protocol::cpus::STATUS;
    use stowage_core::cpu::Cpu;

    use super::*;

    fn pod(uid: &str, cpu: u32, init_containers: usize, record: &str) -> Pod {
        let pod = json!({
            "metadata": {"uid": uid, "annotations": {"hami.io/vgpu-devices-allocated": record}},
            "spec": {
                "nodeName": "n",
                "initContainers": vec![json!({}); init_containers],
                "containers": [{"resources": {"requests": {"cpu": cpu}}}],
            },
        });
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn catches_one_unit_too_many_of_anything() {
        let config = Config::default();
        let translator =
            Translator::new(stowage_api::profile::load(&[], &config).unwrap(), &config).unwrap();
        let node = json!({
            "metadata": {"name": "n", "annotations": {"hami.io/node-nvidia-register": "g,2,1000,100,NVIDIA,0,true:"}},
            "status": {"allocatable": {"cpu": 4, "pods": 9}},
        });
        let mut auditor = Auditor::new(&translator);
        auditor.add_node(&translator.node(&serde_json::from_value(node).unwrap()).0);
        auditor.add_running(&pod("old", 2, 0, "g,NVIDIA,600,50:;"));

        let mut over = |pod: Pod| auditor.check(&pod).err().map(|fault| fault.what);
        assert_eq!(over(pod("new", 2, 1, "g,NVIDIA,400,50:;g,NVIDIA,400,50:;")), None);
        assert_eq!(over(pod("new", 3, 0, "")).unwrap(), "cpu");
        assert_eq!(
            over(pod("new", 0, 1, "g,NVIDIA,401,0:;;")).unwrap(),
            "the memory of NVIDIA card g"
        );
        assert_eq!(
            over(pod("new", 0, 0, "g,NVIDIA,1,51:;")).unwrap(),
            "the cores of NVIDIA card g"
        );
        assert_eq!(
            over(pod("new", 0, 0, "g,NVIDIA,1,0:g,NVIDIA,1,0:;")).unwrap(),
            "the slots of NVIDIA card g"
        );
    }

    #[test]
    fn catches_a_cpu_with_two_owners_and_an_overfull_numa_node() {
        let translator = Translator::new(Vec::new(), &Config::default()).unwrap();
        let mut auditor = Auditor::new(&translator);
        let cpus = (0..4).map(|id| Cpu { id, core: id, ..Cpu::default() }).collect();
        let layout = Layout { withheld: vec![0], ..Layout::new(cpus).unwrap() };
        auditor.add_layout("n".into(), layout.into());
        let allocatable = [("pods", 9)].into_iter().collect();
        auditor.add_node(&Node { name: "n".into(), allocatable, ..Node::default() });
        let with = |status: serde_json::Value| {
            let mut pod = pod("", 0, 0, "");
            pod.metadata.annotations.insert(STATUS, status.to_string());
            pod
        };
        auditor.add_running(&with(json!({"cpuset": "1"})));

        let mut over = |status| auditor.check(&with(status)).err().map(|fault| fault.what);
        let shared = |cpu| json!({"numaNodeResources": [{"resources": {"cpu": cpu}}]});
        assert_eq!((over(json!({"cpuset": "2-3"})), over(shared("2"))), (None, None));
        assert_eq!(over(json!({"cpuset": "0"})).unwrap(), "the ownership of CPU 0");
        assert_eq!(over(json!({"cpuset": "1"})).unwrap(), "the ownership of CPU 1");
        assert_eq!(over(shared("2001m")).unwrap(), "the cpu of NUMA node 0");
    }
}
