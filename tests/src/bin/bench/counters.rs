//! The cost of counting, beside `perf stat`, as the containers grow in number.

use std::time::Duration;

use podpmu_tests::{Process, SimulatedNode, median};

use crate::contender::{Contender, Stage};
use crate::{Options, changes, last_cpu, mib, print_table};

/// At this size every contender runs, and at the others only the first two.
const USUAL: usize = 250;
/// Above this, perf takes minutes to start.
const MOST_FOR_PERF: usize = 1000;
const HEADER: [&str; 9] = [
    "",
    "Between two, ns",
    "Within one, ns",
    "Unselected, ns",
    "CPU per interval, ms",
    "Resident, MiB",
    "With BPF maps, MiB",
    "Descriptors",
    "CPU to start, ms",
];
const DIGITS: [usize; 8] = [0, 0, 0, 2, 1, 1, 0, 0];

pub fn run(options: &Options, node: &SimulatedNode) {
    let (mut stage, mut active) = (Stage::new(&options.perf, node), Vec::new());
    let unselected = [0, 1].map(|n| node.add_pod(1_000_000 + n, true));
    for &containers in &options.containers {
        for n in stage.paths.len()..containers {
            stage.paths.push(node.add_pod(n, false));
            active.push(Process::spawn(
                &mut node.cgroups.workload(&stage.paths[n], &["--cpu=0", "tick"]),
            ));
        }
        compare(options, &stage, &unselected);
        changes::run(&stage, options.rounds);
    }
}

fn compare(options: &Options, stage: &Stage<'_>, unselected: &[String; 2]) {
    let containers = stage.paths.len();
    let contenders = match containers {
        USUAL => &Contender::ALL,
        ..=MOST_FOR_PERF => &Contender::ALL[..2],
        _ => &Contender::ALL[..1],
    };
    let (first, other) = (&stage.paths[0], &stage.paths[containers / 2]);
    let switches = || {
        [(first, other), (first, first), (&unselected[0], &unselected[1])]
            .map(|it| switch_nanos(stage, it))
    };
    let (mut bare, mut rounds) = (Vec::new(), vec![Vec::new(); contenders.len()]);
    for round in 1..=options.rounds {
        eprintln!("{containers} containers, round {round} of {}", options.rounds);
        for (&contender, results) in contenders.iter().zip(&mut rounds) {
            bare.push(switches());
            let (at_start, running, started) =
                (stage.cpu_millis(), stage.start(contender), stage.cpu_millis());
            // Half an interval on, so that each edge of the window is far from any interval's work.
            std::thread::sleep(Duration::from_millis(1500));
            let before = stage.cpu_millis();
            std::thread::sleep(Duration::from_secs(options.intervals.into()));
            let (cpu, resident) = (
                (stage.cpu_millis() - before) / f64::from(options.intervals),
                running.resident_bytes(),
            );
            let rest = [
                cpu,
                mib(resident),
                mib(resident + running.map_bytes()),
                running.descriptors() as f64,
                started - at_start,
            ];
            results.push([&switches()[..], &rest].concat());
        }
    }

    // Not the best: there are more bare rounds than any tool has, so theirs would be luckier.
    let bare = [0, 1, 2].map(|at| median(bare.iter().map(|it| it[at])));
    let summarise = |rounds: &Vec<Vec<f64>>| -> [f64; 8] {
        std::array::from_fn(|at| {
            median(rounds.iter().map(|it| it[at])) - bare.get(at).unwrap_or(&0.0)
        })
    };
    let figures = Vec::from_iter(rounds.iter().map(summarise));
    let row = |name: &str, values: &[f64], digits: [usize; 8]| {
        let cells = values.iter().zip(digits).map(|(value, digits)| format!("{value:.digits$}"));
        Vec::from_iter([name.to_owned()].into_iter().chain(cells))
    };
    let ratios =
        |to: &[f64]| Vec::from_iter(figures[0].iter().zip(to).map(|(ours, theirs)| ours / theirs));
    let mut rows = Vec::from_iter(
        contenders.iter().zip(&figures).map(|(it, values)| row(it.name(), values, DIGITS)),
    );
    rows.push(row("a bare switch", &bare, DIGITS));
    rows.push(row("podpmu ÷ a bare switch", &ratios(&bare), [2; 8]));
    rows.extend(
        figures.get(1).map(|peer| row("podpmu ÷ perf stat --bpf-counters", &ratios(peer), [2; 8])),
    );
    let title = format!(
        "{containers} active containers, events {}, 1 s interval. The first three columns are added to a switch.",
        stage.events.join(",")
    );
    print_table(&title, &HEADER, rows);
}

/// On the last CPU, which the other containers leave alone.
fn switch_nanos(stage: &Stage<'_>, (one, other): (&String, &String)) -> f64 {
    let (cgroups, cpu) = (&stage.node.cgroups, last_cpu());
    let peer = cgroups.make(other);
    let output = cgroups
        .workload(one, &[&cpu, "ping-pong", peer.to_str().unwrap(), "100000"])
        .output()
        .unwrap();
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}
