//! The labels and annotations by which a pod gets its class.

use std::collections::BTreeMap;

use crate::ContainerName;

/// What a pod's metadata says about its class.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PodMetadata {
    /// For classes that select pods.
    pub labels: BTreeMap<String, String>,
    /// The class that the pod names.
    pub class: Option<String>,
    /// Those that it names for single containers.
    pub container_classes: BTreeMap<ContainerName, String>,
}

impl PodMetadata {
    /// The annotation that names a pod's class. With a dot and a container's name after it, it names that container's.
    pub const CLASS: &str = "berth.dev/class";

    /// The most containers that a pod can name classes for. One more is kept, to show that there were too many.
    pub const MAX_CONTAINER_CLASSES: usize = 64;

    /// Says nothing.
    pub const NONE: &Self =
        &Self { labels: BTreeMap::new(), class: None, container_classes: BTreeMap::new() };

    /// Keeps those `annotations` that name a class. An empty one is what a template leaves behind, and names none.
    pub fn new<'a>(
        labels: BTreeMap<String, String>,
        annotations: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Self {
        let mut metadata = Self { labels, ..Self::default() };
        for (key, name) in annotations {
            let Some(rest) = key.strip_prefix(Self::CLASS).filter(|_| !name.trim().is_empty()) else {
                continue;
            };
            if rest.is_empty() {
                metadata.class = Some(name.trim().into());
            } else if let Some(container) = rest.strip_prefix('.')
                && metadata.container_classes.len() <= Self::MAX_CONTAINER_CLASSES
            {
                metadata.container_classes.insert(container.into(), name.trim().into());
            }
        }
        metadata
    }

    /// Whether it names any class.
    pub fn names_class(&self) -> bool {
        self.class.is_some() || !self.container_classes.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_class_annotations_count() {
        let annotations = [
            ("berth.dev/class", "dpdk\n"),
            ("berth.dev/class.log", "shared"),
            ("berth.dev/class.proxy", ""),
            ("berth.dev/classes", "other"),
        ];
        let metadata = PodMetadata::new([].into(), annotations);
        assert_eq!(metadata.class.as_deref(), Some("dpdk"));
        assert_eq!(metadata.container_classes, [("log".into(), "shared".into())].into());
    }

    #[test]
    fn few_of_many_annotations_are_kept() {
        let keys: Vec<String> = (0..1000).map(|number| format!("berth.dev/class.{number}")).collect();
        let metadata = PodMetadata::new([].into(), keys.iter().map(|key| (key.as_str(), "a")));
        assert_eq!(metadata.container_classes.len(), PodMetadata::MAX_CONTAINER_CLASSES + 1);
    }
}
