//! What a few seconds of one container show. Each check gives nothing if it lacks its figures.

use podpmu_crds::session::{Neighbour, Usage, Waits};
use serde::Serialize;

use crate::units::{self, percent};

/// Waits count from this part of the time that a container wanted a CPU, and from so many seconds a second.
const WAITING: f64 = 0.1;
const NOTICEABLE: f64 = 0.005;
const THROTTLED: f64 = 0.05;
/// A suspect has at least this part of the waits for other pods.
const SUSPECT: f64 = 0.3;
/// With fewer CPUs in use, the hardware's ratios are mostly those of waking up.
const BUSY: f64 = 0.02;
/// Parts of the pipeline's slots, or of the accesses to memory.
const BOUND: f64 = 0.3;
const BACKEND_BOUND: f64 = 0.5;
/// Misses in the last-level cache per thousand instructions, with top-down's backend and without.
const MISSES: [f64; 2] = [3.0, 10.0];
/// Bytes a second, below which it does not matter where the memory is.
const TRAFFIC: f64 = 50e6;
/// A pod that roams two nodes freely has half.
const MISPLACED: f64 = 0.6;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    Starved,
    OwnLimit,
    Neighbour,
    OwnThreads,
    Memory,
    FrontEnd,
    RemoteNuma,
    IpcFall,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub lines: Vec<String>,
    /// Each as NAMESPACE/POD.
    pub suspects: Vec<String>,
}

impl Finding {
    pub fn new(cause: Cause, line: String) -> Self {
        Self { cause, lines: vec![line], suspects: Vec::new() }
    }
}

