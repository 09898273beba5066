//! The cgroup back end: one descriptor for each cgroup, CPU and event.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use super::perf::{OpenGroup, explain, out_of_descriptors};
use super::scale::Scaler;
use super::{Counter, Delta, EventId, Group, Selection, Sink};
use crate::cgroup::{CgroupId, Tree};
use crate::cpus::Cpu;
use crate::{Problem, Reason};

/// The events of one group that one cgroup is selected for, on every CPU.
struct Counting {
    events: Vec<EventId>,
    cpus: Vec<(OpenGroup, Vec<Scaler>)>,
}

#[derive(Default)]
pub(super) struct PerCgroup {
    groups: Vec<Group>,
    cpus: Vec<Cpu>,
    open: BTreeMap<CgroupId, Vec<Counting>>,
    /// The last counts of descriptors that have been closed.
    unread: Vec<(CgroupId, EventId, Delta)>,
    refused: BTreeMap<CgroupId, Problem>,
    descriptor_budget: usize,
}

impl PerCgroup {
    pub fn set_plan(&mut self, groups: Vec<Group>, cpus: &[Cpu], descriptor_budget: usize) {
        if cpus != self.cpus {
            for (id, countings) in std::mem::take(&mut self.open) {
                countings.into_iter().for_each(|counting| counting.close(id, &mut self.unread));
            }
        }
        (self.groups, self.cpus, self.descriptor_budget) =
            (groups, cpus.to_vec(), descriptor_budget);
    }

    pub fn refusal(&self, id: CgroupId) -> Option<&Problem> {
        self.refused.get(&id)
    }

    /// Opens and closes descriptors to match the selection. Older cgroups are served first.
    pub fn commit(&mut self, tree: &Tree, selection: &Selection) {
        self.open.retain(|id, _| selection.contains_key(id));
        self.refused.clear();
        if self.groups.is_empty() && self.open.is_empty() {
            return;
        }
        let mut used: usize = self.open.values().flatten().map(Counting::descriptors).sum();
        let mut ids: Vec<_> = selection.keys().copied().filter(|&id| tree.contains(id)).collect();
        ids.sort_unstable();
        for id in ids {
            let chosen = |counter: &&Counter| selection[&id].contains(&counter.id);
            let mut wanted: Vec<Vec<_>> =
                self.groups.iter().map(|it| it.iter().filter(chosen).collect()).collect();
            wanted.retain(|counters| !counters.is_empty());

            let open = self.open.entry(id).or_default();
            for stale in
                open.extract_if(.., |it| !wanted.iter().any(|counters| it.counts(counters)))
            {
                used -= stale.descriptors();
                stale.close(id, &mut self.unread);
            }
            wanted.retain(|counters| !open.iter().any(|it| it.counts(counters)));
            if used + wanted.iter().map(Vec::len).sum::<usize>() * self.cpus.len()
                > self.descriptor_budget
            {
                self.refused.insert(id, out_of_descriptors());
                continue;
            }
            for counters in wanted {
                let Some(folder) = open_folder(tree, id) else { break };
                match Counting::open(&folder, &counters, &self.cpus) {
                    Ok(counting) => {
                        used += counting.descriptors();
                        open.push(counting);
                    }
                    // A cgroup that has just ended is no problem.
                    Err(_) if open_folder(tree, id).is_none() => break,
                    Err(error) => drop(self.refused.insert(id, explain_for_cgroup(&error))),
                }
            }
        }
        self.open.retain(|_, countings| !countings.is_empty());
    }

    pub fn read(&mut self, wanted: &impl Fn(CgroupId) -> bool, sink: &mut impl Sink) {
        self.unread.drain(..).for_each(|(id, event, delta)| sink(id, event, delta));
        for (&id, countings) in self.open.iter_mut().filter(|(id, _)| wanted(**id)) {
            countings.iter_mut().for_each(|counting| counting.read(id, sink));
        }
    }
}

/// The folder, unless it has gone or another cgroup has taken its name.
fn open_folder(tree: &Tree, id: CgroupId) -> Option<File> {
    File::open(tree.folder(id)?)
        .ok()
        .filter(|folder| folder.metadata().is_ok_and(|it| it.ino() == id))
}

fn explain_for_cgroup(error: &io::Error) -> Problem {
    // The event has opened without a cgroup, so ENOENT is about the cgroup.
    if error.kind() != io::ErrorKind::NotFound {
        return explain(error);
    }
    Problem::new(
        Reason::NoCgroups,
        "the perf_event controller is not active in this cgroup",
        "Point --cgroup-root at the v1 perf_event hierarchy if it is mounted. On v2, enable any \
         controller in the root's cgroup.subtree_control.",
    )
}

impl Counting {
    fn open(folder: &File, counters: &[&Counter], cpus: &[Cpu]) -> io::Result<Self> {
        let mut open = Vec::new();
        for cpu in cpus {
            let group =
                OpenGroup::open(counters.iter().map(|it| &it.event), cpu.id, Some(folder.as_fd()))?;
            open.extend(group.map(|group| (group, vec![Scaler::default(); counters.len()])));
        }
        Ok(Self { events: counters.iter().map(|it| it.id).collect(), cpus: open })
    }

    fn counts(&self, counters: &[&Counter]) -> bool {
        counters.iter().map(|it| &it.id).eq(&self.events)
    }

    fn descriptors(&self) -> usize {
        self.events.len() * self.cpus.len()
    }

    fn read(&mut self, id: CgroupId, sink: &mut impl Sink) {
        for (group, scalers) in &mut self.cpus {
            // Totals only grow, so the next read makes up for one that fails.
            let readings = group.read().into_iter().flatten();
            for ((reading, scaler), &event) in readings.zip(scalers).zip(&self.events) {
                sink(id, event, scaler.advance(reading));
            }
        }
    }

    fn close(mut self, id: CgroupId, unread: &mut Vec<(CgroupId, EventId, Delta)>) {
        self.read(id, &mut |id, event, delta| unread.push((id, event, delta)));
    }
}
