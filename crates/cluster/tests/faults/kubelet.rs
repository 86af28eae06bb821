//! Kubelets, and device plugins that must guess which pod they are asked about.

use stowage_api::keys;
use stowage_api::objects::{Object, ObjectKind, Pod};
use stowage_cluster::protocol::{ObjectRef, WatchEvent};

use crate::hardware::{Plugin, shares};
use crate::world::{SimEvent, World};

/// How far the admission of one pod has come. A kubelet admits one at a time.
#[derive(Clone)]
pub enum Admission {
    Served(ObjectRef),
    Unlocked(ObjectRef),
}

fn is_new_on(pod: &Pod, node: &str) -> bool {
    *pod.spec.node_name == *node && !pod.is_terminal() && pod.status.start_time.is_none()
}

pub fn is_allocating(pod: &Pod) -> bool {
    pod.metadata.annotations.get(keys::BIND_PHASE) == Some("allocating")
}

impl World {
    pub fn kubelets_notice(&mut self, change: &WatchEvent) {
        let node = match change {
            WatchEvent::Present(Object::Node(node)) => &node.metadata.name,
            WatchEvent::Present(Object::Pod(pod)) => {
                if pod.metadata.deletion_timestamp.is_some() {
                    let most = self.pick(&[20, 1000, 10_000]);
                    let delay = self.up_to_millis(most);
                    self.after(delay, SimEvent::Stop(ObjectRef::of(&pod.metadata)));
                }
                &pod.spec.node_name
            }
            _ => return,
        };
        if let Some(index) = self.machines.iter().position(|it| it.name == **node && !it.is_due) {
            self.machines[index].is_due = true;
            self.soon(SimEvent::Kubelet(index));
        }
    }

    pub fn stop(&mut self, pod: &ObjectRef) {
        if self.server.same_pod(pod).is_some() {
            self.server.remove(ObjectKind::Pod, &pod.key);
        }
    }

    pub fn kubelet_step(&mut self, index: usize) {
        let (name, wall) = (self.machines[index].name.clone(), self.server.wall);
        self.machines[index].admission = match self.machines[index].admission.take() {
            Some(Admission::Served(pod)) => {
                self.release_lock(index, &pod);
                Some(Admission::Unlocked(pod))
            }
            Some(Admission::Unlocked(pod)) => {
                self.server.edit_pod(&pod, |pod| {
                    if !pod.is_terminal() {
                        (pod.status.phase, pod.status.start_time) = ("Running".into(), Some(wall));
                    }
                });
                None
            }
            None => {
                let new = self.server.pods().filter(|pod| is_new_on(pod, &name));
                let new: Vec<_> = new.map(|pod| ObjectRef::of(&pod.metadata)).collect();
                if new.is_empty() || self.server.node(&name).is_none() {
                    self.machines[index].is_due = false;
                    return;
                }
                let pod = self.pick(&new);
                self.admit(index, pod)
            }
        };
        self.soon(SimEvent::Kubelet(index));
    }

    fn admit(&mut self, index: usize, pod: ObjectRef) -> Option<Admission> {
        if self.chance(self.storm / 4.0) {
            // As when a node is short of something: the plugin is never asked.
            self.server.edit_pod(&pod, |pod| pod.status.phase = "Failed".into());
            return None;
        }
        let Some(vendor) = self.machines[index].vendor() else {
            return Some(Admission::Unlocked(pod));
        };
        if shares(self.server.same_pod(&pod)?).is_empty() {
            return Some(Admission::Unlocked(pod));
        }
        let guess = self.guess(index).map(|guess| guess.metadata.uid.0.clone());
        if guess.as_ref() != Some(&pod.uid) {
            self.violate(format!("the plugin took {} for {guess:?}", pod.key));
        }
        self.server.edit_pod(&pod, |pod| {
            pod.metadata.annotations.insert(vendor.to_allocate, ";");
            pod.metadata.annotations.insert(keys::BIND_PHASE, "success");
        });
        Some(Admission::Served(pod))
    }

    /// The pod that the plugin takes the kubelet to be admitting.
    fn guess(&self, index: usize) -> Option<&Pod> {
        let machine = &self.machines[index];
        let is_marked = |pod: &&Pod| {
            is_allocating(pod) && pod.metadata.annotations.get(keys::NODE) == Some(&machine.name)
        };
        let mut marked = self.server.pods().filter(is_marked);
        match (machine.plugin, machine.lock_holder(&self.server)) {
            (Plugin::ReadsLock, Some(holder)) => self.server.pod(&holder),
            (Plugin::Scans, _) => marked.next(),
            _ => marked.find(|pod| !pod.is_terminal()),
        }
    }

    fn release_lock(&mut self, index: usize, pod: &ObjectRef) {
        let machine = &mut self.machines[index];
        let Some(vendor) = machine.vendor() else { return };
        if machine.lock_holder(&self.server).is_some_and(|holder| holder != pod.key) {
            return;
        }
        // A lock does not tell a pod from its successor, whose lock may be the one that goes here.
        machine.may_lack_lock |= self.server.same_pod(pod).is_none_or(Pod::is_terminal);
        self.server.edit_node(&machine.name, |node| {
            node.metadata.annotations.remove(vendor.lock);
        });
    }
}
