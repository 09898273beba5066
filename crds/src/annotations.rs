//! What users can say on pods and nodes.

use kube::core::ObjectMeta;

/// A pod with this annotation set to `"true"` is never measured.
pub const EXCLUDE_ANNOTATION: &str = "podpmu.io/exclude";
/// A node with this annotation set to `"true"` counts nothing.
pub const PAUSED_ANNOTATION: &str = "podpmu.io/paused";
/// On a node: one socket's memory bandwidth, in GB/s.
pub const PEAK_BANDWIDTH_ANNOTATION: &str = "podpmu.io/peak-memory-bandwidth";

pub fn is_excluded(pod: &ObjectMeta) -> bool {
    is_true(pod, EXCLUDE_ANNOTATION)
}

pub fn is_paused(node: &ObjectMeta) -> bool {
    is_true(node, PAUSED_ANNOTATION)
}

fn is_true(object: &ObjectMeta, annotation: &str) -> bool {
    let value = object.annotations.as_ref().and_then(|it| it.get(annotation));
    value.is_some_and(|it| it.trim().eq_ignore_ascii_case("true"))
}