/// What is looked for, and what was found if it could be.
pub type Check = (&'static str, Option<Vec<Finding>>);

fn ratio(usage: &Usage, above: &str, below: &str) -> Option<f64> {
    Some(usage.event(above)? / usage.event(below).filter(|&it| it > 0.0)?)
}

pub fn ipc(usage: &Usage) -> Option<f64> {
    ratio(usage, "instructions", "cycles")
}

pub fn is_busy(usage: &Usage) -> bool {
    usage.event("cpu-clock").is_some_and(|it| it >= BUSY)
}

/// The CPUs that it would have used without any wait.
fn demand(cpu: f64, waits: &Waits) -> f64 {
    cpu + waits.for_others() + waits.own + waits.throttled
}

fn matters(wait: f64, share: f64, demand: f64) -> bool {
    wait >= NOTICEABLE && wait >= share * demand
}

/// The neighbours whose part matters by itself, and stands out among the pods'. The worst come first.
pub fn cpu_suspects(cpu: f64, waits: &Waits) -> impl Iterator<Item = &Neighbour> {
    let (pods, demand) = (waits.for_others() - waits.system, demand(cpu, waits));
    waits
        .neighbours
        .iter()
        .filter(move |it| matters(it.wait, WAITING, demand) && it.wait >= SUSPECT * pods)
}

pub fn of(usage: &Usage, limit: Option<&str>) -> Vec<Check> {
    let if_busy = |found: Option<Option<Finding>>| {
        found.map(|it| Vec::from_iter(it.filter(|_| is_busy(usage))))
    };
    let waits = usage.event("cpu-clock").zip(usage.waits.as_ref());
    vec![
        ("waits for a CPU", starved(usage).or(waits.map(|(cpu, it)| waiting(cpu, it, limit)))),
        ("memory", if_busy(memory(usage))),
        ("the front end", if_busy(front_end(usage))),
        ("remote NUMA", if_busy(remote_numa(usage))),
    ]
}

fn starved(usage: &Usage) -> Option<Vec<Finding>> {
    let line = format!(
        "Starved: it got no CPU at all, with {} of its threads runnable. `top --node` shows who has the CPUs.",
        usage.starved_threads
    );
    (usage.starved_threads > 0).then(|| vec![Finding::new(Cause::Starved, line)])
}

fn waiting(cpu: f64, waits: &Waits, limit: Option<&str>) -> Vec<Finding> {
    let (demand, others, mut found) = (demand(cpu, waits), waits.for_others(), Vec::new());
    let of_its_time =
        |wait: f64| format!("{} of the time that it wanted a CPU", percent(wait / demand));
    if matters(waits.throttled, THROTTLED, demand) {
        let limit = limit.map_or(String::new(), |it| format!(" of {it}"));
        let line = format!(
            "Its own CPU limit{limit}: it was throttled for {}.",
            of_its_time(waits.throttled)
        );
        found.push((waits.throttled, Finding::new(Cause::OwnLimit, line)));
    }
    if matters(others, WAITING, demand) {
        let each =
            waits.mean_delay.map_or(String::new(), |it| format!(", {} at a time", units::time(it)));
        let mut finding = Finding::new(
            Cause::Neighbour,
            format!("Others on its CPU: it waited for {}{each}.", of_its_time(others)),
        );
        for Neighbour { namespace, pod, wait } in cpu_suspects(cpu, waits) {
            finding.lines.push(format!(
                "Suspect: {namespace}/{pod}, which had the CPU for {} of that wait.",
                percent(wait / others)
            ));
            finding.suspects.push(format!("{namespace}/{pod}"));
        }
        if waits.system >= SUSPECT * others {
            finding.lines.push(format!(
                "The kernel and processes outside pods had it for {} of that wait.",
                percent(waits.system / others)
            ));
        } else if finding.suspects.is_empty() {
            finding.lines.push("No one pod stands out.".into());
        }
        found.push((others, finding));
    }
    if matters(waits.own, 2.0 * WAITING, demand) {
        let line =
            format!("Its pod's own threads: it waited for them for {}.", of_its_time(waits.own));
        found.push((waits.own, Finding::new(Cause::OwnThreads, line)));
    }
    found.sort_by(|a, b| b.0.total_cmp(&a.0));
    found.into_iter().map(|it| it.1).collect()
}

fn memory(usage: &Usage) -> Option<Option<Finding>> {
    let slots = |part| ratio(usage, part, "topdown-slots");
    let misses = ratio(usage, "llc-misses", "instructions").map(|it| it * 1e3);
    let (is_bound, stalls) = match (slots("topdown-memory-bound"), slots("topdown-backend-bound")) {
        (Some(share), _) => (
            share >= BOUND,
            format!("{} of its pipeline waits for caches or memory", percent(share)),
        ),
        (None, Some(share)) => (
            share >= BACKEND_BOUND && misses? >= MISSES[0],
            format!("{} of its pipeline waits for data or a unit", percent(share)),
        ),
        (None, None) => {
            (misses? >= MISSES[1] && ipc(usage)? < 1.0, format!("its IPC is {:.2}", ipc(usage)?))
        }
    };
    let misses = misses.map_or(String::new(), |it| {
        format!(", with {it:.1} last-level cache misses per thousand instructions")
    });
    Some(is_bound.then(|| Finding::new(Cause::Memory, format!("Memory: {stalls}{misses}."))))
}

fn front_end(usage: &Usage) -> Option<Option<Finding>> {
    let share = ratio(usage, "topdown-frontend-bound", "topdown-slots")?;
    let line = format!(
        "The front end: {} of its pipeline gets no instructions, as with large or scattered code.",
        percent(share)
    );
    Some((share >= BOUND).then(|| Finding::new(Cause::FrontEnd, line)))
}

fn remote_numa(usage: &Usage) -> Option<Option<Finding>> {
    // An access moves one cache line.
    let by_loads = usage
        .event("numa-remote-accesses")
        .zip(usage.event("numa-local-accesses"))
        .map(|(remote, local)| (64.0 * remote, 64.0 * (remote + local)));
    let line = if let Some((remote, all)) = usage.remote_traffic.zip(usage.traffic).or(by_loads) {
        let line = format!(
            "Remote NUMA: {} of its {} to memory goes to another node.",
            percent(remote / all),
            units::bandwidth(all)
        );
        (all >= TRAFFIC && remote >= BOUND * all).then_some(line)
    } else {
        let [cpu, memory] =
            [&usage.numa_cpu, &usage.numa_memory].map(|it| it.values().sum::<f64>());
        if usage.numa_memory.is_empty() || usage.numa_cpu.is_empty() {
            return None;
        }
        let near = usage
            .numa_cpu
            .iter()
            .map(|(node, time)| time * usage.numa_memory.get(node).unwrap_or(&0.0));
        let far = 1.0 - near.sum::<f64>() / (cpu * memory);
        let line = format!(
            "Remote NUMA, perhaps: {} of its {} of memory is on another node than it runs on.",
            percent(far),
            units::bytes(memory)
        );
        (far >= MISPLACED).then_some(line)
    };
    Some(line.map(|it| Finding::new(Cause::RemoteNuma, it)))
}
