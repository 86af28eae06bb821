//! The rules that a profile can name, and what each reads of pods and nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use stowage_core::device::{Rule, rules};
use stowage_core::model::{Labels, Name};

use crate::objects::Meta;
use crate::protocol::boolean;

/// Declares the rules in the order in which they are applied, each with its name, field and
/// settings.
macro_rules! rules {
    ($($(#[$doc:meta])* $name:literal $field:ident: $settings:ty => $build:expr;)*) => {
        /// What else decides which cards a pod gets.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct Rules {
            $($(#[$doc])* #[serde(rename = $name)] pub $field: Option<$settings>,)*
        }

        impl Rules {
            /// The names of the rules that the profile turns on.
            pub fn names(&self) -> Vec<&'static str> {
                [$(self.$field.as_ref().map(|_| $name)),*].into_iter().flatten().collect()
            }

            pub(super) fn build(&self) -> Vec<Arc<dyn Rule>> {
                let mut built: Vec<Arc<dyn Rule>> = Vec::new();
                $(if let Some(settings) = &self.$field {
                    let build: fn(&$settings) -> _ = $build;
                    built.push(Arc::new(build(settings)));
                })*
                built
            }
        }
    };
}

rules! {
    /// A card is cut into the fixed sizes that its node lists.
    "partitions" partitions: Partitions => |own| rules::Partitions {
        cover_cores: own.cover_cores,
        small_figures_are_gib: own.small_figures_are_gib,
    };
    /// Cores are given out by number, and recorded as a bit mask.
    "core-mask" core_mask: NoSettings => |_| rules::CoreMask;
    /// A card in use takes only slices of the size that it already has.
    "uniform-slices" uniform_slices: NoSettings => |_| rules::UniformSlices;
    /// A later container may use only cards that the earlier ones took.
    "same-device" same_device: NoSettings => |_| rules::SameDevice;
    /// The tenants of a card must agree in class and sharing policy.
    "tenant-classes" tenant_classes: TenantClasses => |own| rules::TenantClasses {
        policies: own.policies.iter().map(|policy| policy.as_str().into()).collect(),
        policy_detail: own.policy_detail.as_str().into(),
    };
    /// Under the `topology-aware` policy, cards are chosen by the links between them.
    "pair-score" pair_score: PairScore => |_| rules::PairScore;
    /// Several cards come from the groups with the most to offer.
    "group-affinity" group_affinity: GroupAffinity => |own| rules::GroupAffinity {
        detail: own.detail.as_str().into(),
        only_where: own.only_where.iter().map(|(k, v)| (k.as_str().into(), v.as_str().into())).collect(),
        bonus: own.bonus.into(),
        idle_together: own.idle_together,
    };
    /// Entire cards come from the smallest group that is enough.
    "tightest-group" tightest_group: TightestGroup => |own| rules::TightestGroup {
        detail: own.detail.as_str().into(),
    };
    /// Several cards come as entire modules.
    "modules" modules: Modules => |own| rules::Modules { size: own.size };
    /// Eight cards in two wings of four are given out as 1, 2, 4 or 8.
    "wings" wings: NoSettings => |_| rules::Wings;
    /// Several cards are an unbroken run of idle ones.
    "contiguous" contiguous: Contiguous => |own| rules::Contiguous {
        aligned_lengths: own.aligned_lengths.clone(),
    };
    /// Nodes rate their own topology for each number of cards.
    "score-table" score_table: ScoreTable => |_| rules::ScoreTable;
}

/// A rule without settings.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Partitions {
    /// The sharing mode of the cards that are cut. If left out, all are.
    pub mode: Option<String>,
    /// The partition must hold the cores that are asked for, as well as the memory.
    pub cover_cores: bool,
    /// A memory figure of up to twice the largest partition's GiB is in GiB.
    pub small_figures_are_gib: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TenantClasses {
    /// The pod annotation that says `online` or `offline`.
    pub class_annotation: String,
    /// The pod annotation that names a sharing policy.
    pub policy_annotation: String,
    /// The sharing policies, the default first.
    pub policies: Vec<String>,
    /// The detail that gives the policy that a card is set to.
    pub policy_detail: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PairScore {
    /// The node annotation with a score for each pair of cards.
    pub annotation: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GroupAffinity {
    /// The detail that names a card's group. Unless every card has it, the rule is idle.
    pub detail: String,
    /// Details that must have these values on the cards that have them.
    #[serde(default)]
    pub only_where: BTreeMap<String, String>,
    /// Points for each container whose cards are all in one group. A full node scores 30.
    #[serde(default)]
    pub bonus: u16,
    /// Under the `mutex` policy, a card's entire group must be idle.
    #[serde(default)]
    pub idle_together: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TightestGroup {
    /// The detail that names a card's group.
    pub detail: String,
    /// Nodes are chosen by their groups too.
    #[serde(default)]
    pub scored: bool,
    /// The pod annotation that overrides `scored`.
    pub scored_annotation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Modules {
    /// Cards in a module.
    pub size: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Contiguous {
    /// The lengths that a run may have, each starting at a multiple of itself. Empty for any run.
    pub aligned_lengths: Vec<u32>,
    /// Any run will do on a node with one of these labels, if its value contains this in any case.
    pub any_run_where: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScoreTable {
    /// The node annotation that binpack reads: a JSON map from a number of cards to a loss.
    pub losses: String,
    /// The node annotation that spread reads: the same with scores.
    pub scores: String,
}

impl Rules {
    /// What the rules read of a pod.
    pub(crate) fn options(&self, pod: &Meta) -> Labels {
        let mut options = Vec::new();
        if let Some(own) = &self.tenant_classes {
            let (class, policy) = own.of(pod);
            options.extend(class.map(|class| (rules::TenantClasses::CLASS, class)));
            options.extend(policy.map(|policy| (rules::TenantClasses::POLICY, policy)));
        }
        if let Some(own) = &self.tightest_group {
            let wish = own.scored_annotation.as_ref().and_then(|key| pod.annotations.get(key));
            if wish.and_then(boolean).unwrap_or(own.scored) {
                options.push((rules::TightestGroup::SCORED, ""));
            }
        }
        if options.is_empty() { Labels::default() } else { options.into_iter().collect() }
    }

    /// What the rules read of a node.
    pub(crate) fn facts(&self, node: &Meta, warnings: &mut Vec<String>) -> Labels {
        let mut facts: Vec<(Name, String)> = Vec::new();
        let has = |(label, part): (&String, &String)| {
            node.labels
                .get(label)
                .is_some_and(|own| own.to_lowercase().contains(&part.to_lowercase()))
        };
        if self.contiguous.as_ref().is_some_and(|own| own.any_run_where.iter().any(has)) {
            facts.push((rules::Contiguous::ANY_RUN.into(), String::new()));
        }
        let tables = self.score_table.iter().flat_map(|own| {
            [(rules::ScoreTable::LOSS, &own.losses), (rules::ScoreTable::SCORE, &own.scores)]
        });
        for (table, key) in tables {
            let fact =
                |(count, entry): (u32, i32)| (format!("{table}{count}").into(), entry.to_string());
            match node.annotations.get(key).map(serde_json::from_str::<BTreeMap<u32, i32>>) {
                Some(Ok(entries)) => facts.extend(entries.into_iter().map(fact)),
                Some(Err(cause)) => warnings.push(format!("{key} cannot be read: {cause}")),
                None => {}
            }
        }
        facts.into_iter().collect()
    }
}

impl TenantClasses {
    /// A pod's class, and the sharing policy that it has unless it is online.
    pub(crate) fn of<'a>(&'a self, pod: &'a Meta) -> (Option<&'a str>, Option<&'a str>) {
        let class = pod.annotations.get(&self.class_annotation);
        let default = self.policies.first().map(String::as_str);
        let policy = pod.annotations.get(&self.policy_annotation).or(default);
        (class, policy.filter(|_| class != Some(rules::TenantClasses::ONLINE)))
    }

    /// Validates the annotations of a pod with a container that asks for `count` cards.
    pub(crate) fn check(&self, pod: &Meta, count: u32) -> Result<(), String> {
        let Self { class_annotation, policy_annotation, policies, .. } = self;
        let classes = [rules::TenantClasses::ONLINE, rules::TenantClasses::OFFLINE];
        match self.of(pod) {
            (Some(class), _) if !classes.contains(&class) => {
                Err(format!("{class_annotation} is {class:?}, not {}", classes.join(" or ")))
            }
            (Some(_), _) if count != 1 => {
                Err(format!("with {class_annotation} a container can have one card, not {count}"))
            }
            (_, Some(policy)) if !policies.iter().any(|known| known == policy) => Err(format!(
                "{policy_annotation} is {policy:?}, not one of {}",
                policies.join(", ")
            )),
            _ => Ok(()),
        }
    }
}
