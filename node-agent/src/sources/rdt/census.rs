//! Which resctrl groups there are, whose they are, and where each thread is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::resctrl::{Group, Resctrl};

const PREFIX: &str = "podpmu-";
/// How long it may go unnoticed that a thread was moved between groups that exist.
const AUDIT: Duration = Duration::from_secs(30);
const AUDITS_IN_A_PASS: usize = 16;

/// A cgroup's ID lasts until the machine restarts, as the group does.
pub fn group_for(key: CgroupId, control: &OsStr) -> Group {
    Group { control: control.into(), monitor: Some(format!("{PREFIX}{key}").into()) }
}

fn key_of(group: &Group) -> Option<CgroupId> {
    group.monitor.as_ref()?.to_str()?.strip_prefix(PREFIX)?.parse().ok()
}

/// Reading a group's threads costs the kernel a pass over all threads, so they are kept.
#[derive(Default)]
pub struct Census {
    pub ours: BTreeSet<Group>,
    pub foreign: BTreeMap<Rc<Group>, Vec<u32>>,
    /// By thread: its control group unless that is the default, and another's monitoring group.
    control: HashMap<u32, Rc<Group>>,
    monitor: HashMap<u32, Rc<Group>>,
    /// The threads in each group of ours, as of its last audit and what was added since.
    placed: HashMap<Group, HashSet<u32>>,
    audited: HashMap<CgroupId, Instant>,
    audits_left: usize,
    refreshed: Option<Instant>,
    /// Whether the others' threads have been read since the groups were last listed.
    pub is_fresh: bool,
}

/// How all of a container's threads are measured.
#[derive(Debug, Default, PartialEq)]
pub struct Placement {
    /// Others' groups that hold nothing else.
    pub borrowed: BTreeSet<Rc<Group>>,
    /// The groups of ours that it needs, each with the threads that are not in it yet.
    pub own: BTreeMap<Group, Vec<u32>>,
}

impl Census {
    /// Lists the groups, and gives those that an earlier agent left to live workloads.
    pub fn list(&mut self, fs: &Resctrl, tree: &Tree) -> Vec<Group> {
        let (before, mut inherited, mut foreign) =
            (std::mem::take(&mut self.ours), Vec::new(), BTreeSet::new());
        for group in fs.groups() {
            match key_of(&group) {
                _ if before.contains(&group) => drop(self.ours.insert(group)),
                Some(key) if tree.contains(key) => inherited.push(group),
                // One that has threads belongs to an agent with another cgroup root.
                Some(_) if fs.threads(&group).is_empty() && fs.remove(&group).is_ok() => {}
                _ => drop(foreign.insert(group)),
            }
        }
        self.ours.extend(inherited.iter().cloned());
        self.forget(&before.difference(&self.ours).cloned().collect());
        (self.is_fresh, self.audits_left) = (false, AUDITS_IN_A_PASS + inherited.len());
        if !self.foreign.keys().map(|it| &**it).eq(&foreign)
            || self.refreshed.is_none_or(|it| it.elapsed() > AUDIT)
        {
            self.foreign = foreign.into_iter().map(|it| (Rc::new(it), Vec::new())).collect();
            self.refresh(fs);
        }
        inherited
    }

    /// If it is this workload's turn, reads who is really in its groups.
    pub fn audit(&mut self, fs: &Resctrl, key: CgroupId) -> Vec<u32> {
        // The more groups there are, the longer each waits, so that all get their turn.
        let rounds = self.ours.len().div_ceil(AUDITS_IN_A_PASS) as u32;
        if self.audits_left == 0
            || self.audited.get(&key).is_some_and(|it| it.elapsed() < AUDIT * rounds)
        {
            return Vec::new();
        }
        let controls = self.foreign.keys().filter(|it| it.monitor.is_none()).map(|it| &*it.control);
        let candidates: Vec<_> =
            controls.chain([OsStr::new("")]).map(|it| group_for(key, it)).collect();
        let groups: Vec<_> = candidates.iter().filter(|it| self.ours.contains(it)).collect();
        if groups.is_empty() {
            return Vec::new();
        }
        self.audits_left -= 1;
        self.audited.insert(key, Instant::now());
        let mut members = Vec::new();
        for group in groups {
            let threads = fs.threads(group);
            members.extend(&threads);
            self.placed.insert(group.clone(), threads.into_iter().collect());
        }
        members
    }

    /// Reads the threads of others' groups again.
    pub fn refresh(&mut self, fs: &Resctrl) {
        (self.control, self.monitor, self.is_fresh) =
            (HashMap::default(), HashMap::default(), true);
        for (group, threads) in &mut self.foreign {
            *threads = fs.threads(group);
            let map = if group.monitor.is_some() { &mut self.monitor } else { &mut self.control };
            map.extend(threads.iter().map(|&thread| (thread, Rc::clone(group))));
        }
        if !self.monitor.is_empty() {
            self.placed
                .values_mut()
                .for_each(|it| it.retain(|thread| !self.monitor.contains_key(thread)));
        }
        self.refreshed = Some(Instant::now());
    }

    pub fn record(&mut self, group: &Group, threads: Vec<u32>) {
        self.placed.entry(group.clone()).or_default().extend(threads);
    }

    pub fn forget(&mut self, removed: &BTreeSet<Group>) {
        for group in removed {
            self.ours.remove(group);
            self.placed.remove(group);
            key_of(group).inspect(|key| _ = self.audited.remove(key));
        }
    }

    /// Nothing, if another monitor has some of the threads in one group with `is_stranger`'s.
    pub fn place(
        &self,
        key: CgroupId,
        is_its_own: impl Fn(&Group) -> bool,
        threads: &[u32],
        is_stranger: impl Fn(u32) -> bool,
    ) -> Option<Placement> {
        let mut borrowed = HashSet::default();
        let mut by_control: BTreeMap<&OsStr, Vec<u32>> = BTreeMap::new();
        let default = OsString::new();
        for thread in threads {
            // A control group that is a class may get other containers at any time.
            let control = self.control.get(thread);
            if let Some(group) = control.filter(|it| is_its_own(it)).or(self.monitor.get(thread)) {
                borrowed.insert(group);
                continue;
            }
            let control = control.map_or(&default, |it| &it.control);
            by_control.entry(control).or_default().push(*thread);
        }
        let own = by_control.into_iter().map(|(control, mut missing)| {
            let group = group_for(key, control);
            self.placed.get(&group).inspect(|placed| missing.retain(|it| !placed.contains(it)));
            (group, missing)
        });
        let is_shared =
            borrowed.iter().flat_map(|it| &self.foreign[*it]).any(|&it| is_stranger(it));
        (!is_shared).then(|| Placement {
            borrowed: borrowed.into_iter().cloned().collect(),
            own: own.collect(),
        })
    }
}
