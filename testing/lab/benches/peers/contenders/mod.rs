//! Each scheduler's settings, and its way to write down nodes, queues and jobs.
//!
//! Only the programs that place and bind pods run. What a peer's webhooks, controllers and node agents
//! would add to an object is written here, and costs the peer nothing.

mod hami;
mod kai;
mod koordinator;
mod stowage;
mod volcano;

use std::any::Any;
use std::path::PathBuf;

use serde_json::Value;
use stowage_lab::{Api, ControlPlane, Hami, Peer, PodBuilder, Replica};

use self::stowage::Stowage;
use crate::workload::{Job, Machine, Needs, Queue};

pub trait Contender {
    fn name(&self) -> &'static str;

    fn supports(&self, _needs: Needs) -> bool {
        true
    }

    /// The folder of its CustomResourceDefinitions.
    fn definitions(&self) -> Option<PathBuf>;

    fn add_nodes(&self, api: &Api, machines: &[Machine], needs: Needs);

    fn add_queues(&self, _api: &Api, _queues: &[Queue], _needs: Needs) {}

    /// Stand-ins for whatever it relies on the nodes to do. They stop when this is dropped.
    fn node_programs(&self, _api: &Api, _needs: Needs) -> Option<Box<dyn Any>> {
        None
    }

    /// The PodGroup that must exist for the job.
    fn group(&self, _job: &Job) -> Option<Value> {
        None
    }

    fn pods(&self, job: &Job, needs: Needs) -> Vec<PodBuilder>;

    fn start(&self, plane: &ControlPlane, needs: Needs) -> Replica;
}

/// Stowage, and every peer that has a folder.
pub fn all() -> Vec<Box<dyn Contender>> {
    let mut all: Vec<Box<dyn Contender>> = vec![Box::new(Stowage::OnItsOwnNodes)];
    if let Some(peer) = find("hami") {
        all.push(Box::new(Stowage::OnHamisNodes));
        all.push(Box::new(Hami(peer)));
    }
    all.extend(find("volcano").map(|peer| Box::new(volcano::Volcano(peer)) as _));
    all.extend(find("kai").map(|peer| Box::new(kai::Kai(peer)) as _));
    all.extend(find("koordinator").map(|peer| Box::new(koordinator::Koordinator(peer)) as _));
    all
}

fn find(name: &str) -> Option<Peer> {
    let peer = Peer::find(name);
    println!(
        "{name}: {}",
        peer.as_ref().map_or("SKIPPED, as it has no folder".to_owned(), Peer::version)
    );
    peer
}
