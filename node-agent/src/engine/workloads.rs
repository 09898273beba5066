//! The containers, and without a cluster the other cgroups, that may be measured.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_pmu::cgroup::CgroupId;

use crate::discovery::{Pod, Pods, Run};
use crate::export::Identity;
use crate::plan::Wants;
use crate::session::Tab;
use crate::sources::contention::{Entry, Exposure, WaitAccount};
use crate::sources::counters::Account;
use crate::sources::counters::isolation::Audit;

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Container { pod: String, id: String },
    Cgroup(PathBuf),
}

pub struct Workload {
    pub origin: Origin,
    /// Usually one. A runtime can give a container a second, under another of the kubelet's roots.
    pub cgroups: Vec<CgroupId>,
    live_cgroups: usize,
    pub ended: Option<Instant>,
    pub read_since_end: bool,
    /// When its cgroup was made, on the monotonic clock, until its first series start from that.
    pub born: Option<u64>,
    /// Absent if it may be older than the agent.
    pub appeared: Option<Instant>,
    /// Whether it is known to be a pod's pause container.
    pub sandbox: bool,
    /// Absent until its pod's status names it. It is counted meanwhile, and not reported.
    pub identity: Option<Identity>,
    pub account: Account,
    /// It stays while it is not wanted, so that totals go on after a pause.
    pub waits: Option<Box<WaitAccount>>,
    pub audit: Audit,
    pub tabs: Vec<Tab>,
    pub wants: Wants,
    pub interval: Duration,
    pub due: Option<Instant>,
}

/// A workload goes by the ID of its first cgroup, so they sort by age.
#[derive(Default)]
pub struct Workloads {
    pub all: BTreeMap<CgroupId, Workload>,
    by_cgroup: HashMap<CgroupId, CgroupId>,
    by_pod: HashMap<String, Vec<CgroupId>>,
}

impl Workloads {
    /// Returns the workload's key.
    pub fn appeared(&mut self, cgroup: CgroupId, origin: Origin, born: Option<u64>) -> CgroupId {
        let mut key = cgroup;
        if let Origin::Container { pod, .. } = &origin {
            let siblings = self.by_pod.entry(pod.clone()).or_default();
            match siblings
                .iter()
                .find(|key| self.all.get(key).is_some_and(|it| it.origin == origin))
            {
                Some(&twin) => key = twin,
                None => siblings.push(key),
            }
        }
        self.by_cgroup.insert(cgroup, key);
        let workload = self.all.entry(key).or_insert_with(|| Workload {
            origin,
            cgroups: Vec::with_capacity(1),
            live_cgroups: 0,
            ended: None,
            read_since_end: false,
            born,
            appeared: born.map(|_| Instant::now()),
            sandbox: false,
            identity: None,
            account: Account::default(),
            waits: None,
            audit: Audit::default(),
            tabs: Vec::new(),
            wants: Wants::default(),
            interval: Duration::MAX,
            due: None,
        });
        workload.cgroups.push(cgroup);
        workload.live_cgroups += 1;
        (workload.ended, workload.read_since_end) = (None, false);
        key
    }

    pub fn vanished(&mut self, cgroup: CgroupId, now: Instant) {
        if let Some(workload) = self.of_cgroup_mut(cgroup) {
            workload.live_cgroups = workload.live_cgroups.saturating_sub(1);
            workload.ended = (workload.live_cgroups == 0).then_some(now);
        }
    }

    pub fn of_cgroup(&self, cgroup: CgroupId) -> Option<&Workload> {
        self.all.get(self.by_cgroup.get(&cgroup)?)
    }

    pub fn of_cgroup_mut(&mut self, cgroup: CgroupId) -> Option<&mut Workload> {
        self.all.get_mut(self.by_cgroup.get(&cgroup)?)
    }

    pub fn of_pod(&self, pod: &str) -> &[CgroupId] {
        self.by_pod.get(pod).map_or(&[], Vec::as_slice)
    }

    pub fn remove(&mut self, key: CgroupId) -> Option<Workload> {
        let workload = self.all.remove(&key)?;
        for cgroup in &workload.cgroups {
            self.by_cgroup.remove(cgroup);
        }
        if let Origin::Container { pod, .. } = &workload.origin
            && let Some(siblings) = self.by_pod.get_mut(pod)
        {
            siblings.retain(|&it| it != key);
            if siblings.is_empty() {
                self.by_pod.remove(pod);
            }
        }
        Some(workload)
    }
}

impl Origin {
    pub fn run<'a>(&self, pods: Option<&'a Pods>) -> Option<(&'a Pod, &'a Run)> {
        let Self::Container { pod, id } = self else { return None };
        let pod = pods?.get(pod)?;
        Some((pod, pod.run(id)?))
    }
}

impl Workload {
    pub fn container_id(&self) -> Option<&str> {
        match &self.origin {
            Origin::Container { id, .. } => Some(id),
            Origin::Cgroup(_) => None,
        }
    }

    /// The weight makes up for a pause, which no session has.
    pub fn add_wait(&mut self, entry: Entry<'_>, weight: f64, now: Exposure) {
        if let Some(account) = self.waits.as_mut().filter(|_| self.wants.contention) {
            account.add(entry, weight, now);
        }
        self.tabs.iter_mut().flat_map(|it| &mut it.waits).for_each(|it| it.add(entry, 1.0));
    }

    pub fn is_reported(&self) -> bool {
        self.identity.is_some() && (!self.account.is_empty() || self.wants.any())
    }
}
