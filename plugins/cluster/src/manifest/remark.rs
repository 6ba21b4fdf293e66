//! What `berth plan` has to say of an object.

use std::fmt;

/// Why an object did not simply add its pods, or why they may not be what was meant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Remark {
    OtherKind,
    BadTemplate,
    Owner,
    Finished,
    Deleted,
    NoReplicas,
    Repeated,
    Custom,
    Misplaced,
    NotPinned,
    ClassOnWorkload,
    ClassOnSharedPod,
    ClassOnNoContainer,
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OtherKind => "skipped, neither a pod nor a workload with a pod template",
            Self::BadTemplate => "skipped, with a pod template that makes no pod as it is",
            Self::Custom => "planned from its pod templates, to which its controller may add",
            Self::Misplaced => "no effect there; put limits and requests under a container's `resources`",
            Self::NotPinned => "whole CPUs are not pinned",
            Self::Owner => "skipped, since what it owns is listed too",
            Self::Finished => "skipped, already finished",
            Self::Deleted => "skipped, being deleted",
            Self::NoReplicas => "skipped, scaled to zero",
            Self::Repeated => "given again, so its earlier pods are deleted first",
            Self::ClassOnWorkload => {
                "berth.dev/class has no effect there; move it to the pod template's annotations"
            }
            Self::ClassOnSharedPod => {
                "berth.dev/class has no effect, since the pod is not Guaranteed or sets spec.resources"
            }
            Self::ClassOnNoContainer => {
                "a berth.dev/class.CONTAINER annotation names a container that the pod lacks"
            }
        })
    }
}
