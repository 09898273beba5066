//! What each process has mapped, and what its threads are called.
//!
//! The kernel's notices say both for a process that starts while we watch, so it can be named even
//! after it has gone. One that is older is looked up when it is first sampled.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use podpmu_pmu::process::{MappedFile, Mapping, Name};
use podpmu_pmu::sampling::Record;

use super::maps::{Area, Image, Maps};
use crate::export::profile::KERNEL;

/// Nanoseconds for which a task is remembered after its notice of exit, since it runs on a little.
const AFTERLIFE: u64 = 1_000_000_000;
/// Nanoseconds between two looks at one process.
const LOOK_AGAIN: u64 = 1_000_000_000;
/// Of all processes' maps together. Past it the largest are forgotten, and looked up when sampled.
const MAX_BYTES: usize = 16 << 20;
/// Larger maps are not copied for a child, nor followed for a process that was never sampled.
const LARGE_BYTES: usize = 256 << 10;

#[derive(Default)]
struct Process {
    /// A child shares its parent's until either maps something.
    maps: Option<Rc<Maps>>,
    /// Whose maps it started with, if those were not known.
    parent: Option<u32>,
    looked_at: Option<u64>,
}

#[derive(Default)]
pub struct Processes {
    all: HashMap<u32, Process>,
    names: HashMap<u32, Name>,
    /// When each task ended, or was found to have.
    ended: HashMap<u32, u64>,
    /// When each will run another program, by the notices that are still to be applied.
    pub execs: HashMap<u32, u64>,
    /// Only those of this round: a file's number may soon be another's.
    images: HashMap<MappedFile, Rc<Image>>,
    serial: u64,
    /// No less than all maps take.
    bytes: usize,
    /// Whether to keep what is not code.
    pub with_data: bool,
}

impl Processes {
    pub fn apply(&mut self, time: u64, record: Record<'_>) {
        match record {
            // All that are outside our PID namespace share this ID.
            Record::Named { pid: 0, .. } | Record::Forked { pid: 0, .. } => {}
            Record::Mapped { pid, mapping } => {
                let Some(process) = self.all.get_mut(&pid) else { return };
                let Some(maps) = process.maps.take() else { return };
                if maps.bytes > LARGE_BYTES
                    && (Rc::strong_count(&maps) > 1 || process.looked_at.is_none())
                {
                    *process = Process::default();
                } else {
                    self.extend(pid, maps, [mapping]);
                }
            }
            Record::Named { pid, tid, name, by_exec } => {
                self.names.insert(tid, name);
                if by_exec {
                    self.ended.remove(&pid);
                    self.all
                        .insert(pid, Process { maps: Some(Rc::default()), ..Process::default() });
                }
            }
            Record::Forked { pid, tid, parent_pid, parent_tid } => {
                self.ended.remove(&tid);
                self.all.remove(&tid);
                match self.names.get(&parent_tid).copied() {
                    Some(name) => self.names.insert(tid, name),
                    None => self.names.remove(&tid),
                };
                if pid != parent_pid {
                    let maps = self.all.get(&parent_pid).and_then(|it| it.maps.clone());
                    self.all
                        .insert(pid, Process { maps, parent: Some(parent_pid), looked_at: None });
                }
            }
            Record::Exited { tid, .. } => drop(self.ended.insert(tid, time)),
            Record::Lost(_) => self.forget_all(),
            Record::Sample(_) | Record::Throttled => {}
        }
    }

    /// Notices have been missed, so nothing that they told can be relied on.
    pub fn forget_all(&mut self) {
        (self.all, self.names, self.ended) = Default::default();
    }

    pub fn end_round(&mut self, now: u64) {
        self.images.clear();
        self.execs.clear();
        for (tid, _) in self.ended.extract_if(|_, time| *time + AFTERLIFE < now) {
            self.names.remove(&tid);
            self.all.remove(&tid);
        }
    }

