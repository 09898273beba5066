//! Which counters the meter reads, and where each event is in its rows.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::rc::Rc;

use libbpf_rs::{Map, MapCore, MapFlags, MapHandle};
use perf_event_open_sys::bindings as sys;

use crate::counters::scale::Reading;
use crate::counters::{Counter, EventId, Group, Tiers};
use crate::cpus::Cpu;
use crate::events::{Class, Encoding};
use crate::perf::{OpenGroup, Role, Target, is_offline};

pub const CLOCK: usize = 0;
pub const SWITCHES: usize = 1;
const FIRST_COUNTER: usize = 2;

/// The column of an event that the meter works out by itself, which is cheaper than a counter.
fn own_column(event: &Encoding) -> Option<usize> {
    match event.software_id()? {
        _ if event.is_timer() => Some(CLOCK),
        sys::PERF_COUNT_SW_CONTEXT_SWITCHES => Some(SWITCHES),
        _ => None,
    }
}

fn read_events(group: &Group) -> impl Iterator<Item = &Encoding> {
    group.iter().map(|it| &it.encoding).filter(|event| own_column(event).is_none())
}

/// Whether the group can be multiplexed, so that its times must be read too.
pub fn is_timed(group: &Group) -> bool {
    group.iter().any(|it| it.encoding.needs_counter())
}

/// A group that is open once on each CPU, for all cgroups.
pub struct SharedGroup {
    pub group: Group,
    per_cpu: Vec<Option<OpenGroup>>,
}

impl SharedGroup {
    pub fn open(group: &Group, cpus: &[Cpu]) -> io::Result<Self> {
        let per_cpu = cpus.iter().map(|cpu| {
            let open = || OpenGroup::open(read_events(group), Target::Cpu(cpu.id), Role::Flexible);
            let opened = group.iter().all(|it| it.encoding.pmu.covers(cpu.id)).then(open);
            opened.filter(|result| !result.as_ref().is_err_and(is_offline)).transpose()
        });
        Ok(Self { group: group.clone(), per_cpu: per_cpu.collect::<io::Result<_>>()? })
    }

    /// One item for each counter, on the CPU at this position in the list.
    fn descriptors(&self, position: usize) -> impl Iterator<Item = Option<RawFd>> {
        let open = self.per_cpu[position].as_ref();
        (0..read_events(&self.group).count())
            .map(move |index| Some(open?.descriptors()[index].as_raw_fd()))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub event: EventId,
    pub tier: usize,
    /// Whether it counts the meter's own work too, as time and cycles do and faults do not.
    pub includes_meter: bool,
    count: usize,
    /// Time enabled, followed by time missed. A group shares its leader's.
    times: Option<usize>,
}

impl Column {
    pub fn is_timed(&self) -> bool {
        self.times.is_some()
    }

    pub fn reading(&self, row: &[u64]) -> Reading {
        let (enabled, missed) = self.times.map_or((0, 0), |at| (row[at], row[at + 1]));
        Reading { count: row[self.count], enabled, missed }
    }
}

/// How many entries the map `counters` needs for each counter.
pub fn cpu_span(cpus: &[Cpu]) -> u32 {
    cpus.iter().map(|cpu| cpu.id + 1).max().unwrap_or(1)
}

/// Fills the map `counters`. Closing the descriptor that this gives would empty it again.
pub fn install(
    map: &Map<'_>,
    groups: &[Rc<SharedGroup>],
    cpus: &[Cpu],
) -> libbpf_rs::Result<MapHandle> {
    let counters = MapHandle::try_from(map)?;
    for (position, cpu) in cpus.iter().enumerate() {
        let descriptors = Vec::from_iter(groups.iter().flat_map(|it| it.descriptors(position)));
        for (index, descriptor) in (cpu.id * descriptors.len() as u32..).zip(descriptors) {
            if let Some(descriptor) = descriptor {
                counters.update(&index.to_ne_bytes(), &descriptor.to_ne_bytes(), MapFlags::ANY)?;
            }
        }
    }
    Ok(counters)
}

#[derive(Clone, Default, PartialEq)]
pub struct Layout {
    pub columns: Vec<Column>,
    /// For each counter, whether its times are read.
    pub timed: Vec<bool>,
    tiers: Vec<u8>,
    /// Words in a row.
    pub width: usize,
}

impl Layout {
    pub fn of<'a>(groups: impl Iterator<Item = &'a Group>, tiers: &Tiers) -> Self {
        let mut layout = Self { width: FIRST_COUNTER, ..Self::default() };
        let tier_of = |counter: &Counter| tiers.get(&counter.id).copied().unwrap_or(0);
        for group in groups {
            // Its members need their leader's times.
            let of_group = group.iter().map(tier_of).min().filter(|_| is_timed(group));
            let mut times = None;
            for counter @ Counter { id: event, encoding } in group {
                let (event, is_discrete) =
                    (*event, matches!(encoding.pmu.class, Class::Software | Class::Tracepoint));
                let includes_meter = !is_discrete || encoding.is_timer();
                if let Some(count) = own_column(encoding) {
                    layout.columns.push(Column {
                        event,
                        tier: 0,
                        includes_meter,
                        count,
                        times: None,
                    });
                    continue;
                }
                let (count, leads) = (layout.width, times.is_none() && is_timed(group));
                if leads {
                    times = Some(count + 1);
                }
                let tier = of_group.unwrap_or_else(|| tier_of(counter));
                layout.width += if leads { 3 } else { 1 };
                layout.timed.push(leads);
                layout.tiers.push(tier as u8);
                layout.columns.push(Column { event, tier, includes_meter, count, times });
            }
        }
        layout
    }

    /// As the programs take it.
    pub fn is_timed<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|at| (self.timed.get(at) == Some(&true)).into())
    }

    pub fn tiers<const N: usize>(&self) -> [u8; N] {
        std::array::from_fn(|at| self.tiers.get(at).copied().unwrap_or(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::{Catalog, Roots, parse};

    #[test]
    fn a_group_reads_its_times_once_and_the_clock_needs_no_counter() {
        let catalog =
            Catalog::read(&Roots { sys: "/nonexistent".into(), tables: "/nonexistent".into() });
        let event = |name| catalog.resolve(&parse(name).unwrap()[0][0]).unwrap().remove(0);
        let counter = |id, name| Counter { id, encoding: event(name).encodings.remove(0) };
        let groups = [
            vec![counter(0, "cpu-clock"), counter(1, "minor-faults")],
            vec![counter(2, "cycles"), counter(3, "instructions")],
        ];
        let layout = Layout::of(groups.iter(), &[(0, 1), (1, 2), (2, 3), (3, 1)].into());
        assert_eq!(layout.tiers(), [2, 1, 1, 0]);
        assert_eq!((layout.width, &layout.timed[..]), (7, &[false, true, false][..]));
        let row = [900, 8, 70, 2000, 50, 10, 1000];
        let seen: Vec<_> = layout
            .columns
            .iter()
            .map(|it| it.reading(&row))
            .map(|it| (it.count, it.enabled, it.missed))
            .collect();
        assert_eq!(seen, [(900, 0, 0), (70, 0, 0), (2000, 50, 10), (1000, 50, 10)]);
    }
}
