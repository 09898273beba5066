//! This node's pods, and every container ID that their statuses have shown.

use foldhash::{HashMap, HashSet};
use podpmu_crds::Labels;

use super::Owner;

/// How many runs that have left a pod's status are remembered.
const FORMER_RUNS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    /// What its cgroup is named after: its UID, or for a static pod the hash of its manifest.
    pub key: String,
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub labels: Labels,
    pub excluded: bool,
    pub owner: Owner,
    pub runs: Vec<Run>,
    /// Its containers can outlive it, and keep its name until they end.
    pub deleted: bool,
}

/// One run of a container. A restart is a new run, with a new ID and a new cgroup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub id: String,
    pub runtime: String,
    pub container: String,
    pub image: String,
    pub running: bool,
    /// Whether its cgroup was ever found.
    pub found: bool,
}

#[derive(Default)]
pub struct Pods(HashMap<String, Pod>);

impl Pod {
    pub fn run(&self, id: &str) -> Option<&Run> {
        self.runs.iter().find(|run| run.id == id)
    }
}

impl Pods {
    pub fn get(&self, key: &str) -> Option<&Pod> {
        self.0.get(key)
    }

    pub fn get_mut(&mut self, key: &str) -> Option<&mut Pod> {
        self.0.get_mut(key)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Pod> {
        self.0.values()
    }

    /// Stores the pod, and says whether that changed anything.
    pub fn update(&mut self, mut pod: Pod) -> bool {
        let known = self.0.entry(pod.key.clone()).or_default();
        let limit = pod.runs.len() + FORMER_RUNS;
        for former in &known.runs {
            match pod.runs.iter_mut().find(|run| run.id == former.id) {
                // After an edit of the image, the status gives the new one for the old run too.
                Some(run) => *run = Run { running: run.running, ..former.clone() },
                None => pod.runs.push(Run { running: false, ..former.clone() }),
            }
        }
        pod.runs.truncate(limit);
        let changed = *known != pod;
        *known = pod;
        changed
    }

    /// Takes a full list; whatever it lacks was deleted meanwhile.
    pub fn replace(&mut self, pods: Vec<Pod>) {
        let listed: HashSet<&str> = pods.iter().map(|pod| pod.key.as_str()).collect();
        self.0.values_mut().for_each(|pod| pod.deleted |= !listed.contains(pod.key.as_str()));
        for pod in pods {
            self.update(pod);
        }
    }

    /// Says whether it forgot any.
    pub fn forget_deleted(&mut self, has_containers: impl Fn(&str) -> bool) -> bool {
        self.0.extract_if(|key, pod| pod.deleted && !has_containers(key)).count() > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(run: usize) -> Pod {
        let run = Run { id: run.to_string(), running: true, ..Run::default() };
        Pod { key: "a".into(), runs: vec![run], ..Pod::default() }
    }

    #[test]
    fn a_crash_loop_keeps_its_recent_runs_only() {
        let mut pods = Pods::default();
        assert!((0..100).all(|run| pods.update(pod(run))));
        assert!(!pods.update(pod(99)));
        let known = pods.get("a").unwrap();
        assert_eq!(known.runs.len(), 1 + FORMER_RUNS);
        assert_eq!(
            (known.run("99").unwrap().running, known.run("98").unwrap().running),
            (true, false)
        );
    }

    #[test]
    fn a_pod_that_a_new_list_lacks_stays_while_it_has_containers() {
        let mut pods = Pods::default();
        pods.update(pod(1));
        pods.replace(Vec::new());
        pods.forget_deleted(|_| true);
        assert!(pods.get("a").unwrap().deleted);
        pods.forget_deleted(|_| false);
        assert!(pods.get("a").is_none());
    }
}
