//! The cgroup back end: one descriptor for each cgroup, CPU and event.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use foldhash::HashSet;

use super::scale::{Reading, Scaler};
use super::{Counter, Delta, EventId, Group, Selection, Sink};
use crate::cgroup::{CgroupId, Tree};
use crate::cpus::Cpu;
use crate::perf::{OpenGroup, Role, Target, explain, is_offline, out_of_descriptors};
use crate::{Problem, Reason, machine};

/// The events of one group that one cgroup is selected for.
struct Counting {
    events: Vec<EventId>,
    hardware: bool,
    cpus: BTreeMap<u32, OnCpu>,
}

struct OnCpu {
    cpu: Cpu,
    group: OpenGroup,
    scalers: Vec<Scaler>,
    /// Anything else misses no time, whatever the kernel says.
    multiplexed: bool,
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
        // A CPU that stays keeps its descriptors, and so loses no counts.
        let gone: Vec<_> = self.cpus.iter().filter(|cpu| !cpus.contains(cpu)).collect();
        for (&id, countings) in &mut self.open {
            for Counting { events, cpus, .. } in countings {
                for (_, mut stale) in cpus.extract_if(.., |_, it| gone.contains(&&it.cpu)) {
                    stale.read(events, |event, delta| self.unread.push((id, event, delta)));
                }
            }
        }
        (self.groups, self.cpus, self.descriptor_budget) =
            (groups, cpus.to_vec(), descriptor_budget);
    }

    pub fn refusal(&self, id: CgroupId) -> Option<&Problem> {
        self.refused.get(&id)
    }

    pub fn refusals(&self) -> usize {
        self.refused.len()
    }

    /// Opens and closes descriptors to match the selection.
    ///
    /// Before Linux 6.2 a CPU switches its hardware and its software events one after the other,
    /// the kind that was opened later first. That kind is said to miss the other's time, a quarter
    /// of a busy switcher's, and would be scaled up by it. So software must be opened last.
    pub fn commit(&mut self, tree: &Tree, selection: &Selection) {
        let before = self.cpus_with_hardware();
        self.follow(tree, selection);
        if !self.cpus_with_hardware().is_subset(&before) && machine::kernel_is_older_than([6, 2]) {
            for (&id, countings) in &mut self.open {
                for mut software in countings.extract_if(.., |it| !it.hardware) {
                    software.read(|event, delta| self.unread.push((id, event, delta)));
                }
            }
            self.follow(tree, selection);
        }
    }

    fn cpus_with_hardware(&self) -> HashSet<u32> {
        let hardware = self.open.values().flatten().filter(|it| it.hardware);
        hardware.flat_map(|it| it.cpus.keys().copied()).collect()
    }

    /// Older cgroups are served first.
    fn follow(&mut self, tree: &Tree, selection: &Selection) {
        self.open.retain(|id, _| selection.contains_key(id));
        self.refused.clear();
        if self.groups.is_empty() && self.open.is_empty() {
            return;
        }
        let mut used: usize = self.open.values().flatten().map(Counting::descriptors).sum();
        let mut ids: Vec<_> = selection.keys().copied().filter(|&id| tree.contains(id)).collect();
        ids.sort_unstable();
        for id in ids {
            let wanted = self.groups.iter().map(|group| chosen(group, &selection[&id].events));
            let wanted: Vec<_> = wanted.filter(|counters| !counters.is_empty()).collect();
            let mut open = self.open.remove(&id).unwrap_or_default();
            used -= open.iter().map(Counting::descriptors).sum::<usize>();

            let needed = wanted.iter().map(|it| it.len() * cpus_of(it, &self.cpus).count());
            let mut refusal =
                (used + needed.sum::<usize>() > self.descriptor_budget).then(out_of_descriptors);
            let mut kept = Vec::new();
            for counters in wanted.iter().filter(|_| refusal.is_none()).collect::<Vec<_>>() {
                let events: Vec<_> = counters.iter().map(|it| it.id).collect();
                let known = open.iter().position(|it| it.events == events);
                let mut counting = match known {
                    Some(index) => open.swap_remove(index),
                    None => Counting {
                        events,
                        hardware: counters[0].encoding.needs_counter(),
                        cpus: BTreeMap::new(),
                    },
                };
                match counting.complete(tree, id, counters, &self.cpus) {
                    // A cgroup that has just ended is no problem.
                    Err(error) if !has_gone(tree, id) => {
                        refusal = Some(explain_for_cgroup(&error));
                        // A new one has nothing whole to give, not even a zero.
                        open.extend(known.map(|_| counting));
                    }
                    _ => kept.push(counting),
                }
            }
            // A count from some of the CPUs would be wrong, so whatever is not whole is closed.
            for mut stale in open {
                stale.read(|event, delta| self.unread.push((id, event, delta)));
            }
            used += kept.iter().map(Counting::descriptors).sum::<usize>();
            self.open.insert(id, kept);
            self.refused.extend(refusal.map(|problem| (id, problem)));
        }
        self.open.retain(|_, countings| !countings.is_empty());
    }

    pub fn read(&mut self, wanted: &impl Fn(CgroupId) -> bool, sink: &mut impl Sink) {
        self.unread.drain(..).for_each(|(id, event, delta)| sink(id, event, delta));
        for (&id, countings) in self.open.iter_mut().filter(|(id, _)| wanted(**id)) {
            countings.iter_mut().for_each(|it| it.read(|event, delta| sink(id, event, delta)));
        }
    }
}

