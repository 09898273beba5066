//! Follows each thread of a few containers, from one request to the next.

use std::time::Instant;

use foldhash::HashMap;
use podpmu_crds::session::{Thread, Threads};
use podpmu_pmu::events::Encoding;
use podpmu_pmu::process::Name;
use podpmu_pmu::threads::{ThreadRatio, ThreadTotals, process_of};
use podpmu_pmu::{Problem, Reason};

use crate::plan::gap;

/// Reading them holds up the agent for about 30 µs each.
pub const MAX_THREADS: usize = 20_000;
/// Each takes two descriptors, and some time at each of its switches.
const MAX_WITH_COUNTERS: usize = 256;

struct Followed {
    pid: u32,
    totals: ThreadTotals,
    ipc: Option<ThreadRatio>,
}

#[derive(Default)]
pub struct ThreadWatch {
    followed: HashMap<u32, Followed>,
    asked: Option<Instant>,
}

impl ThreadWatch {
    /// `threads` has each one's container, and `ipc` cycles and instructions for each kind of core.
    /// A thread shows from the second time that it is seen.
    pub fn read(
        &mut self,
        threads: &[(&str, u32)],
        part: &str,
        ipc: &[[Encoding; 2]],
    ) -> Result<Threads, Problem> {
        if threads.len() > MAX_THREADS {
            let message =
                format!("it has {} threads, and the limit is {MAX_THREADS}", threads.len());
            return Err(Problem::new(
                Reason::LimitReached,
                message,
                "Choose one container, or take a profile.",
            ));
        }
        let now = Instant::now();
        let seconds =
            self.asked.replace(now).map_or(0.0, |it| now.duration_since(it).as_secs_f64());
        let (mut earlier, mut names, part) =
            (std::mem::take(&mut self.followed), HashMap::default(), part.to_lowercase());
        let mut room = MAX_WITH_COUNTERS - earlier.values().filter(|it| it.ipc.is_some()).count();
        let (mut result, mut problem) = (Threads::default(), None);
        for &(container, tid) in threads {
            let Some(totals) = ThreadTotals::of(tid) else { continue };
            let known = earlier.remove(&tid).filter(|it| it.totals.started == totals.started);
            let Some(pid) = known.as_ref().map(|it| it.pid).or_else(|| process_of(tid)) else {
                continue;
            };
            let process: &String = names.entry(pid).or_insert_with(|| {
                String::from_utf8_lossy(Name::of(pid).unwrap_or_default().bytes()).into()
            });
            if ![process, &totals.name].iter().any(|it| it.to_lowercase().contains(&part)) {
                continue;
            }
            let (before, mut counters) = known.map_or((None, None), |it| (Some(it.totals), it.ipc));
            let is_idle = before
                .as_ref()
                .map_or(threads.len() > MAX_WITH_COUNTERS, |it| it.cpu_nanos == totals.cpu_nanos);
            if let Some(before) = before {
                let rate = |now: u64, before: u64| now.saturating_sub(before) as f64 / seconds;
                let scheduling = totals.scheduling.zip(before.scheduling);
                result.threads.push(Thread {
                    container: container.into(),
                    pid,
                    tid,
                    process: process.clone(),
                    name: totals.name.clone(),
                    cpu: rate(totals.cpu_nanos, before.cpu_nanos) / 1e9,
                    wait: scheduling.map(|(now, before)| rate(now[0], before[0]) / 1e9),
                    switches: scheduling.map(|(now, before)| rate(now[1], before[1])),
                    faults: rate(totals.faults, before.faults),
                    ipc: counters
                        .as_mut()
                        .map(|it| it.read().map(|it| it as f64))
                        .filter(|it| it[0] > 0.0),
                });
            }
            if is_idle && room == 0 {
                // For the next one that is busy.
                room += usize::from(counters.take().is_some());
            } else if !is_idle && counters.is_none() && !ipc.is_empty() {
                counters = open(ipc, tid, room).map_err(|it| problem = Some(it)).ok().flatten();
                room -= usize::from(counters.is_some());
            }
            self.followed.insert(tid, Followed { pid, totals, ipc: counters });
        }
        result.gaps.extend(problem.map(|it| gap(&it, Some("IPC".into()))));
        Ok(result)
    }
}

fn open(ipc: &[[Encoding; 2]], thread: u32, room: usize) -> Result<Option<ThreadRatio>, Problem> {
    if room == 0 {
        let message = format!("it is counted in at most {MAX_WITH_COUNTERS} busy threads");
        return Err(Problem::new(Reason::LimitReached, message, "Choose some with --name."));
    }
    ThreadRatio::open(ipc, thread)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_thread_is_chosen_by_its_name_and_has_its_own_faults_only() {
        let ((order, orders), (done, is_done)) = (channel::<usize>(), channel());
        let work = move || {
            let own = std::fs::read_link("/proc/thread-self").unwrap();
            for pages in orders {
                std::hint::black_box(vec![1u8; pages << 12]);
                done.send(own.file_name().unwrap().to_str().unwrap().parse::<u32>().unwrap())
                    .unwrap();
            }
        };
        std::thread::Builder::new().name("Toucher".into()).spawn(work).unwrap();
        let touch = |pages| order.send(pages).map(|()| is_done.recv().unwrap()).unwrap();
        let (mut watch, threads) =
            (ThreadWatch::default(), [("a", touch(0)), ("a", std::process::id()), ("a", u32::MAX)]);
        assert_eq!(watch.read(&threads, "toUCH", &[]).unwrap().threads, []);
        touch(10_000);
        let [busy] =
            <[_; 1]>::try_from(watch.read(&threads, "toUCH", &[]).unwrap().threads).unwrap();
        assert_eq!((busy.name.as_str(), busy.pid, busy.ipc), ("Toucher", std::process::id(), None));
        assert!(busy.faults > 0.0);
        std::hint::black_box(vec![1u8; 10_000 << 12]);
        assert!(watch.read(&threads, "toUCH", &[]).unwrap().threads[0].faults < busy.faults / 10.0);
        assert!(
            watch
                .read(&vec![("a", 1); MAX_THREADS + 1], "", &[])
                .unwrap_err()
                .message
                .contains("the limit")
        );
    }
}
