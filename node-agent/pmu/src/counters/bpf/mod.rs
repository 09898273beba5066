//! The bpf back end: each event is open once per CPU, and a program shares it out to cgroups.
//!
//! The tracker stays loaded, and maps cgroups to slots. The meter charges slots; it is built for
//! one plan and one number of slots, and replaced when either changes.

mod command;
mod layout;
mod meter;
mod probe;
mod regions;
mod slots;
mod tally;
mod tracker;
mod waits;

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::rc::Rc;

use foldhash::HashMap;

use self::layout::{SharedGroup, is_timed};
use self::meter::Meter;
pub use self::probe::{Marker, Probe};
pub use self::regions::{Calls, MAX_REGIONS, RegionMeter};
use self::slots::Slots;
use self::tally::Tally;
use self::tracker::{MAX_CGROUPS, Notice, Owner, SPARE_SLOTS, Tracker};
pub use self::waits::{DELAY_BOUNDS, Delays, MAX_WATCHED, WaitMeter, WaitReading};
use super::{EventId, Group, Selection, Sink, perf};
use crate::cgroup::{CgroupId, Tree, Version};
use crate::confinement::{Confinement, Refused};
use crate::cpus::Cpu;
use crate::privileges::Privileges;
use crate::{Problem, Reason, machine};