/// The selected events of a group, after the leader that any of them needs.
fn chosen<'a>(group: &'a Group, selected: &[EventId]) -> Vec<&'a Counter> {
    let mut chosen: Vec<_> = group.iter().filter(|it| selected.contains(&it.id)).collect();
    if chosen.iter().any(|it| it.encoding.leader().is_some()) && chosen[0].id != group[0].id {
        chosen.insert(0, &group[0]);
    }
    chosen
}

fn cpus_of<'a>(counters: &'a [&Counter], cpus: &'a [Cpu]) -> impl Iterator<Item = &'a Cpu> {
    cpus.iter().filter(|cpu| counters[0].encoding.pmu.covers(cpu.id))
}

/// The folder, unless it has gone or another cgroup has taken its name.
fn open_folder(tree: &Tree, id: CgroupId) -> io::Result<File> {
    let folder = File::open(tree.folder(id).ok_or(io::ErrorKind::NotFound)?)?;
    if folder.metadata()?.ino() == id { Ok(folder) } else { Err(io::ErrorKind::NotFound.into()) }
}

fn has_gone(tree: &Tree, id: CgroupId) -> bool {
    tree.folder(id).and_then(|it| it.metadata().ok()).is_none_or(|it| it.ino() != id)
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
    /// Opens the events on each CPU that does not have them yet.
    fn complete(
        &mut self,
        tree: &Tree,
        id: CgroupId,
        counters: &[&Counter],
        cpus: &[Cpu],
    ) -> io::Result<()> {
        let lacking: Vec<_> =
            cpus_of(counters, cpus).filter(|it| !self.cpus.contains_key(&it.id)).collect();
        if lacking.is_empty() {
            return Ok(());
        }
        let folder = open_folder(tree, id)?;
        for &cpu in lacking {
            let (encodings, target) =
                (counters.iter().map(|it| &it.encoding), Target::Cgroup(folder.as_fd(), cpu.id));
            let group = match OpenGroup::open(encodings, target, Role::Flexible) {
                Err(error) if is_offline(&error) => continue,
                result => result?,
            };
            let scalers = vec![Scaler::default(); counters.len()];
            self.cpus.insert(cpu.id, OnCpu { cpu, group, scalers, multiplexed: self.hardware });
        }
        Ok(())
    }

    fn descriptors(&self) -> usize {
        self.events.len() * self.cpus.len()
    }

    fn read(&mut self, mut each: impl FnMut(EventId, Delta)) {
        self.cpus.values_mut().for_each(|cpu| cpu.read(&self.events, &mut each));
    }
}

impl OnCpu {
    /// Totals only grow, so the next read makes up for one that fails.
    fn read(&mut self, events: &[EventId], mut each: impl FnMut(EventId, Delta)) {
        for ((reading, scaler), &event) in
            self.group.read().into_iter().zip(&mut self.scalers).zip(events)
        {
            let reading = if self.multiplexed { reading } else { Reading { missed: 0, ..reading } };
            each(event, Delta { zone: self.cpu.zone, ..scaler.advance(reading) });
        }
    }
}
