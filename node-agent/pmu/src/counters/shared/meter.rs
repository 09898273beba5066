//! Loads `meter.bpf.c` for one plan, and reads its rows.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};
use memmap2::{MmapOptions, MmapRaw};

use crate::bpf::command::{run_here, run_on};
use crate::bpf::hooks::Hooks;
use crate::bpf::layout::{Layout, SharedGroup, cpu_span, install};
use crate::cgroup::Version;
use crate::cpus::Cpu;

#[allow(clippy::all, clippy::restriction)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/meter.skel.rs"));
}

/// No meter has this serial number.
const NOBODY: u64 = 0;
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);

pub struct Meter {
    pub hooks: Hooks,
    _on_move: Link,
    _counters: MapHandle,
    serial: u64,
    on_command: OwnedFd,
    on_flush: OwnedFd,
    successor: MapHandle,
    rows: MmapRaw,
    pub groups: Vec<Rc<SharedGroup>>,
    pub layout: Layout,
    pub cpus: Vec<Cpu>,
    pub zones: usize,
    pub slots: u32,
}

impl Meter {
    /// It counts after [`Self::take_over`].
    pub fn load(
        version: Version,
        owners: BorrowedFd<'_>,
        groups: Vec<Rc<SharedGroup>>,
        layout: Layout,
        cpus: &[Cpu],
        slots: u32,
    ) -> libbpf_rs::Result<Self> {
        let (cpu_span, counter_count) = (cpu_span(cpus), layout.timed.len() as u32);
        let zones = cpus.iter().map(|cpu| cpu.zone + 1).max().unwrap_or(1);
        let (serial, width) = (NEXT_SERIAL.fetch_add(1, Ordering::Relaxed), layout.width as u32);

        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::MeterSkelBuilder::default().open(&mut storage)?;
        open.maps.owners.reuse_fd(owners)?;
        open.maps.counters.set_max_entries(cpu_span * counter_count.max(1))?;
        open.maps.lines.set_value_size(8 * (1 + width))?;
        let lines = open.maps.lines.max_entries();
        open.maps.lines.set_max_entries(cpu_span * lines)?;
        open.maps.rows.set_value_size(8 * width)?;
        open.maps.rows.set_max_entries(zones as u32 * slots)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.cgroup_v1 = (version == Version::V1).into();
            constants.serial = serial;
            constants.slot_count = slots;
            constants.counter_count = counter_count;
            constants.width = width;
            constants.is_timed = layout.is_timed();
            constants.tiers = layout.tiers();
        }
        let loaded = open.load()?;

        let (programs, maps) = (&loaded.progs, &loaded.maps);
        let bytes = 8 * layout.width * zones * slots as usize;
        Ok(Self {
            _counters: install(&maps.counters, &groups, cpus)?,
            hooks: Hooks::attached(&[&programs.on_switch], &maps.costs)?,
            _on_move: programs.on_move.attach()?,
            on_command: programs.on_command.as_fd().try_clone_to_owned()?,
            on_flush: programs.on_flush.as_fd().try_clone_to_owned()?,
            serial,
            successor: MapHandle::try_from(&maps.successor)?,
            rows: MmapOptions::new().len(bytes).map_raw_read_only(maps.rows.as_fd().as_raw_fd())?,
            groups,
            layout,
            cpus: cpus.to_vec(),
            zones,
            slots,
        })
    }

    /// Starts to count on each CPU at the instant at which the `old` meter stops there.
    pub fn take_over(&self, old: Option<&Self>, level: usize) -> libbpf_rs::Result<()> {
        // This changes nothing, and shows whether commands are allowed at all.
        self.cpus.iter().take(1).try_for_each(|cpu| self.command(cpu, NOBODY, 0))?;
        let Some(old) = old else { return Ok(self.set_level(level)?) };
        let program = self.on_command.as_raw_fd().to_ne_bytes();
        old.successor.update(&0u32.to_ne_bytes(), &program, MapFlags::ANY)?;
        for cpu in old.cpus.iter().filter(|cpu| self.cpus.iter().all(|it| it.id != cpu.id)) {
            old.command(cpu, NOBODY, 0).ok();
        }
        self.cpus.iter().try_for_each(|cpu| old.command(cpu, self.serial, level))?;
        old.flush();
        Ok(())
    }

    fn command(&self, cpu: &Cpu, serial: u64, level: usize) -> std::io::Result<()> {
        run_on(cpu.id, &self.on_command, &[serial, level as u64, cpu.zone as u64]).map(drop)
    }

    pub fn set_level(&self, level: usize) -> std::io::Result<()> {
        self.cpus.iter().try_for_each(|cpu| self.command(cpu, self.serial, level))
    }

    /// Makes one CPU, or all, look again at whom its task belongs to.
    pub fn settle(&self, only: Option<u32>, level: usize) {
        for cpu in self.cpus.iter().filter(|cpu| only.is_none_or(|id| id == cpu.id)) {
            // If it fails, the next switch does it.
            self.command(cpu, self.serial, level).ok();
        }
    }

    /// Brings the rows up to date. What fails stays with its CPU until the next time.
    pub fn flush(&self) {
        for cpu in &self.cpus {
            let arguments = [cpu.id.into()];
            if run_on(cpu.id, &self.on_flush, &arguments).is_ok_and(|is_online| !is_online) {
                run_here(&self.on_flush, &arguments).ok();
            }
        }
    }

    /// Copies a slot's row. CPUs of another kind than an event's add nothing to its columns, so
    /// each kind is scaled by itself.
    pub fn read_row(&self, slot: u32, zone: usize, row: &mut Vec<u64>) {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. The kernel
        // writes to it meanwhile, so it is read as atomics; relaxed loads may use read-only memory.
        let words: &[AtomicU64] =
            unsafe { std::slice::from_raw_parts(self.rows.as_ptr().cast(), self.rows.len() / 8) };
        let width = self.layout.width;
        let words = words.iter().skip((zone * self.slots as usize + slot as usize) * width);
        row.clear();
        row.extend(words.take(width).map(|it| it.load(Ordering::Relaxed)));
        // A zone that has gone has no rows.
        row.resize(width, 0);
    }
}