    fn extend(
        &mut self,
        pid: u32,
        mut maps: Rc<Maps>,
        mappings: impl IntoIterator<Item = Mapping>,
    ) -> Option<Rc<Maps>> {
        let unshared = if Rc::strong_count(&maps) == 1 { maps.bytes } else { 0 };
        mappings.into_iter().for_each(|it| self.map(Rc::make_mut(&mut maps), it));
        self.bytes += maps.bytes.saturating_sub(unshared);
        self.all.entry(pid).or_default().maps = Some(maps);
        if self.bytes > MAX_BYTES {
            self.shed();
        }
        self.all.get(&pid)?.maps.clone()
    }

    /// Down to three quarters, so that it is not needed again at once.
    fn shed(&mut self) {
        let share = |it: &Process| it.maps.as_ref().map_or(0, |it| it.bytes / Rc::strong_count(it));
        let mut all = Vec::from_iter(self.all.values_mut().map(|it| (share(it), it)));
        all.sort_unstable_by_key(|it| it.0);
        self.bytes = 0;
        for (bytes, process) in all {
            if self.bytes + bytes > MAX_BYTES / 4 * 3 {
                (process.maps, process.parent) = (None, None);
            } else {
                self.bytes += bytes;
            }
        }
    }

    fn map(&mut self, maps: &mut Maps, Mapping { start, end, offset, executable, file }: Mapping) {
        if start < end && (executable || self.with_data) {
            self.serial += 1;
            let image = self
                .images
                .entry(file)
                .or_insert_with_key(|it| Rc::new(Image::new(self.serial, it.clone())));
            maps.insert(start, Area { end, offset, executable, image: Rc::clone(image) });
            maps.edition = if executable { self.serial } else { maps.edition };
        }
    }

    /// Empty if it has gone unseen.
    pub fn name(&mut self, tid: u32, time: u64) -> Name {
        let parent = self.all.get(&tid).and_then(|it| it.parent);
        let is_next_programs = self.execs.get(&tid).is_some_and(|&it| it > time);
        *self.names.entry(tid).or_insert_with(|| {
            let own = if is_next_programs { None } else { Name::of(tid) };
            own.or_else(|| {
                self.ended.extend((!is_next_programs).then_some((tid, time)));
                Name::of(parent?)
            })
            .unwrap_or_default()
        })
    }

    /// Whether [`Self::maps`] would have to look.
    pub fn is_unknown(&self, pid: u32) -> bool {
        !self.execs.contains_key(&pid)
            && self.all.get(&pid).is_none_or(|it| it.maps.is_none() && it.looked_at.is_none())
    }

    /// `look` reads the mappings of a thread as they are now.
    pub fn maps(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        look: &mut impl FnMut(u32) -> Option<Vec<Mapping>>,
    ) -> Option<Rc<Maps>> {
        if let Some(maps) = self.all.get(&pid).and_then(|it| it.maps.clone()) {
            return Some(maps);
        }
        self.look_again(pid, tid, time, look).or_else(|| {
            let parent = self.all.get_mut(&pid)?.parent.take()?;
            let known = self.all.get(&parent).and_then(|it| it.maps.clone());
            let maps = known.or_else(|| self.look_again(parent, parent, time, look));
            self.all.entry(pid).or_default().maps.clone_from(&maps);
            maps
        })
    }

    /// What a profile calls the memory at an address.
    pub fn area(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        address: u64,
        look: &mut impl FnMut(u32) -> Option<Vec<Mapping>>,
    ) -> Arc<str> {
        if address >> 63 == 1 {
            return KERNEL.into();
        }
        let find = |maps: Option<&Maps>| Some(Rc::clone(&maps?.at(address)?.0.image));
        let process = self.all.get(&pid);
        let known = find(process.and_then(|it| it.maps.as_deref()));
        // No notice tells of mremap, and the first one of the heap calls it anonymous.
        let is_new = process.is_none_or(|it| it.looked_at.is_none());
        let is_in_doubt = known.as_ref().is_none_or(|it| it.is_anonymous() && is_new);
        let fresh =
            is_in_doubt.then(|| find(self.look_again(pid, tid, time, look).as_deref())).flatten();
        let image = match (known, fresh) {
            // Since the sample, something else may have been mapped there.
            (Some(known), Some(fresh)) if &*fresh.label != "[heap]" => Some(known),
            (known, fresh) => fresh.or(known),
        };
        image.map_or_else(|| "[unknown]".into(), |it| Arc::clone(&it.label))
    }

