//! Asks the kernel and the PMU what they can really count.

use std::hint::black_box;
use std::rc::Rc;

use rustix::io::Errno;

use super::MAX_EVENTS;
use crate::cpus::Cpu;
use crate::events::{Catalog, Class, Encoding, Mode, Pmu};
use crate::perf::{OpenGroup, Role, Target, explain};
use crate::{Problem, Reason};

const LOOP_ROUNDS: u64 = 200_000;

/// Checks that the kernel accepts the event.
pub fn opens(encoding: &Encoding, cpus: &[Cpu]) -> Result<(), Problem> {
    // A tracepoint that has an ID opens, and closing one takes tens of milliseconds.
    if encoding.pmu.class == Class::Tracepoint {
        return Ok(());
    }
    let leader = encoding.leader();
    match open_once(leader.iter().chain([encoding]), cpus, Role::Flexible) {
        Ok(_) => Ok(()),
        Err(error) => Err(match explain(&error) {
            Problem { reason: Reason::UnsupportedEvent, .. } if !encoding.pmu.is_listed() => {
                Problem::no_hardware_pmu()
            }
            problem => problem,
        }),
    }
}

/// Whether these events of one PMU get counters together, beside whatever is pinned there, such
/// as the NMI watchdog. Opening a group does not tell: the kernel checks it against an empty PMU.
pub fn fits(encodings: &[Encoding], cpus: &[Cpu]) -> bool {
    let (leaders, others): (Vec<_>, Vec<_>) = encodings.iter().partition(|it| it.is_slots());
    // A pinned group that gets no counters has nothing to read.
    open_once(leaders.into_iter().chain(others), cpus, Role::Pinned)
        .is_ok_and(|group| !group.read().is_empty())
}

/// How many ordinary counters are not pinned.
pub fn free_counters(pmu: &Rc<Pmu>, cpus: &[Cpu]) -> Result<usize, Problem> {
    let any = Encoding::raw(pmu, 0);
    opens(&any, cpus)?;
    Ok((1..=MAX_EVENTS).take_while(|&count| fits(&vec![any.clone(); count], cpus)).count())
}

fn open_once<'a>(
    encodings: impl Iterator<Item = &'a Encoding>,
    cpus: &[Cpu],
    role: Role,
) -> std::io::Result<OpenGroup> {
    let mut encodings = encodings.peekable();
    let cpu = encodings.peek().and_then(|first| cpus.iter().find(|cpu| first.pmu.covers(cpu.id)));
    OpenGroup::open(encodings, Target::Cpu(cpu.ok_or(Errno::NODEV)?.id), role)
}

/// Counts a loop of known length, since some hypervisors offer a PMU that does not work.
pub fn calibrate(catalog: &Catalog) -> Result<(), Problem> {
    for (pmu, name) in catalog.cores().flat_map(|pmu| [(pmu, "cycles"), (pmu, "instructions")]) {
        let Ok(Some(mut event)) = catalog.on_pmu(pmu, Some(name), &[]) else { continue };
        event.encodings.iter_mut().for_each(|it| it.mode = Mode::User);
        let Ok(group) = OpenGroup::open(&event.encodings, Target::ThisThread, Role::Pinned) else {
            continue;
        };
        (0..LOOP_ROUNDS).for_each(|round| _ = black_box(round));
        // It misses time while this thread is on another kind of core.
        if let Some(reading) = group.read().first().filter(|it| it.missed == 0) {
            judge(name, reading.count, LOOP_ROUNDS)?;
        }
    }
    Ok(())
}

/// No core does a round in under a sixteenth of a cycle, and none needs ten thousand.
fn judge(event: &str, count: u64, rounds: u64) -> Result<(), Problem> {
    if (rounds / 16..rounds * 10_000).contains(&count) {
        return Ok(());
    }
    let message =
        format!("this machine's PMU does not work: it miscounts the {event} of a known loop");
    Err(Problem { reason: Reason::UnusablePmu, message, ..Problem::no_hardware_pmu() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pmu_that_counts_nonsense_is_unusable() {
        let verdict = |count| judge("instructions", count, LOOP_ROUNDS).err().map(|it| it.reason);
        assert_eq!([0, 395, 1 << 47].map(verdict), [Some(Reason::UnusablePmu); 3]);
        assert_eq!([LOOP_ROUNDS / 2, 60 * LOOP_ROUNDS].map(verdict), [None; 2]);
    }
}
