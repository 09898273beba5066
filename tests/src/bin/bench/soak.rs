//! Half an hour of pods that come and go, edits of the policy, and outages of the Collector.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use podpmu_tests::{Answer, Cgroups, Collector, Process, SimulatedNode};
use serde_json::json;

use crate::{mib, print_table};

const ALIVE: usize = 250;
const MINUTES: u64 = 30;
const PODS_A_MINUTE: u32 = 300;

pub fn run(node: &SimulatedNode) {
    let (own, collector) = (Cgroups::create(), Collector::start([127, 0, 0, 1], None));
    let policy = |sets| json!({"intervalMillis": 5000, "sets": sets, "events": [], "sampling": [{"event": "cpu-clock", "frequency": 19}]});
    node.edit_policy(policy(json!(["os", "contention"])));
    let agent = Process::spawn(&mut node.agent(&own, &collector));
    let (start, mut pods, mut rows, mut numbers) =
        (Instant::now(), VecDeque::new(), Vec::new(), 3_000_000..);
    let mut add_pod = |pods: &mut VecDeque<_>| {
        let n = numbers.next().unwrap();
        let path = node.add_pod(n, false);
        pods.push_back((n, Process::spawn(&mut node.cgroups.workload(&path, &["tick"])), path));
    };
    (0..ALIVE).for_each(|_| add_pod(&mut pods));
    for minute in 1..=MINUTES {
        for step in 1..=PODS_A_MINUTE {
            collector.answer(if step < PODS_A_MINUTE / 6 {
                Answer::Unavailable
            } else {
                Answer::Discard
            });
            match step {
                100 => node.edit_policy(policy(json!(["os", "numa"]))),
                150 => node.edit_policy(policy(json!(["os", "contention"]))),
                _ => {}
            }
            add_pod(&mut pods);
            let (n, process, path) = pods.pop_front().unwrap();
            drop(process);
            node.remove_pod(n, &path);
            let due = start
                + Duration::from_secs(60 * (minute - 1))
                + Duration::from_secs(60) * step / PODS_A_MINUTE;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        let memory =
            [agent.resident_bytes(), agent.map_bytes()].map(|it| format!("{:.1}", mib(it)));
        let counts = [agent.map_entries(), agent.descriptors()].map(|it| it.to_string());
        rows.push([&[minute.to_string()][..], &memory, &counts].concat());
        eprintln!("{}", rows[rows.len() - 1].join(" "));
    }
    let title = format!("{ALIVE} pods, of which {PODS_A_MINUTE} are replaced each minute.");
    print_table(
        &title,
        &["Minute", "Resident, MiB", "BPF maps, MiB", "Map entries", "Descriptors"],
        rows,
    );
}
