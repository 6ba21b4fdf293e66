//! The kubelet's own state files.
