//! Reads a pod's UID and a container's ID from a cgroup's path, for every driver and runtime.

use std::path::Path;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// A container or a cgroup inside one. A pod's sandbox looks the same.
    Container {
        pod: String,
        id: String,
    },
    /// A pod's own cgroup, or something in it that is no container, such as conmon. `pod` is the
    /// UID, or for a static pod the hash of its manifest.
    Pod {
        pod: String,
    },
    /// One of the kubelet's cgroups above the pods.
    Kubelet,
    Other,
}

pub fn is_container(path: &Path) -> bool {
    matches!(classify(path), Place::Container { .. })
}

/// The outermost pod wins, since a container can hold a whole node.
pub fn classify(path: &Path) -> Place {
    let path = path.to_string_lossy();
    let mut names = path.split('/');
    let mut last = "";
    while let Some(name) = names.next() {
        last = name;
        // When the runtime takes a systemd name for a cgroupfs one, it makes "slice:runtime:id".
        let mut parts = name.splitn(3, ':');
        let Some(pod) = parts.next().and_then(pod_of) else { continue };
        return match parts.nth(1).or_else(|| names.next()).and_then(container_of) {
            Some(id) => Place::Container { pod, id: id.into() },
            None => Place::Pod { pod },
        };
    }
    let last = last.strip_suffix(".slice").unwrap_or(last);
    let is_class = ["kubepods", "burstable", "besteffort"].iter().any(|it| last.ends_with(it));
    if is_class && path.contains("kubepods") { Place::Kubelet } else { Place::Other }
}

fn pod_of(name: &str) -> Option<String> {
    let uid = match name.strip_suffix(".slice") {
        Some(slice) => slice.rsplit_once("-pod")?.1,
        None => name.strip_prefix("pod")?,
    };
    let uid = uid.replace('_', "-");
    let lengths = || uid.split('-').map(|part| if is_hex(part) { part.len() } else { 0 });
    (lengths().eq([8, 4, 4, 4, 12]) || lengths().eq([32])).then_some(uid)
}

fn container_of(name: &str) -> Option<&str> {
    let name = name.strip_suffix(".scope").unwrap_or(name);
    let (runtime, id) = name.rsplit_once(['-', '_']).unwrap_or(("", name));
    (id.len() == 64 && is_hex(id) && !runtime.contains("conmon")).then_some(id)
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    const UID: &str = "11111111-2222-3333-4444-555555555555";

    /// The paths are synthetic. U and S stand for the UID in each driver's spelling, C for the ID.
    fn place(template: &str) -> Place {
        let path = template.replace('U', UID).replace('S', &UID.replace('-', "_"));
        classify(Path::new(&path.replace('C', &"ab".repeat(32))))
    }

    #[test]
    fn every_driver_and_runtime_gives_the_same_identity() {
        for template in [
            "/kubepods/podU/C",
            "/kubepods/burstable/podU/crio-C",
            "/kubepods.slice/kubepods-podS.slice/cri-containerd-C.scope",
            "/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-podS.slice/docker-C.scope",
            "/kubepods.slice/kubepods-podS.slice/crio-C.scope/container",
            "/system.slice/docker-C.scope/kubelet.slice/kubelet-kubepods-podS.slice/cri-containerd-C.scope",
            "/system.slice/containerd.service/kubepods-burstable-podS.slice:cri-containerd:C",
            "/kubepods/podU/C/kubepods/pod99999999-2222-3333-4444-555555555555/x",
        ] {
            assert_eq!(
                place(template),
                Place::Container { pod: UID.into(), id: "ab".repeat(32) },
                "{template}"
            );
        }
    }

    #[test]
    fn the_rest_is_no_container() {
        assert_eq!(place("/kubepods/podU/crio-conmon-C.scope"), Place::Pod { pod: UID.into() });
        let hash = "0f".repeat(16);
        assert_eq!(place(&format!("/kubepods/pod{hash}")), Place::Pod { pod: hash });
        assert_eq!(place("/kubepods.slice/kubepods-burstable.slice"), Place::Kubelet);
        assert_eq!(place("/docker/C"), Place::Other);
        assert_eq!(place("/podruntime/etcd"), Place::Other);
    }
}
