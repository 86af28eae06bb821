//! A machine as the table of `lscpu -e=CPU,NODE,SOCKET,CORE,CACHE,ONLINE`.

use std::collections::{BTreeMap, BTreeSet};

use crate::Machine;

impl Machine {
    /// The table, with a dash for what is unknown.
    pub fn to_lscpu(&self) -> String {
        let names: BTreeSet<&str> =
            self.processors.iter().flat_map(|own| own.caches.keys()).map(String::as_str).collect();
        let or = |text: String, blank: &str| if text.is_empty() { blank.to_owned() } else { text };
        let cache_heading = or(names.into_iter().collect::<Vec<_>>().join(":"), "CACHE");
        let heading =
            ["CPU", "NODE", "SOCKET", "CORE", &cache_heading, "ONLINE"].map(str::to_owned);

        let mut rows = BTreeMap::new();
        for cpu in &self.offline.0 {
            rows.insert(cpu, [&cpu.to_string(), "-", "-", "-", "-", "no"].map(str::to_owned));
        }
        for own in &self.processors {
            let node = or(own.node.map(|node| node.to_string()).unwrap_or_default(), "-");
            let caches =
                or(own.caches.values().map(u32::to_string).collect::<Vec<_>>().join(":"), "-");
            rows.insert(
                &own.cpu,
                [
                    own.cpu.to_string(),
                    node,
                    own.socket.to_string(),
                    own.core.to_string(),
                    caches,
                    "yes".to_owned(),
                ],
            );
        }
        let all = || std::iter::once(&heading).chain(rows.values());
        let [w0, w1, w2, w3, w4, w5] =
            std::array::from_fn(|column| all().map(|row| row[column].len()).max().unwrap_or(0));
        let line = |[cpu, node, socket, core, caches, online]: &[String; 6]| {
            format!(
                "{cpu:>w0$} {node:>w1$} {socket:>w2$} {core:>w3$} {caches:<w4$} {online:>w5$}\n"
            )
        };
        all().map(line).collect()
    }
}
