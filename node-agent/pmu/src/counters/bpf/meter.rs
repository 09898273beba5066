//! Loads `meter.bpf.c` for one plan, and reads its rows.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle};
use memmap2::{MmapOptions, MmapRaw};

use super::command::run_on;
use super::layout::{Layout, SharedGroup, cpu_span, install};
use crate::cgroup::Version;
use crate::cpus::Cpu;

#[allow(clippy::all, clippy::restriction)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/meter.skel.rs"));
}

/// Besides these, a command is the serial number of the meter that is to count.
const FLUSH: u64 = 0;
const NOBODY: u64 = 1;
static NEXT_SERIAL: AtomicU64 = AtomicU64::new(2);

pub struct Meter {
    _links: [Link; 2],
    _counters: MapHandle,
    serial: u64,
    on_command: OwnedFd,
    successor: MapHandle,
    rows: MmapRaw,
    pub groups: Vec<Rc<SharedGroup>>,
    pub layout: Layout,
    pub cpus: Vec<Cpu>,
    pub slots: u32,
}

impl Meter {
    /// It counts after [`Self::take_over`].
    pub fn load(
        version: Version,
        owners: BorrowedFd<'_>,
        groups: Vec<Rc<SharedGroup>>,
        cpus: &[Cpu],
        slots: u32,
    ) -> libbpf_rs::Result<Self> {
        let layout = Layout::of(groups.iter().map(|it| &it.group));
        let cpu_span = cpu_span(cpus);
        let counter_count = layout.timed.len() as u32;
        let serial = NEXT_SERIAL.fetch_add(1, Ordering::Relaxed);

        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::MeterSkelBuilder::default().open(&mut storage)?;
        open.maps.owners.reuse_fd(owners)?;
        open.maps.counters.set_max_entries(cpu_span * counter_count.max(1))?;
        open.maps.rows.set_value_size(8 * layout.width as u32)?;
        open.maps.rows.set_max_entries(cpu_span * slots)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.cgroup_v1 = (version == Version::V1).into();
            constants.serial = serial;
            constants.slot_count = slots;
            constants.counter_count = counter_count;
            constants.wants_clock = layout.wants_clock().into();
            constants.is_timed = layout.is_timed();
        }
        let loaded = open.load()?;

        let counters = install(&loaded.maps.counters, &groups, cpus)?;
        let bytes = 8 * layout.width * (cpu_span * slots) as usize;
        Ok(Self {
            _links: [loaded.progs.on_switch.attach()?, loaded.progs.on_move.attach()?],
            _counters: counters,
            on_command: loaded.progs.on_command.as_fd().try_clone_to_owned()?,
            serial,
            successor: MapHandle::try_from(&loaded.maps.successor)?,
            rows: MmapOptions::new()
                .len(bytes)
                .map_raw_read_only(loaded.maps.rows.as_fd().as_raw_fd())?,
            groups,
            layout,
            cpus: cpus.to_vec(),
            slots,
        })
    }

    /// Starts to count on each CPU at the instant at which the `old` meter stops there.
    pub fn take_over(&self, old: Option<&Self>) -> libbpf_rs::Result<()> {
        // A flush changes nothing yet, and shows whether commands are allowed at all.
        self.cpus.iter().take(1).try_for_each(|cpu| self.command(cpu.id, FLUSH))?;
        if let Some(old) = old {
            let program = self.on_command.as_raw_fd().to_ne_bytes();
            old.successor.update(&0u32.to_ne_bytes(), &program, MapFlags::ANY)?;
            for cpu in old.cpus.iter().filter(|cpu| self.cpus.iter().all(|it| it.id != cpu.id)) {
                old.command(cpu.id, NOBODY).ok();
            }
        }
        let first = old.unwrap_or(self);
        Ok(self.cpus.iter().try_for_each(|cpu| first.command(cpu.id, self.serial))?)
    }

    fn command(&self, cpu: u32, argument: u64) -> std::io::Result<()> {
        run_on(cpu, &self.on_command, argument)
    }

    /// Flushes one CPU, or all that are counted on.
    pub fn flush(&self, only: Option<u32>) {
        for cpu in self.cpus.iter().filter(|cpu| only.is_none_or(|id| id == cpu.id)) {
            // If it fails, the counts stay with that CPU until the next switch or flush.
            self.command(cpu.id, FLUSH).ok();
        }
    }

    /// Sets `sums` to the slot's rows added up over a zone's CPUs. Those of another kind than an
    /// event's have zeros in its columns, so each kind is scaled by itself.
    pub fn sum_rows(&self, slot: u32, zone: usize, sums: &mut Vec<u64>) {
        // SAFETY: the mapping is page-aligned, this long, and lives as long as `self`. The kernel
        // writes to it meanwhile, so it is read as atomics; relaxed loads may use read-only memory.
        let words: &[AtomicU64] =
            unsafe { std::slice::from_raw_parts(self.rows.as_ptr().cast(), self.rows.len() / 8) };
        sums.clear();
        sums.resize(self.layout.width, 0);
        for cpu in self.cpus.iter().filter(|cpu| cpu.zone == zone) {
            let row = &words[(cpu.id * self.slots + slot) as usize * self.layout.width..];
            for (sum, word) in sums.iter_mut().zip(row) {
                *sum = sum.wrapping_add(word.load(Ordering::Relaxed));
            }
        }
    }
}
