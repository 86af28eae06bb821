//! A machine as a tree for people to read: sockets, NUMA nodes, L3 groups, cores, accelerators.

use std::collections::{BTreeMap, BTreeSet};

use crate::{CpuSet, Machine, Processor};

struct Branch {
    label: String,
    children: Vec<Branch>,
}

impl Branch {
    fn leaf(label: String) -> Self {
        Self { label, children: Vec::new() }
    }

    fn draw(&self, indent: &str, out: &mut String) {
        *out += &self.label;
        out.push('\n');
        for (position, child) in self.children.iter().enumerate() {
            let (twig, stem) = if position + 1 == self.children.len() {
                ("└─ ", "   ")
            } else {
                ("├─ ", "│  ")
            };
            *out += &format!("{indent}{twig}");
            child.draw(&format!("{indent}{stem}"), out);
        }
    }
}

fn grouped<'a, K: Ord>(
    processors: &[&'a Processor],
    key: impl Fn(&Processor) -> K,
) -> BTreeMap<K, Vec<&'a Processor>> {
    let mut groups: BTreeMap<K, Vec<&Processor>> = BTreeMap::new();
    processors.iter().for_each(|own| groups.entry(key(own)).or_default().push(own));
    groups
}

fn cpus(processors: &[&Processor]) -> String {
    let set: CpuSet = processors.iter().map(|own| own.cpu).collect();
    format!("CPU{} {set}", if processors.len() == 1 { "" } else { "s" })
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Machine {
    /// The tree. A NUMA node that spans sockets appears under each.
    pub fn to_tree(&self) -> String {
        let all: Vec<&Processor> = self.processors.iter().collect();
        let mut described = BTreeSet::new();
        let mut children = Vec::new();
        for (socket, members) in grouped(&all, |own| own.socket) {
            let nodes = grouped(&members, |own| own.node).into_iter();
            let nodes = nodes.map(|(node, members)| {
                self.node_branch(node, &members, node.is_some() && described.insert(node))
            });
            children.push(Branch { label: format!("socket {socket}"), children: nodes.collect() });
        }
        let sockets = children.len();
        let elsewhere = self
            .nodes
            .iter()
            .map(|node| Some(node.id))
            .chain(self.accelerators.iter().map(|own| own.node));
        children.extend(
            elsewhere
                .filter(|node| described.insert(*node))
                .map(|node| self.node_branch(node, &[], true)),
        );
        if !self.offline.0.is_empty() {
            children.push(Branch::leaf(format!("offline: {}", self.offline)));
        }
        let cores = grouped(&all, |own| own.core).len();
        let totals = [
            (sockets, "socket"),
            (self.nodes.len(), "NUMA node"),
            (cores, "core"),
            (all.len(), "CPU"),
        ];
        let model = self.basics.model.as_deref().unwrap_or("unknown model").escape_debug();
        let label =
            format!("{model}: {}", totals.map(|(count, noun)| counted(count, noun)).join(", "));
        let mut text = String::new();
        Branch { label, children }.draw("", &mut text);
        text
    }

    fn node_branch(&self, id: Option<u32>, members: &[&Processor], with_devices: bool) -> Branch {
        let node = self.nodes.iter().find(|node| Some(node.id) == id);
        let kibibytes = node.and_then(|node| node.memory.as_ref()?.get("MemTotal"));
        let memory = kibibytes.map_or("memory unknown".to_owned(), |size| {
            format!("{:.1} GiB", *size as f64 / f64::from(1 << 20))
        });
        let label =
            id.map_or("NUMA node unknown".to_owned(), |id| format!("NUMA node {id}: {memory}"));

        let mut children = Vec::new();
        for (l3, sharers) in grouped(members, |own| own.caches.get("L3").copied()) {
            let cores = grouped(&sharers, |own| own.core).into_iter();
            let cores = cores
                .map(|(core, threads)| Branch::leaf(format!("core {core}: {}", cpus(&threads))));
            match l3 {
                Some(l3) => children.push(Branch {
                    label: format!("L3 {l3}: {}", cpus(&sharers)),
                    children: cores.collect(),
                }),
                None => children.extend(cores),
            }
        }
        for own in self.accelerators.iter().filter(|own| with_devices && own.node == id) {
            let (kind, address) = (own.kind, own.address.escape_debug());
            children.push(Branch::leaf(format!(
                "{kind} {address} ({:04x}:{:04x})",
                own.vendor, own.device
            )));
        }
        Branch { label, children }
    }
}
