//! Loads `regions.bpf.c` for one plan, and reads its rows.

mod probe;

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use libbpf_rs::skel::{OpenSkel, Skel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};

pub use self::probe::{Marker, Probe};
use crate::bpf::layout::{Layout, SharedGroup, cpu_span, install};
use crate::bpf::tracker::Owner;
use crate::cgroup::{CgroupId, Version};
use crate::counters::scale::Scaler;
use crate::counters::{Delta, EventId};
use crate::cpus::Cpu;

#[allow(clippy::all, clippy::restriction)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/regions.skel.rs"));
}

pub const MAX_REGIONS: usize = 8;
/// Slot 0 takes what belongs to nobody.
const SLOTS: u32 = 1024;
const FIRST_EVENT: usize = 4;
/// Words of `struct thread` before its lines.
const THREAD_HEADER: usize = 2;
const FIRST_START: usize = 2;

/// Whole calls, starts without an end, ends without a start, and calls that could not be followed.
pub type Calls = [u64; FIRST_EVENT];

/// What has been read of one row.
#[derive(Clone)]
struct Seen {
    calls: Calls,
    scalers: Vec<Scaler>,
}

pub struct RegionMeter {
    _links: [Link; 2],
    _counters: MapHandle,
    owners: MapHandle,
    rows: MapHandle,
    generations: MapHandle,
    /// Each region's start and end.
    pub markers: Vec<[Marker; 2]>,
    groups: Vec<Rc<SharedGroup>>,
    layout: Layout,
    /// Each workload's slot, its cgroups, and a row for each region.
    held: HashMap<CgroupId, (u32, Vec<CgroupId>, Vec<Seen>)>,
    free: Vec<u32>,
}

impl RegionMeter {
    pub(crate) fn load(
        version: Version,
        regions: usize,
        groups: Vec<Rc<SharedGroup>>,
        cpus: &[Cpu],
    ) -> libbpf_rs::Result<Self> {
        let layout = Layout::of(groups.iter().map(|it| &it.group), &Default::default());
        let names =
            Vec::from_iter((0..regions).map(|it| [format!("start_{it}"), format!("end_{it}")]));
        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::RegionsSkelBuilder::default().open(&mut storage)?;
        for mut program in open.open_object_mut().progs_mut() {
            let name = program.name().to_string_lossy().into_owned();
            program.set_autoload(name.starts_with("on_") || names.as_flattened().contains(&name));
        }
        let thread_bytes = 8 * (THREAD_HEADER + (FIRST_START + regions) * layout.width) as u32;
        open.maps.threads.set_value_size(thread_bytes)?;
        open.maps.blank_thread.set_value_size(thread_bytes)?;
        open.maps.owners.set_max_entries(2 * SLOTS)?;
        open.maps.counters.set_max_entries(cpu_span(cpus) * layout.timed.len().max(1) as u32)?;
        open.maps.rows.set_value_size(8 * (FIRST_EVENT + layout.width) as u32)?;
        open.maps.rows.set_max_entries(SLOTS * regions as u32)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.cgroup_v1 = (version == Version::V1).into();
            constants.slot_count = SLOTS;
            constants.region_count = regions as u32;
            constants.width = layout.width as u32;
            constants.counter_count = layout.timed.len() as u32;
            constants.is_timed = layout.is_timed();
        }
        let loaded = open.load()?;

