//! Where a container's memory is, and where it runs.

use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::topology::Topology;
use podpmu_pmu::{Problem, Reason};

use super::books::Books;
use super::kinds::{NUMA_CPU_TIME, NUMA_MEMORY};
use crate::export::SeriesId;

/// Says whether the status may differ.
pub fn read(books: &mut Books, keys: &[CgroupId], tree: &Tree, topology: &Topology) -> bool {
    let mut changed = false;
    for key in keys {
        let Some(book) = books.workloads.get_mut(key).filter(|it| it.wants.numa) else { continue };
        for (zone, nanos) in std::mem::take(&mut book.clock) {
            if let Some(zone) = topology.zones.get(zone) {
                book.ledger.write(
                    &mut books.metrics,
                    SeriesId(&NUMA_CPU_TIME, zone.node, "".into()),
                    nanos,
                );
            }
        }
        let resident = book.cgroups.iter().find_map(|&id| tree.resident_by_node(id));
        let problem = (resident.is_none() && tree.contains(*key)).then(|| {
            Problem::new(
                Reason::NoMemoryStatistics,
                "there is no memory.numa_stat, so only CPU time is known by node",
                "Enable the memory controller for these cgroups.",
            )
        });
        changed |= std::mem::replace(&mut book.numa_problem, problem) != book.numa_problem;
        for (node, bytes) in resident.into_iter().flatten() {
            book.ledger.write(&mut books.metrics, SeriesId(&NUMA_MEMORY, node, "".into()), bytes);
        }
    }
    changed
}
