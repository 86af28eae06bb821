//! Short builders for manifests, and a summary of what became of them.

use serde_json::{Value, json};
use stowage_api::config::Config;
use stowage_api::file::{FileError, Source};
use stowage_api::{Translator, profile};
use stowage_core::quota::QuotaReport;
use stowage_sim::manifest::Manifests;
use stowage_sim::{Outcome, PodOutcome, State, simulate};

pub const RECORD: &str = "hami.io/vgpu-devices-allocated";

#[derive(Clone)]
pub struct Manifest(pub Value);

impl Manifest {
    /// Sets the value at a path such as `spec/containers/0/name`.
    pub fn with(mut self, path: &str, value: impl Into<Value>) -> Self {
        fn child<'a>(at: &'a mut Value, part: &str) -> &'a mut Value {
            match part.parse::<usize>() {
                Ok(index) => &mut at[index],
                Err(_) => &mut at[part],
            }
        }
        *path.split('/').fold(&mut self.0, child) = value.into();
        self
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.mark("labels", key, value)
    }

    pub fn annotate(self, key: &str, value: &str) -> Self {
        self.mark("annotations", key, value)
    }

    fn mark(mut self, map: &str, key: &str, value: &str) -> Self {
        self.0["metadata"][map][key] = value.into();
        self
    }

    pub fn limit(mut self, resource: &str, value: impl Into<Value>) -> Self {
        self.0["spec"]["containers"][0]["resources"]["limits"][resource] = value.into();
        self
    }

    pub fn priority(self, priority: i32) -> Self {
        self.with("spec/priority", priority)
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.with("metadata/namespace", namespace)
    }

    pub fn after(self, delay: &str) -> Self {
        self.annotate("stowage.dev/arrives-after", delay)
    }

    pub fn lasts(self, time: &str) -> Self {
        self.annotate("stowage.dev/runs-for", time)
    }

    /// Already on a node, with this record.
    pub fn running(self, node: &str, record: &str) -> Self {
        let pod = self.with("spec/nodeName", node);
        if record.is_empty() { pod } else { pod.annotate(RECORD, record) }
    }

    pub fn gang(self, name: &str, minimum: u32) -> Self {
        self.annotate("gang.scheduling.koordinator.sh/name", name)
            .annotate("gang.scheduling.koordinator.sh/min-available", &minimum.to_string())
    }

    /// Like [`Self::times`], for pods that are no service and so are only packed.
    pub fn batch_of(self, replicas: u32) -> Self {
        self.with("spec/restartPolicy", "OnFailure").times(replicas)
    }

    /// A Deployment of this pod, named after it.
    pub fn times(self, replicas: u32) -> Self {
        let Value::Object(meta) = &self.0["metadata"] else { panic!("no metadata") };
        let metadata = json!({"name": meta["name"], "namespace": meta.get("namespace")});
        let spec = json!({"replicas": replicas, "template": self.0});
        Self(
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}),
        )
    }
}

pub fn object(version: &str, kind: &str, name: &str) -> Manifest {
    Manifest(json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}))
}

pub fn bare_node(name: &str) -> Manifest {
    object("v1", "Node", name).with("status/allocatable", json!({"cpu": 64, "memory": "256Gi"}))
}

/// A node with cards `g0`, `g1`, ... of these sizes.
pub fn node(name: &str, cards: &[u32]) -> Manifest {
    let card = |(index, mib)| format!("g{index},30,{mib},100,NVIDIA A10,0,true:");
    let cards: String = cards.iter().enumerate().map(card).collect();
    bare_node(name).annotate("hami.io/node-nvidia-register", &cards)
}

pub fn pod(name: &str) -> Manifest {
    object("v1", "Pod", name).with("spec/containers", json!([{"name": "main"}]))
}

pub fn whole(name: &str, cards: u32) -> Manifest {
    pod(name).limit("nvidia.com/gpu", cards)
}

pub fn slice(name: &str, memory: impl Into<Value>) -> Manifest {
    whole(name, 1).limit("nvidia.com/gpumem", memory)
}

/// A quota in the namespace of its own name, which it therefore covers.
pub fn quota_of(name: &str, min: Value, max: Value) -> Manifest {
    let quota = object("scheduling.sigs.k8s.io/v1alpha1", "ElasticQuota", name).namespace(name);
    quota.with("spec", json!({"min": min, "max": max}))
}

pub fn quota(name: &str, min: u32, max: u32) -> Manifest {
    quota_of(name, json!({"nvidia.com/gpu": min}), json!({"nvidia.com/gpu": max}))
}

pub struct Run(pub Outcome);

pub fn run(manifests: impl IntoIterator<Item = Manifest>) -> Run {
    run_with("", manifests)
}

pub fn run_with(config: &str, manifests: impl IntoIterator<Item = Manifest>) -> Run {
    let text: Value = manifests.into_iter().map(|manifest| manifest.0).collect();
    run_text(config, text.to_string().as_bytes()).unwrap()
}

pub fn default_translator() -> Translator {
    let config = Config::default();
    Translator::new(profile::load(&[], &config).unwrap(), &config).unwrap()
}

pub fn run_text(config: &str, bytes: &[u8]) -> Result<Run, FileError> {
    let source = |bytes| Source::read("input".to_owned(), bytes, 1 << 30);
    let config = if config.is_empty() {
        Config::default()
    } else {
        Config::parse(&source(config.as_bytes())?)?
    };
    let translator = Translator::new(profile::load(&[], &config)?, &config).unwrap();
    let mut manifests = Manifests::default();
    manifests.add(&source(bytes)?)?;
    Ok(Run(simulate(&translator, manifests).unwrap()))
}

impl Run {
    pub fn pod(&self, name: &str) -> &PodOutcome {
        self.0.pods.iter().find(|pod| *pod.name == *name).unwrap_or_else(|| panic!("no pod {name}"))
    }

    /// The names of the pods in a state, with spaces between.
    pub fn names(&self, state: State) -> String {
        let pods = self.0.pods.iter().filter(|pod| pod.state == state);
        pods.map(|pod| &*pod.name).collect::<Vec<_>>().join(" ")
    }

    pub fn count(&self, prefix: &str, state: State) -> usize {
        self.0.pods.iter().filter(|pod| pod.name.starts_with(prefix) && pod.state == state).count()
    }

    pub fn node(&self, name: &str) -> &str {
        self.pod(name).node.as_deref().unwrap_or("nowhere")
    }

    pub fn record(&self, name: &str) -> &str {
        self.pod(name).annotations.get(RECORD).map_or("none", String::as_str)
    }

    pub fn bound_at(&self, name: &str) -> Option<u64> {
        self.pod(name).bound_at.map(|at| at.as_secs())
    }

    pub fn message(&self, name: &str) -> &str {
        self.pod(name).message.as_deref().unwrap_or("none")
    }

    pub fn quota(&self, name: &str) -> &QuotaReport {
        self.0.quotas.iter().find(|quota| *quota.name == *name).unwrap()
    }

    /// What a quota uses of its first resource. Cards are in thousandths.
    pub fn used(&self, quota: &str) -> i128 {
        self.quota(quota).resources[0].used
    }

    #[track_caller]
    pub fn assert_says(&self, name: &str, part: &str) {
        assert!(self.message(name).contains(part), "{name} says: {}", self.message(name));
    }
}
