//! Loads `waits.bpf.c`, and reads who has waited for whom.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use foldhash::HashMap;
use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{MapCore, MapFlags, MapHandle};

use crate::bpf::command::run_on;
use crate::bpf::hooks::{Cost, Hooks};
use crate::bpf::layout::cpu_span;
use crate::bpf::words;
use crate::cgroup::{CgroupId, Version};
use crate::cpus::Cpu;
use crate::monotonic_nanos;

#[allow(clippy::all, clippy::restriction)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/waits.skel.rs"));
}

/// The upper ends of the buckets of [`Delays`], in nanoseconds.
pub const DELAY_BOUNDS: [u64; 15] = [
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    25_000_000,
    50_000_000,
    100_000_000,
    250_000_000,
    1_000_000_000,
];
pub const MAX_WATCHED: u32 = 4096;
/// Pairs of who waited and who had the CPU, between two reads.
const MAX_PAIRS: u32 = 16_384;
/// Only a thread that is waiting needs its entry, and the kernel evicts those that sleep first.
const THREADS: u32 = 16_384;
/// Each CPU keeps so many free entries to itself.
const THREADS_PER_CPU: u32 = 128;

pub const BUCKETS: usize = DELAY_BOUNDS.len() + 1;
/// `struct row`.
type Row = [u64; 4 + BUCKETS];

/// One cgroup's waits. Times are nanoseconds, added up over its threads.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Delays {
    /// The waits in which a CPU limit had a part. They are in none of the other fields.
    pub throttled: u64,
    /// Time for which it is not known who had the CPU.
    pub unexplained: u64,
    pub sum: u64,
    pub buckets: [u64; BUCKETS],
}

#[derive(Default)]
pub struct WaitReading {
    pub delays: Vec<(CgroupId, Delays)>,
    /// Who waited, who had the CPU meanwhile, and the nanoseconds.
    pub pairs: Vec<(CgroupId, CgroupId, u64)>,
    /// Whether to read more often, so that all pairs find room.
    pub is_crowded: bool,
}

pub struct WaitMeter {
    hooks: Hooks,
    is_paused: bool,
    on_command: OwnedFd,
    rows: MapHandle,
    ledgers: [MapHandle; 2],
    filling: usize,
    pub cpus: Vec<Cpu>,
    seen: HashMap<CgroupId, Row>,
    /// A program may still be writing to a row that was deleted.
    has_released: bool,
}

impl WaitMeter {
    pub(crate) fn load(
        version: Version,
        owners: BorrowedFd<'_>,
        cpus: &[Cpu],
    ) -> libbpf_rs::Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::WaitsSkelBuilder::default().open(&mut storage)?;
        open.maps.owners.reuse_fd(owners)?;
        open.maps.logs.set_max_entries(cpu_span(cpus))?;
        open.maps.rows.set_max_entries(MAX_WATCHED)?;
        open.maps.threads.set_max_entries(THREADS + THREADS_PER_CPU * cpu_span(cpus))?;
        open.maps.first_ledger.set_max_entries(MAX_PAIRS)?;
        open.maps.second_ledger.set_max_entries(MAX_PAIRS)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.cgroup_v1 = (version == Version::V1).into();
            constants.bounds = DELAY_BOUNDS;
        }
        let loaded = open.load()?;
        let (programs, maps) = (&loaded.progs, &loaded.maps);
        let meter = Self {
            hooks: Hooks::attached(
                &[
                    &programs.on_switch,
                    &programs.on_migrate,
                    &programs.on_wakeup,
                    &programs.on_first_wakeup,
                ],
                &maps.costs,
            )?,
            is_paused: false,
            on_command: programs.on_command.as_fd().try_clone_to_owned()?,
            rows: MapHandle::try_from(&maps.rows)?,
            ledgers: [
                MapHandle::try_from(&maps.first_ledger)?,
                MapHandle::try_from(&maps.second_ledger)?,
            ],
            filling: 0,
            cpus: cpus.to_vec(),
            seen: HashMap::default(),
            has_released: false,
        };
        meter.tell_cpus()?;
        Ok(meter)
    }

    /// Which ledger to fill. When it returns, every run of a program that was under way has ended.
    fn tell_cpus(&self) -> std::io::Result<()> {
        let ledger = if self.is_paused { 0 } else { self.filling as u64 + 1 };
        self.cpus.iter().try_for_each(|cpu| run_on(cpu.id, &self.on_command, &[ledger]).map(drop))
    }

    /// The waits that are under way are lost.
    pub fn pause(&mut self, may_detach: bool) {
        self.is_paused = true;
        self.tell_cpus().ok();
        if may_detach {
            self.hooks.detach();
        }
    }

    /// Says whether it could.
    pub fn resume(&mut self) -> bool {
        self.is_paused = self.hooks.attach().is_err();
        self.tell_cpus().is_ok() && !self.is_paused
    }

    /// Since the last call.
    pub fn take_cost(&mut self) -> Cost {
        self.hooks.take_cost()
    }

    /// Starts to time a cgroup's waits, unless it does already. Says whether there was room.
    pub fn watch(&mut self, id: CgroupId) -> bool {
        if self.seen.contains_key(&id) {
            return true;
        }
        if std::mem::take(&mut self.has_released) {
            self.tell_cpus().ok();
        }
        let mut row = Row::default();
        row[0] = monotonic_nanos();
        let bytes = row.map(u64::to_ne_bytes);
        let is_stored =
            self.rows.update(&id.to_ne_bytes(), bytes.as_flattened(), MapFlags::ANY).is_ok();
        self.seen.extend(is_stored.then_some((id, row)));
        is_stored
    }

    pub fn release(&mut self, id: CgroupId) {
        if self.seen.remove(&id).is_some() {
            self.rows.delete(&id.to_ne_bytes()).ok();
            self.has_released = true;
        }
    }

    /// The waits that have ended since the last read.
    ///
    /// Each map is read in one batch: the kernel may cut a smaller one short, and libbpf-rs would
    /// take that for the end.
    pub fn read(&mut self) -> WaitReading {
        let (mut reading, full) = (WaitReading::default(), self.filling);
        self.filling = 1 - full;
        // If a CPU did not hear, the ledger keeps its entries for the next time.
        if self.tell_cpus().is_ok() {
            let entries =
                self.ledgers[full].lookup_and_delete_batch(MAX_PAIRS, MapFlags::ANY, MapFlags::ANY);
            reading.pairs.extend(entries.into_iter().flatten().map(|(pair, nanos)| {
                let ([waiter, holder], [nanos]) = (words(&pair), words(&nanos));
                (waiter, holder, nanos)
            }));
        }
        reading.is_crowded = reading.pairs.len() > MAX_PAIRS as usize / 4;
        for (id, row) in
            self.rows.lookup_batch(MAX_WATCHED, MapFlags::ANY, MapFlags::ANY).into_iter().flatten()
        {
            let ([id], row): (_, Row) = (words(&id), words(&row));
            let Some(before) = self.seen.insert(id, row) else { continue };
            let [_, throttled, unexplained, sum, buckets @ ..]: Row =
                std::array::from_fn(|at| row[at].wrapping_sub(before[at]));
            reading.delays.push((id, Delays { throttled, unexplained, sum, buckets }));
        }
        reading
    }
}