pub(super) struct Bpf {
    version: Version,
    tracker: Tracker,
    /// What the kernel's map of the same name holds.
    owners: HashMap<CgroupId, Owner>,
    slots: Slots,
    /// How many slots the kernel's queue holds, as far as its notices have told.
    spares: u32,
    tally: Tally,
    refused: HashMap<CgroupId, Problem>,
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
            refused: HashMap::default(),
            entered: Vec::new(),
        };
        bpf.slots.grow_to(2 * SPARE_SLOTS);
        bpf.offer_spares();
        // From here on the kernel reports new cgroups, so the scan can miss none.
        bpf.tracker.set_owner(tree.root(), Owner::default()).map_err(explain)?;
        tree.scan(tree.root(), true, |_, _| {});
        Ok(bpf)
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.tracker.descriptor()
    }

    pub fn refusal(&self, id: CgroupId) -> Option<&Problem> {
        self.refused.get(&id).filter(|_| self.tally.meter().is_some())
    }

    /// Applies the tracker's notices to the tree. Says whether a commit is needed.
    pub fn update(&mut self, tree: &mut Tree) -> bool {
        let mut changed = self.apply_notices(tree);
        if self.tracker.take_overflow() {
            tree.scan(tree.root(), true, |_, _| {});
            // A commit must not overwrite the slot of a cgroup that only the scan has seen.
            self.apply_notices(tree);
            self.flush(None);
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
                    self.slots
                        .assign(slot, [id].into_iter().chain(self.lineage(tree, parent)).collect());
                    self.owners.insert(id, Owner { slot, leaf: false });
                    if born.is_none() {
                        self.forget(id);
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
        moved_on.into_iter().for_each(|cpu| self.flush(cpu));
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
            self.slots.retire(owner.slot);
        }
    }

    fn flush(&self, only: Option<u32>) {
        self.tally.meter().inspect(|meter| meter.flush(only));
    }

    /// Says for each group whether it is counted here.
    pub fn set_plan(&mut self, groups: &[Group], cpus: &[Cpu]) -> Vec<Result<(), Problem>> {
        let running =
            self.tally.meter().filter(|meter| meter.cpus == cpus).map(|meter| meter.groups.clone());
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
            let unchanged = running
                .as_ref()
                .is_some_and(|it| it.iter().map(Rc::as_ptr).eq(groups.iter().map(Rc::as_ptr)));
            let loaded = if unchanged {
                Ok(())
            } else {
                self.load_meter(groups, cpus, self.slots.capacity())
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
        cpus: &[Cpu],
        slots: u32,
    ) -> Result<(), Problem> {
        let timed = groups.iter().any(|it| is_timed(&it.group));
        let meter = Meter::load(self.version, self.tracker.owners(), groups, cpus, slots)
            .map_err(|error| if timed { explain_timed(error) } else { explain(error) })?;
        self.tally.replace(meter).map_err(explain)
    }

    pub fn region_meter(
        &self,
        regions: usize,
        wanted: &[EventId],
        running: Option<RegionMeter>,
    ) -> Result<RegionMeter, Problem> {
        let (groups, cpus) =
            self.tally.meter().map_or((&[][..], &[][..]), |it| (&it.groups, &it.cpus));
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
            let counted = tree.lineage(id).any(|id| selection.contains_key(&id));
            let now = self.owners.get(&id).copied();
            if now.is_none_or(|now| now.leaf != leaf || (now.slot != 0) != counted) {
                stale.push((id, leaf, counted, now.map_or(0, |now| now.slot)));
            }
        }
        let lacking =
            stale.iter().filter(|&&(_, _, counted, slot)| counted && slot == 0).count() as u32;
        let no_room = self.make_room(lacking + SPARE_SLOTS - self.spares).err();

        self.refused.clear();
        for (id, leaf, counted, held) in stale {
            let slot = match (counted, held) {
                (false, _) => 0,
                (true, 0) => self.slots.take().unwrap_or(0),
                (true, held) => held,
            };
            let stored = self.tracker.set_owner(id, Owner { slot, leaf }).is_ok();
            if stored {
                self.owners.insert(id, Owner { slot, leaf });
                self.slots.assign(slot, tree.lineage(id).collect());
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
        if lacking > 0 {
            // Tasks that are running now are charged to their new slots from here on.
            self.flush(None);
        }
    }

    fn make_room(&mut self, wanted: u32) -> Result<(), Problem> {
        let needed = self.slots.capacity() + wanted.saturating_sub(self.slots.free_count());
        let capacity = (needed + needed / 4).next_multiple_of(64).min(MAX_CGROUPS);
        if needed == self.slots.capacity() || capacity == self.slots.capacity() {
            return Ok(());
        }
        if let Some(meter) = self.tally.meter() {
            self.load_meter(meter.groups.clone(), &meter.cpus.clone(), capacity)?;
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
        self.flush(None);
        let mut credited = Vec::new();
        self.slots.visit(|slot, lineage, last| {
            credited.clear();
            credited.extend(lineage.iter().filter(|id| selection.contains_key(id)));
            if last || credited.iter().any(|&id| wanted(id)) {
                self.tally.read(slot, last, |event, delta| {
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

/// Debian's Linux 6.12.122 is one that lacks the helper.
fn explain_timed(error: libbpf_rs::Error) -> Problem {
    let helper = libbpf_rs::libbpf_sys::BPF_FUNC_perf_event_read_value;
    if libbpf_rs::ProgramType::RawTracepoint.is_helper_supported(helper).unwrap_or(true) {
        return explain(error);
    }
    Problem::new(
        Reason::BpfUnavailable,
        "this kernel lacks bpf_perf_event_read_value, which hardware events need",
        "Another kernel release would cost less.",
    )
}

fn explain(error: libbpf_rs::Error) -> Problem {
    let (privileges, is_denied) =
        (Privileges::current(), error.kind() == libbpf_rs::ErrorKind::PermissionDenied);
    let (cause, remedy) = if !privileges.may_load_bpf() {
        (
            "this process lacks CAP_BPF or CAP_PERFMON".into(),
            "Run as root (sudo), or add both capabilities.",
        )
    } else if !Path::new("/sys/kernel/btf/vmlinux").exists() {
        ("this kernel has no BTF".into(), "Use a kernel that is built with CONFIG_DEBUG_INFO_BTF.")
    } else if is_denied && machine::kernel_is_older_than([5, 11]) && !privileges.sys_resource {
        ("Linux 5.10 counts its maps as locked memory".into(), "Add the capability SYS_RESOURCE.")
    } else if is_denied
        && let Some(problem) = Confinement::current().blame("use BPF", Refused::Call(None))
    {
        return Problem { reason: Reason::BpfUnavailable, ..problem };
    } else {
        (
            format!("this kernel does not accept the program: {error}"),
            "Use another kernel. `--log-level debug` shows its reason.",
        )
    };
    Problem::new(Reason::BpfUnavailable, format!("cannot use BPF: {cause}"), remedy)
}
