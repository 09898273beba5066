//! The bpf back end: each event is open once per CPU, and a program shares it out to cgroups.
//!
//! The tracker stays loaded, and maps cgroups to slots. The meter charges slots; it is built for
//! one plan and one number of slots, and replaced when either changes.

mod drag;
mod meter;
mod slots;
mod tally;
mod thinning;

use std::os::fd::BorrowedFd;
use std::rc::Rc;

use foldhash::HashMap;

use self::drag::Drag;
use self::meter::Meter;
use self::slots::{Slot, Slots};
use self::tally::{Read, Tally};
pub use self::thinning::TIERS;
use self::thinning::Timeline;
use super::{EventId, Group, Selection, Sink, Tiers};
use crate::bpf::layout::{Layout, SharedGroup, is_timed};
use crate::bpf::tracker::{MAX_CGROUPS, Notice, Owner, SPARE_SLOTS, Tracker};
use crate::bpf::{Cost, explain, explain_timed};
use crate::cgroup::{CgroupId, Tree, Version, unlisted};
use crate::cpus::Cpu;
use crate::regions::RegionMeter;
use crate::waits::WaitMeter;
use crate::{Problem, Reason, machine, monotonic_nanos, perf};

pub(super) struct Bpf {
    version: Version,
    tracker: Tracker,
    /// What the kernel's map of the same name holds.
    owners: HashMap<CgroupId, Owner>,
    slots: Slots,
    /// How many slots the kernel's queue holds, as far as its notices have told.
    spares: u32,
    tally: Tally,
    timeline: Timeline,
    drag: Drag,
    refused: HashMap<CgroupId, Problem>,
    /// While it is set, the whole tree is read again from time to time.
    pub scan_problem: Option<Problem>,
    pub entered: Vec<CgroupId>,
}