    /// Adds what is mapped now, unless that was done a moment ago.
    fn look_again(
        &mut self,
        pid: u32,
        tid: u32,
        time: u64,
        look: &mut impl FnMut(u32) -> Option<Vec<Mapping>>,
    ) -> Option<Rc<Maps>> {
        let process = self.all.entry(pid).or_default();
        if process.looked_at.is_some_and(|it| time < it + LOOK_AGAIN)
            || self.execs.get(&pid).is_some_and(|&it| it > time)
        {
            return None;
        }
        process.looked_at = Some(time);
        let Some(found) = look(tid).filter(|it| !it.is_empty()) else {
            // If it has gone, no notice may come to say so.
            self.ended.extend(process.maps.is_none().then_some((pid, time)));
            return None;
        };
        let maps = process.maps.take().unwrap_or_default();
        self.extend(pid, maps, found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapping(start: u64, end: u64, path: &str) -> Mapping {
        Mapping {
            start,
            end,
            offset: 0,
            executable: true,
            file: MappedFile { path: path.into(), device: (8, 1), inode: 1 },
        }
    }

    /// What is at the addresses 10, 20 and 30, where only process 1 is still there to look at.
    fn seen(processes: &mut Processes, pid: u32, time: u64) -> String {
        let maps = processes
            .maps(pid, pid, time, &mut |it| (it == 1).then(|| vec![mapping(0, 40, "old")]));
        let at = |address| {
            maps.as_ref()?
                .at(address)
                .map(|(area, offset)| format!("{}+{offset}", area.image.label))
        };
        [10, 20, 30].map(|it| at(it).unwrap_or("-".into())).join(" ")
    }

    #[test]
    fn a_child_has_its_parents_code_until_it_maps_its_own_and_is_forgotten_after_its_end() {
        let mut processes = Processes::default();
        processes.apply(1, Record::Forked { pid: 2, tid: 2, parent_pid: 1, parent_tid: 1 });
        assert_eq!(seen(&mut processes, 2, 2), "old+10 old+20 old+30");
        processes.apply(3, Record::Mapped { pid: 2, mapping: mapping(15, 25, "new") });
        assert_eq!(seen(&mut processes, 2, 4), "old+10 new+5 old+30");
        assert_eq!(seen(&mut processes, 1, 4), "old+10 old+20 old+30");
        processes
            .apply(5, Record::Named { pid: 2, tid: 2, name: Name::new(b"next"), by_exec: true });
        processes.apply(6, Record::Mapped { pid: 2, mapping: mapping(30, 31, "next") });
        processes.apply(7, Record::Exited { pid: 2, tid: 2 });
        processes.end_round(8);
        assert_eq!(seen(&mut processes, 2, 8), "- - next+0");
        processes.end_round(2 * AFTERLIFE);
        assert_eq!((processes.all.len(), processes.names.len()), (1, 0));
    }

    #[test]
    fn no_process_can_make_the_maps_outgrow_their_limit() {
        let mut processes = Processes::default();
        for (pid, areas) in (2..200).map(|it| (it, 2000)).chain([(200, 100_000), (201, 1)]) {
            processes
                .apply(1, Record::Named { pid, tid: pid, name: Name::default(), by_exec: true });
            (0..areas).for_each(|at| {
                processes
                    .apply(1, Record::Mapped { pid, mapping: mapping(40 * at, 40 * at + 39, "a") })
            });
        }
        let kept = processes.all.values().filter_map(|it| it.maps.as_ref());
        assert!((MAX_BYTES / 2..=MAX_BYTES).contains(&kept.map(|it| 97 * it.code().count()).sum()));
        assert_eq!(seen(&mut processes, 201, 2), "a+10 a+20 a+30");
    }

    #[test]
    fn a_sample_is_not_named_from_the_program_that_came_after_it() {
        let mut processes = Processes::default();
        processes.execs.insert(1, 5);
        assert_eq!(seen(&mut processes, 1, 4), "- - -");
    }
}
