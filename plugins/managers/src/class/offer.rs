//! Which pod gets which class.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{Class, Placement, PodClasses};
use crate::{PodMetadata, PodSpec, Reason, Refusal, TopologyPolicy};

/// All that a node's settings say beyond the kubelet's fields. Reports hold it in this form.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Classes {
    /// For the pods that have no class. Other classes take their placement from it, and whether they pin.
    pub default: Class,
    /// In the order in which their selectors are tried.
    pub offers: Vec<ClassOffer>,
    /// The kernel's `isolcpus` are only for the classes that ask for them.
    pub keeps_isolated_cpus: bool,
}

/// A class, and who gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClassOffer {
    /// The class.
    pub class: Arc<Class>,
    /// Those whose pods may have it. A `*` at the end stands for any rest.
    pub namespaces: Vec<String>,
    /// Pods that name no class get this one if they meet all these rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Vec<LabelRule>>,
}

/// One requirement of a label selector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct LabelRule {
    /// The label.
    pub key: String,
    /// The values that match. With none, any does.
    pub values: Vec<String>,
    /// The rule is met by the pods that do not match.
    pub is_negated: bool,
}

impl Classes {
    /// The classes that a Guaranteed pod gets, or why it may not have one that it names.
    pub fn choose(&self, namespace: &str, metadata: &PodMetadata) -> Result<PodClasses, Refusal> {
        if metadata.container_classes.len() > PodMetadata::MAX_CONTAINER_CLASSES {
            return Err(refusal(format!(
                "the pod names classes for over {} containers. Name the commonest for the whole \
                 pod, with the annotation {}",
                PodMetadata::MAX_CONTAINER_CLASSES,
                PodMetadata::CLASS
            )));
        }
        let selects = |offer: &&ClassOffer| {
            let is_met = |rules: &[LabelRule]| rules.iter().all(|rule| rule.is_met_by(&metadata.labels));
            offer.is_open_to(namespace) && offer.selector.as_deref().is_some_and(is_met)
        };
        let pod = match &metadata.class {
            Some(name) => Some(self.named(name, namespace)?),
            None => self.offers.iter().find(selects).map(|offer| offer.class.clone()),
        };
        let own = metadata.container_classes.iter();
        let own = own.map(|(container, name)| Ok((container.clone(), Some(self.named(name, namespace)?))));
        Ok(PodClasses { pod, containers: own.collect::<Result<_, Refusal>>()? })
    }

    /// The same for any pod. One that cannot be pinned has none, whatever it names.
    pub fn choose_for(&self, pod: &PodSpec, metadata: &PodMetadata) -> Result<PodClasses, Refusal> {
        if pod.is_pinnable() { self.choose(&pod.name.namespace, metadata) } else { Ok(PodClasses::default()) }
    }

    /// The default, and then those on offer.
    pub fn iter(&self) -> impl Iterator<Item = &Class> {
        [&self.default].into_iter().chain(self.offers.iter().map(|offer| &*offer.class))
    }

    /// How CPUs follow devices on a node of this topology policy. If that is `none`, the strictest class decides.
    pub fn alignment(&self, node: TopologyPolicy) -> TopologyPolicy {
        let of_class = |class: &Class| match class.topology.unwrap_or(node) {
            TopologyPolicy::None if class.over(&self.default).placement == Some(Placement::BestFit) => {
                TopologyPolicy::BestEffort
            }
            stated => stated,
        };
        let strictest = TopologyPolicy::ALL
            .into_iter()
            .rfind(|&policy| self.iter().any(|class| of_class(class) == policy));
        strictest.filter(|_| node == TopologyPolicy::None).unwrap_or(node)
    }

    fn named(&self, name: &str, namespace: &str) -> Result<Arc<Class>, Refusal> {
        let (cause, remedy) = match self.offers.iter().find(|offer| offer.class.name == name) {
            Some(offer) if offer.is_open_to(namespace) => return Ok(offer.class.clone()),
            Some(_) => ("is not allowed there", "add the namespace to the class's `namespaces`"),
            None => ("is not defined on this node", "add it to `classes`"),
        };
        let open = self.offers.iter().filter(|offer| offer.is_open_to(namespace));
        let open = open.map(|offer| offer.class.name.escape_debug()).join(", ");
        Err(refusal(format!(
            "the pod, in namespace {:?}, names class {:?}, which {cause}. Change the annotation, or {remedy} in \
             berth's settings. The namespace may use: {}",
            format!("{namespace:.63}"),
            format!("{name:.63}"),
            if open.is_empty() { "none" } else { &open },
        )))
    }
}

impl ClassOffer {
    /// The fields, in their order.
    pub fn new(class: Class, namespaces: Vec<String>, selector: Option<Vec<LabelRule>>) -> Self {
        Self { class: Arc::new(class), namespaces, selector }
    }

    fn is_open_to(&self, namespace: &str) -> bool {
        self.namespaces.iter().any(|allowed| {
            allowed.strip_suffix('*').map_or(allowed == namespace, |start| namespace.starts_with(start))
        })
    }
}

impl LabelRule {
    /// The fields, in their order.
    pub fn new(key: String, values: Vec<String>, is_negated: bool) -> Self {
        Self { key, values, is_negated }
    }

    fn is_met_by(&self, labels: &BTreeMap<String, String>) -> bool {
        let matches =
            labels.get(&self.key).is_some_and(|value| self.values.is_empty() || self.values.contains(value));
        matches != self.is_negated
    }
}

fn refusal(message: String) -> Refusal {
    Refusal { reason: Reason::UnexpectedAdmission, message }
}