        let marker = |name: &String| -> libbpf_rs::Result<_> {
            let program = loaded.object().progs().find(|it| it.name() == name.as_str());
            let program = program.ok_or(std::io::Error::from(std::io::ErrorKind::NotFound))?;
            Ok(Marker(Arc::new(program.as_fd().try_clone_to_owned()?)))
        };
        let markers = names.iter().map(|[start, end]| Ok([marker(start)?, marker(end)?]));
        Ok(Self {
            markers: markers.collect::<libbpf_rs::Result<_>>()?,
            _counters: install(&loaded.maps.counters, &groups, cpus)?,
            _links: [loaded.progs.on_switch.attach()?, loaded.progs.on_exit.attach()?],
            owners: MapHandle::try_from(&loaded.maps.owners)?,
            rows: MapHandle::try_from(&loaded.maps.rows)?,
            generations: MapHandle::try_from(&loaded.maps.generations)?,
            groups,
            layout,
            held: HashMap::default(),
            free: (1..SLOTS).collect(),
        })
    }

    pub(crate) fn fits(&self, regions: usize, groups: &[Rc<SharedGroup>]) -> bool {
        self.markers.len() == regions
            && self.groups.iter().map(Rc::as_ptr).eq(groups.iter().map(Rc::as_ptr))
    }

    pub fn counts(&self, event: EventId) -> bool {
        self.layout.columns.iter().any(|it| it.event == event)
    }

    /// Charges the cgroups' calls to the workload. Says whether there was room.
    pub fn admit(&mut self, workload: CgroupId, cgroups: &[CgroupId]) -> bool {
        if !self.held.contains_key(&workload) {
            let Some(slot) = self.free.pop() else { return false };
            let unread = Seen {
                calls: Calls::default(),
                scalers: vec![Scaler::default(); self.layout.columns.len()],
            };
            self.held.insert(workload, (slot, Vec::new(), vec![unread; self.markers.len()]));
            // The slot's last holder has left its totals there.
            (0..self.markers.len()).for_each(|region| self.skip(workload, region));
        }
        self.held.get_mut(&workload).is_some_and(|(slot, known, _)| {
            let owner = Owner { slot: *slot, leaf: true, tier: 0 };
            cgroups.clone_into(known);
            cgroups.iter().all(|&id| owner.store(id, &self.owners).is_ok())
        })
    }

    pub fn release(&mut self, workload: CgroupId) {
        if let Some((slot, cgroups, _)) = self.held.remove(&workload) {
            cgroups.iter().for_each(|id| drop(self.owners.delete(&id.to_le_bytes())));
            self.free.insert(0, slot);
        }
    }

    /// The calls that are under way count as skipped.
    pub fn spoil_open_calls(&self, region: usize) {
        let (key, mut generation) = ((region as u32).to_ne_bytes(), [0]);
        self.generations.lookup_into(&key, &mut generation, MapFlags::ANY).ok();
        self.generations.update(&key, &[generation[0].wrapping_add(1)], MapFlags::ANY).ok();
    }

    fn row(&self, workload: CgroupId, region: usize) -> Option<(Calls, Vec<u64>)> {
        let index = self.held.get(&workload)?.0 * self.markers.len() as u32 + region as u32;
        let bytes = self.rows.lookup(&index.to_ne_bytes(), MapFlags::ANY).ok()??;
        let words = Vec::from_iter(bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)));
        words.split_first_chunk().map(|(calls, events)| (*calls, events.into()))
    }

    fn seen(&mut self, workload: CgroupId, region: usize) -> Option<(&mut Seen, &Layout)> {
        Some((self.held.get_mut(&workload)?.2.get_mut(region)?, &self.layout))
    }

    /// Forgets what has not been read.
    pub fn skip(&mut self, workload: CgroupId, region: usize) {
        let Some(((calls, events), (seen, layout))) =
            self.row(workload, region).zip(self.seen(workload, region))
        else {
            return;
        };
        seen.calls = calls;
        for (column, scaler) in layout.columns.iter().zip(&mut seen.scalers) {
            scaler.skip_to(column.reading(&events));
        }
    }

    /// Gives the differences since the last read.
    pub fn read(
        &mut self,
        workload: CgroupId,
        region: usize,
        mut each: impl FnMut(EventId, Delta),
    ) -> Option<Calls> {
        let ((calls, events), (seen, layout)) =
            self.row(workload, region).zip(self.seen(workload, region))?;
        for (column, scaler) in layout.columns.iter().zip(&mut seen.scalers) {
            each(column.event, scaler.advance(column.reading(&events)));
        }
        let before = std::mem::replace(&mut seen.calls, calls);
        Some(std::array::from_fn(|at| calls[at].wrapping_sub(before[at])))
    }
}