impl Bpf {
    pub fn start(version: Version, tree: &mut Tree) -> Result<Self, Problem> {
        libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Warn, |_, text| {
            tracing::debug!("{text}")
        })));
        let mut bpf = Self {
            version,
            tracker: Tracker::load(version).map_err(explain)?,
            owners: [(tree.root(), Owner::default())].into_iter().collect(),
            slots: Slots::new(),
            spares: 0,
            tally: Tally::default(),
            timeline: Timeline::new(monotonic_nanos()),
            drag: Drag::default(),
            refused: HashMap::default(),
            scan_problem: None,
            entered: Vec::new(),
        };
        bpf.slots.grow_to(SPARE_SLOTS + SPARE_SLOTS / 2);
        bpf.offer_spares();
        // From here on the kernel reports new cgroups, so the scan can miss none.
        bpf.tracker.set_owner(tree.root(), Owner::default()).map_err(explain)?;
        bpf.scan(tree);
        Ok(bpf)
    }

    fn scan(&mut self, tree: &mut Tree) {
        self.scan_problem = tree.scan(tree.root(), true, |_, _| {}).err().map(|it| unlisted(&it));
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.tracker.descriptor()
    }

    pub fn refusals(&self) -> usize {
        self.refused.len()
    }

    pub fn refusal(&self, id: CgroupId) -> Option<&Problem> {
        self.refused.get(&id).filter(|_| self.tally.meter.as_ref().is_some())
    }

    /// Applies the tracker's notices to the tree. Says whether a commit is needed.
    pub fn update(&mut self, tree: &mut Tree) -> bool {
        let mut changed = self.apply_notices(tree);
        if self.tracker.take_overflow() || (self.scan_problem.is_some() && tree.may_scan_again()) {
            self.scan(tree);
            // A commit must not overwrite the slot of a cgroup that only the scan has seen.
            self.apply_notices(tree);
            self.settle(None);
            changed = true;
        }
        changed
    }

    fn apply_notices(&mut self, tree: &mut Tree) -> bool {
        let (mut changed, mut moved_on) = (false, std::collections::BTreeSet::new());
        for notice in self.tracker.take_notices() {
            match notice {
                Notice::Created { id, parent, name, slot, born } => {
                    // One that was made inside a container, before that was marked as a leaf,
                    // stays out of the tree. The commit retires its slot into its ancestors.
                    tree.insert(id, parent, &name, born);
                    self.spares = self.spares.saturating_sub((slot != 0).into());
                    let lineage = [id].into_iter().chain(self.lineage(tree, parent)).collect();
                    self.slots.assign(slot, lineage, 0, &self.timeline.at(born.unwrap_or(0)));
                    self.owners.insert(id, Owner { slot, ..Owner::default() });
                    if born.is_none() {
                        // The kernel had no room for it, so its slot has counted nothing.
                        self.forget(id);
                        self.slots.discard(slot);
                    }
                    changed = true;
                }
                Notice::Removed(id) => tree.remove(id),
                Notice::Moved { cpu, into } => {
                    moved_on.insert(cpu);
                    self.entered.push(into);
                }
            }
        }
        if moved_on.contains(&None) {
            moved_on = [None].into();
        }
        moved_on.into_iter().for_each(|cpu| self.settle(cpu));
        changed
    }

    fn lineage(&self, tree: &Tree, id: CgroupId) -> Vec<CgroupId> {
        match self.owners.get(&id) {
            Some(owner) if !tree.contains(id) => self.slots.lineage(owner.slot).to_vec(),
            _ => tree.lineage(id).collect(),
        }
    }

    fn forget(&mut self, id: CgroupId) {
        if let Some(owner) = self.owners.remove(&id) {
            self.tracker.remove_owner(id);
            self.slots.retire(owner.slot, &self.timeline.at(monotonic_nanos()));
        }
    }

    fn settle(&self, only: Option<u32>) {
        self.tally.meter.as_ref().inspect(|meter| meter.settle(only, self.timeline.level));
    }

    /// A hook that cannot be attached again leaves the level at 0, until the next call.
    pub fn set_level(&mut self, level: usize, may_detach: bool) {
        let Some(meter) = &mut self.tally.meter else {
            return self.timeline.set(level, monotonic_nanos());
        };
        if level != self.timeline.level && (level == 0 || meter.hooks.attach().is_ok()) {
            // The CPUs hear one after the other.
            let (start, _, end) = (monotonic_nanos(), meter.set_level(level), monotonic_nanos());
            self.drag.end_phase(self.timeline.level, end, machine::context_switches());
            self.timeline.set(level, start.midpoint(end));
        }
        if level == 0 && may_detach {
            meter.hooks.detach();
        }
    }

    pub fn take_cost(&mut self) -> Option<Cost> {
        let cost = self.tally.meter.as_mut()?.hooks.take_cost();
        self.drag.note_cost(cost);
        Some(cost)
    }

    /// Says for each group whether it is counted here.
    pub fn set_plan(
        &mut self,
        groups: &[Group],
        tiers: &Tiers,
        cpus: &[Cpu],
    ) -> Vec<Result<(), Problem>> {
        let running = self
            .tally
            .meter
            .as_ref()
            .filter(|meter| meter.cpus == cpus)
            .map(|meter| meter.groups.clone());
        let open = |group: &Group| match running.iter().flatten().find(|it| it.group == *group) {
            Some(shared) => Ok(Rc::clone(shared)),
            None if group.iter().any(|it| it.encoding.leader().is_some()) => Err(Problem::new(
                Reason::BpfUnavailable,
                "Intel's top-down metrics must be read as a group, which BPF cannot do",
                "Select only the containers that need them.",
            )),
            None => {
                SharedGroup::open(group, cpus).map(Rc::new).map_err(|error| perf::explain(&error))
            }
        };
        let mut opened: Vec<_> = groups.iter().map(open).collect();
        // Some kernels lack the helper that reads times, and can still serve the other groups.
        for only_timed_are_at_fault in [true, false] {
            let groups: Vec<_> = opened.iter().flatten().cloned().collect();
            if groups.is_empty() {
                break;
            }
            let layout = Layout::of(groups.iter().map(|it| &it.group), tiers);
            let unchanged = self.tally.meter.as_ref().is_some_and(|it| {
                it.layout == layout
                    && it.groups.iter().map(Rc::as_ptr).eq(groups.iter().map(Rc::as_ptr))
            });
            let loaded = if unchanged {
                Ok(())
            } else {
                self.load_meter(groups, layout, cpus, self.slots.capacity())
            };
            let Err(problem) = loaded else { break };
            for result in &mut opened {
                if result.as_ref().is_ok_and(|it| !only_timed_are_at_fault || is_timed(&it.group)) {
                    *result = Err(problem.clone());
                }
            }
        }
        if opened.iter().all(Result::is_err) {
            self.tally = Tally::default();
        }
        opened.into_iter().map(|result| result.map(drop)).collect()
    }

    fn load_meter(
        &mut self,
        groups: Vec<Rc<SharedGroup>>,
        layout: Layout,
        cpus: &[Cpu],
        slots: u32,
    ) -> Result<(), Problem> {
        let timed = groups.iter().any(|it| is_timed(&it.group));
        let meter = Meter::load(self.version, self.tracker.owners(), groups, layout, cpus, slots)
            .map_err(|error| if timed { explain_timed(error) } else { explain(error) })?;
        self.tally.replace(meter, self.timeline.level).map_err(explain)
    }

    pub fn region_meter(
        &self,
        regions: usize,
        wanted: &[EventId],
        running: Option<RegionMeter>,
    ) -> Result<RegionMeter, Problem> {
        let (groups, cpus) =
            self.tally.meter.as_ref().map_or((&[][..], &[][..]), |it| (&it.groups, &it.cpus));
        let is_wanted =
            |shared: &&Rc<SharedGroup>| shared.group.iter().any(|it| wanted.contains(&it.id));
        let groups = Vec::from_iter(groups.iter().filter(is_wanted).cloned());
        match running.filter(|it| it.fits(regions, &groups)) {
            Some(meter) => Ok(meter),
            None => RegionMeter::load(self.version, regions, groups, cpus).map_err(explain),
        }
    }

    pub fn wait_meter(&self, cpus: &[Cpu]) -> Result<WaitMeter, Problem> {
        WaitMeter::load(self.version, self.tracker.owners(), cpus).map_err(explain)
    }

    /// Gives a slot to each cgroup that is selected or has a selected ancestor, and to no other.
    pub fn commit(&mut self, tree: &Tree, selection: &Selection) {
        let gone: Vec<_> = self.owners.keys().copied().filter(|&id| !tree.contains(id)).collect();
        gone.into_iter().for_each(|id| self.forget(id));

        let mut stale = Vec::new();
        for (id, leaf) in tree.iter() {
            let tier = tree.lineage(id).filter_map(|id| Some(selection.get(&id)?.tier)).min();
            let now = self.owners.get(&id).copied();
            if now.is_none_or(|now| now.leaf != leaf || (now.slot != 0).then_some(now.tier) != tier)
            {
                stale.push((id, leaf, tier, now.map_or(0, |now| now.slot)));
            }
        }
        // Where the map is too small, what is counted comes first, and the oldest of that.
        stale.sort_unstable_by_key(|&(id, _, tier, _)| (tier.is_none(), id));
        let lacking =
            stale.iter().filter(|&&(_, _, tier, slot)| tier.is_some() && slot == 0).count() as u32;
        let no_room = self.make_room(lacking + SPARE_SLOTS - self.spares).err();

        self.refused.clear();
        let now = self.timeline.at(monotonic_nanos());
        let must_settle = lacking > 0 || (!stale.is_empty() && self.timeline.level < TIERS);
        for (id, leaf, tier, held) in stale {
            let (counted, tier) = (tier.is_some(), tier.unwrap_or(0));
            let slot = match (counted, held) {
                (false, _) => 0,
                (true, 0) => self.slots.take().unwrap_or(0),
                (true, held) => held,
            };
            let stored = self.tracker.set_owner(id, Owner { slot, leaf, tier }).is_ok();
            if stored {
                self.owners.insert(id, Owner { slot, leaf, tier });
                self.slots.assign(slot, tree.lineage(id).collect(), tier, &now);
                if slot != held {
                    self.slots.discard(held);
                }
            } else if slot != held {
                self.slots.discard(slot);
            }
            if counted && !(stored && slot != 0) {
                self.refused.insert(id, no_room.clone().unwrap_or_else(too_many_cgroups));
            }
        }
        self.offer_spares();
        if must_settle {
            // Tasks that are running now are charged to their new slots from here on.
            self.settle(None);
        }
    }

    fn make_room(&mut self, wanted: u32) -> Result<(), Problem> {
        let needed = self.slots.capacity() + wanted.saturating_sub(self.slots.free_count());
        let capacity = (needed + needed / 4).next_multiple_of(64).min(MAX_CGROUPS);
        if needed == self.slots.capacity() || capacity == self.slots.capacity() {
            return Ok(());
        }
        if let Some(meter) = self.tally.meter.as_ref() {
            self.load_meter(
                meter.groups.clone(),
                meter.layout.clone(),
                &meter.cpus.clone(),
                capacity,
            )?;
        }
        self.slots.grow_to(capacity);
        Ok(())
    }

    fn offer_spares(&mut self) {
        while self.spares < SPARE_SLOTS {
            let Some(slot) = self.slots.take() else { return };
            if self.tracker.offer_slot(slot).is_err() {
                return self.slots.discard(slot);
            }
            self.spares += 1;
        }
    }

    pub fn read(
        &mut self,
        selection: &Selection,
        wanted: &impl Fn(CgroupId) -> bool,
        sink: &mut impl Sink,
    ) {
        self.tally.meter.iter().for_each(Meter::flush);
        let (now, mut credited) = (self.timeline.at(monotonic_nanos()), Vec::new());
        self.slots.visit(|slot, Slot { lineage, exposure, retired }| {
            credited.clear();
            credited.extend(lineage.iter().filter(|id| selection.contains_key(id)));
            if *retired || credited.iter().any(|&id| wanted(id)) {
                let (tier, spans) = (exposure.tier, exposure.take(&now));
                let read = Read { slot, is_last: *retired, tier, spans, drag: &self.drag };
                self.tally.read(&read, |event, delta| {
                    credited.iter().for_each(|&id| sink(id, event, delta))
                });
            }
        });
    }
}

fn too_many_cgroups() -> Problem {
    let message = format!(
        "this node has more than {MAX_CGROUPS} cgroups, not counting those inside containers"
    );
    Problem::new(Reason::LimitReached, message, "Narrow the search with --cgroup-root.")
}
