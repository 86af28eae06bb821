//! Graphs, their capture and their memory. A graph is a chain: its nodes run one after another.

use std::collections::HashMap;
use std::thread;

use crate::driver::Driver;
use crate::memory::{Block, Owner};
use crate::streams::Capture;
use crate::{CAPTURE_INVALIDATED, INVALID_VALUE, Outcome};

#[derive(Clone, Copy)]
pub enum Node {
    Kernel { time: u64 },
    Allocate { device: usize, address: u64, bytes: u64 },
    Free { address: u64 },
}

impl Driver {
    pub fn create_graph(&mut self, nodes: Vec<u64>) -> u64 {
        let handle = self.handle();
        self.graphs.insert(handle, nodes);
        handle
    }

    pub fn graph(&mut self, handle: u64) -> Outcome<&mut Vec<u64>> {
        self.graphs.get_mut(&handle).ok_or(INVALID_VALUE)
    }

    pub fn add_node(&mut self, graph: u64, node: Node) -> Outcome<u64> {
        let handle = self.handle();
        self.graph(graph)?.push(handle);
        self.nodes.insert(handle, node);
        Ok(handle)
    }

    pub fn begin_capture(&mut self, stream: u64) -> Outcome {
        let (graph, thread) = (self.create_graph(Vec::new()), thread::current().id());
        self.stream(stream)?.capture = Some(Capture { graph, thread, spoiled: false });
        Ok(())
    }

    pub fn end_capture(&mut self, stream: u64) -> Outcome<u64> {
        let capture = self.stream(stream)?.capture.take().ok_or(INVALID_VALUE)?;
        if capture.spoiled { Err(CAPTURE_INVALIDATED) } else { Ok(capture.graph) }
    }

    /// Carries out a node, or adds it to the graph that the stream is capturing.
    pub fn submit(&mut self, stream: u64, node: Node) -> Outcome {
        if let Some(Capture { graph, .. }) = self.stream(stream)?.capture {
            return self.add_node(graph, node).map(drop);
        }
        match node {
            Node::Kernel { time } => self.run(stream, time),
            Node::Free { address } => self.free(address),
            Node::Allocate { device, address, bytes } => {
                self.blocks.insert(address, Block { bytes, owner: Owner::GraphsOn(device) });
                Ok(())
            }
        }
    }

    /// Takes as much memory as the graph needs at its peak.
    pub fn upload(&mut self, graph: u64) -> Outcome<Vec<Node>> {
        let handles = self.graph(graph)?.clone();
        let nodes: Vec<Node> = handles.iter().map(|node| self.nodes[node]).collect();
        let mut live = self.live_graph_memory();
        for node in &nodes {
            match *node {
                Node::Kernel { .. } => {}
                Node::Free { address } => drop(live.remove(&address)),
                Node::Allocate { device, address, bytes } => {
                    live.insert(address, (device, bytes));
                    let needed = bytes_on(&live, device);
                    let device = &mut self.devices[device];
                    device.card.take(needed.saturating_sub(device.graph_bytes))?;
                    device.graph_bytes = device.graph_bytes.max(needed);
                }
            }
        }
        Ok(nodes)
    }

    pub fn launch_graph(&mut self, graph: u64, stream: u64) -> Outcome {
        self.upload(graph)?.into_iter().try_for_each(|node| self.submit(stream, node))
    }

    pub fn trim_graph_memory(&mut self, ordinal: i32) -> Outcome {
        self.forbid_during_capture()?;
        let needed = bytes_on(&self.live_graph_memory(), ordinal as usize);
        let device = self.device(ordinal)?;
        device.card.give(std::mem::replace(&mut device.graph_bytes, needed) - needed);
        Ok(())
    }

    fn live_graph_memory(&self) -> HashMap<u64, (usize, u64)> {
        let of_graphs = |(&address, block): (&u64, &Block)| match block.owner {
            Owner::GraphsOn(device) => Some((address, (device, block.bytes))),
            _ => None,
        };
        self.blocks.iter().filter_map(of_graphs).collect()
    }
}

fn bytes_on(live: &HashMap<u64, (usize, u64)>, device: usize) -> u64 {
    live.values().filter(|it| it.0 == device).map(|it| it.1).sum()
}
