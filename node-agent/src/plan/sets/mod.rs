//! The named sets of events. Each member has one name on every vendor's CPU.

mod cores;
mod memory;
#[cfg(test)]
mod tests;
mod topdown;

use std::rc::Rc;

use podpmu_pmu::events::{Catalog, Pmu, parse};
use podpmu_pmu::{Problem, Reason};

use self::cores::{Core, Input};
use super::{Name, Part, Recipe};

/// A member's events on one kind of core, if it has them.
type Mapped = Option<Part<Input>>;

pub struct Set {
    pub name: &'static str,
    /// The members of each are scheduled together.
    pub ratios: &'static [&'static [Member]],
}

pub struct Member {
    pub name: &'static str,
    /// Empty for one of perf's generic events.
    pub description: &'static str,
    source: Source,
}

enum Source {
    /// The same on every CPU.
    Event(&'static str),
    PerCore(fn(&Core<'_>) -> Mapped),
}

const fn generic(name: &'static str) -> Member {
    traced(name, name, "")
}

const fn traced(name: &'static str, event: &'static str, description: &'static str) -> Member {
    Member { name, description, source: Source::Event(event) }
}

const fn mapped(
    name: &'static str,
    map: fn(&Core<'_>) -> Mapped,
    description: &'static str,
) -> Member {
    Member { name, description, source: Source::PerCore(map) }
}

const fn set(name: &'static str, ratios: &'static [&'static [Member]]) -> Set {
    Set { name, ratios }
}

#[rustfmt::skip]
pub const SETS: &[Set] = &[
    set("os", &[&[
        generic("cpu-clock"), generic("context-switches"), generic("cpu-migrations"),
        generic("minor-faults"), generic("major-faults"),
    ]]),
    set("ipc", &[&[generic("cycles"), generic("instructions")]]),
    set("branch", &[&[generic("branches"), generic("branch-misses")]]),
    set("cache", &[&[generic("L1-dcache-loads"), generic("L1-dcache-load-misses")], &[
        mapped("llc-references", memory::llc_references, "requests that reach the last-level cache"),
        mapped("llc-misses", memory::llc_misses, "those that miss it"),
    ]]),
    set("tlb", &[&[
        mapped("dtlb-walks", memory::dtlb_walks, "page table walks for data"),
        mapped("itlb-walks", memory::itlb_walks, "page table walks for instructions"),
    ]]),
    set("topdown", &[&[
        mapped("topdown-slots", topdown::slots, "pipeline slots; the next four add up to it"),
        mapped("topdown-retiring", topdown::retiring, "slots that did useful work"),
        mapped("topdown-bad-speculation", topdown::bad_speculation, "slots whose work was thrown away"),
        mapped("topdown-frontend-bound", topdown::frontend_bound, "slots that got no instruction"),
        mapped("topdown-backend-bound", topdown::backend_bound, "slots that waited for data or a unit"),
        mapped("topdown-heavy-operations", topdown::heavy_operations, "of retiring: long or microcoded instructions"),
        mapped("topdown-branch-mispredicts", topdown::branch_mispredicts, "of bad speculation: mispredicted branches"),
        mapped("topdown-fetch-latency", topdown::fetch_latency, "of frontend bound: cycles in which nothing came"),
        mapped("topdown-memory-bound", topdown::memory_bound, "of backend bound: waiting for caches or memory"),
    ]]),
    set("numa", &[&[
        mapped("numa-local-accesses", memory::local_accesses, "loads served by the memory of the CPU's own node"),
        mapped("numa-remote-accesses", memory::remote_accesses, "loads served by another node's memory"),
    ]]),
    set("kernel", &[
        &[traced("interrupts", "irq:irq_handler_entry", "device interrupts that hit the container's tasks")],
        &[traced("page-allocations", "kmem:mm_page_alloc", "calls to the page allocator, of any size")],
        &[traced("lock-waits", "lock:contention_end", "waits for a lock in the kernel")],
        &[traced("system-calls", "raw_syscalls:sys_enter", "system calls")],
    ]),
    // It has a source of its own.
    set("contention", &[]),
];

pub fn find(name: &str) -> Option<&'static Set> {
    SETS.iter().find(|set| set.name == name)
}

pub(super) fn unsupported() -> Problem {
    Problem::new(
        Reason::UnsupportedCpu,
        "unsupported: no event for it is known on this CPU and kernel",
        "The set's other members are counted. `podpmu-agent events` lists what the machine has.",
    )
}

impl Set {
    pub fn members(&self) -> impl Iterator<Item = &'static Member> {
        self.ratios.iter().copied().flatten()
    }
}

impl Member {
    /// A member that one kind of core lacks is unsupported, since its total would be a part only.
    pub fn recipe(&self, catalog: &Catalog) -> Result<Recipe, Problem> {
        let name = Name { event: self.name.into(), portable: true, ..Name::default() };
        match self.source {
            Source::Event(event) => match catalog.resolve(&parse(event)?[0][0]) {
                Ok(mut events) => Ok(Recipe { name, ..events.remove(0).into() }),
                Err(problem) if problem.reason == Reason::UnknownEvent => Err(unsupported()),
                Err(problem) => Err(problem),
            },
            Source::PerCore(_) if catalog.cores().all(|pmu| !pmu.is_listed()) => {
                Err(Problem::no_hardware_pmu())
            }
            Source::PerCore(map) => {
                let part = |pmu: &Rc<Pmu>| {
                    map(&Core::of(pmu))?.try_map(|input| input.encode(catalog, pmu))
                };
                let parts =
                    catalog.cores().map(part).collect::<Option<_>>().ok_or_else(unsupported)?;
                Ok(Recipe { name, scale: 1.0, parts })
            }
        }
    }
}
