//! Whether the budget holds, by what a storm of switches really loses.

use std::time::{Duration, Instant};

use podpmu_tests::{Agent, Cgroups, Collector, Process, median, until};
use rustix::process::Signal;

use crate::{last_cpu, print_table};

const SPEC: &str = "{interval: 30s, counters: {sets: [os], events: [msr/tsc/]}}";
/// The savings of a new agent are spent by then.
const SETTLING: Duration = Duration::from_secs(6);
/// Short turns, since a VM's speed drifts.
const TURN: Duration = Duration::from_secs(4);

pub fn run(rounds: usize) {
    let (cgroups, cpus) =
        (Cgroups::create(), std::thread::available_parallelism().unwrap().get() as f64);
    let [(path, id), (peer, _)] = [0, 1].map(Cgroups::container);
    let arguments = [&last_cpu(), "ping-pong", cgroups.make(&peer).to_str().unwrap(), "4000000000"]
        .map(String::from);
    let storm =
        Process::spawn(&mut cgroups.workload(&path, &arguments.each_ref().map(String::as_str)));
    let rate = |length| {
        let (start, before) = (Instant::now(), storm.switches());
        std::thread::sleep(length);
        (storm.switches() - before) as f64 / start.elapsed().as_secs_f64()
    };
    let measure = |budget: &str| {
        let (collector, bare) = (Collector::start([127, 0, 0, 1], None), rate(TURN));
        storm.signal(Signal::STOP);
        let mut agent =
            Agent::exporting(&cgroups, &collector, SPEC, &[&format!("--overhead-budget={budget}")]);
        let switches = storm.switches();
        storm.signal(Signal::CONT);
        rate(SETTLING);
        let own = || {
            let time =
                |name| collector.samples().metric(&format!("podpmu.agent.cpu.{name}")).0.pop();
            let count = collector.requests().len();
            until("the agent's own metrics", || collector.requests().len() > count);
            ["estimated_hook_time", "time"]
                .map(|it| time(it).map_or((0, 0.0), |it| (it.time, it.value)))
        };
        let (before, counted, after) = (own(), rate(4 * TURN), own());
        storm.signal(Signal::STOP);
        agent.stop();
        let total = collector.samples_with("container.id", &id).event("context_switches").total();
        let error = total / (storm.switches() - switches) as f64 - 1.0;
        storm.signal(Signal::CONT);
        let [hooks, process] = [0, 1]
            .map(|at| (after[at].1 - before[at].1) * 1e9 / (after[at].0 - before[at].0) as f64);
        let lost = 1.0 - counted / bare.midpoint(rate(TURN));
        [
            2.0 * bare,
            100.0 * lost / cpus,
            100.0 * hooks / cpus,
            100.0 * process / cpus,
            100.0 * error,
        ]
    };
    let all = Vec::from_iter((0..rounds.div_ceil(2)).map(|_| ["100", "1"].map(measure)));
    let rows = ["none", "1%"].into_iter().enumerate().map(|(budget, name)| {
        let cell = |(at, digits): (usize, usize)| {
            format!("{:.digits$}", median(all.iter().map(|it| it[budget][at])))
        };
        Vec::from_iter(
            [name.into()].into_iter().chain([0, 2, 2, 2, 1].into_iter().enumerate().map(cell)),
        )
    });
    let header = [
        "Budget",
        "Switches a second",
        "Lost to the storm, %",
        "Hooks, by the agent, %",
        "Process, %",
        "Error of the total, %",
    ];
    print_table("A storm on one CPU. Costs are shares of the node.", &header, rows);
}
