//! Measures the agent beside `perf stat`, on the same cgroups and events, in interleaved rounds.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod contender;
mod rdt;
mod sampling;

use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use comfy_table::{CellAlignment, Table, presets};
use podpmu_tests::{Answer, Cgroups, Collector, Process};

use crate::contender::{Contender, Stage};

#[derive(Parser)]
struct Options {
    /// A perf that has --bpf-counters
    #[arg(long)]
    perf: PathBuf,
    /// How many containers to count; each number is a run
    #[arg(long, value_delimiter = ',', default_value = "250")]
    containers: Vec<usize>,
    #[arg(long, default_value = "5")]
    rounds: usize,
    /// Intervals over which each round measures CPU time
    #[arg(long, default_value = "5")]
    intervals: u32,
    /// Run only this part
    #[arg(long, value_parser = ["counters", "rdt", "sampling"])]
    only: Option<String>,
}

#[derive(Clone, Copy)]
struct Round {
    switch_nanos: f64,
    cpu_millis: f64,
    resident_mib: f64,
    maps_mib: f64,
    descriptors: f64,
}

fn main() {
    let options = Options::parse();
    let runs = |part| options.only.as_ref().is_none_or(|it| it == part);
    options.containers.iter().filter(|_| runs("counters")).for_each(|&it| run(&options, it));
    if runs("rdt") {
        rdt::run(options.intervals);
    }
    if runs("sampling") {
        sampling::run(&options.perf, options.rounds.div_ceil(2));
    }
}

fn run(options: &Options, containers: usize) {
    let (cgroups, own) = (Cgroups::create(), Cgroups::create());
    let paths: Vec<_> = (0..containers).map(|n| Cgroups::container(n).0).collect();
    let _active: Vec<_> = paths
        .iter()
        .map(|path| Process::spawn(&mut cgroups.workload(path, &["--cpu=0", "tick"])))
        .collect();
    let collector = Collector::start([127, 0, 0, 1], None);
    collector.answer(Answer::Discard);
    let stage = Stage::new(&options.perf, &cgroups, &own, &paths, &collector);

    let mut bare = f64::MAX;
    let mut rounds = vec![Vec::new(); Contender::ALL.len()];
    for round in 1..=options.rounds {
        eprintln!("{containers} containers, round {round} of {}", options.rounds);
        for (contender, results) in Contender::ALL.into_iter().zip(&mut rounds) {
            bare = bare.min(switch_nanos(&cgroups, &paths));
            let running = stage.start(contender);
            // Half an interval on, so that each edge of the window is far from any interval's work.
            std::thread::sleep(Duration::from_millis(1500));
            let before = own.cpu_seconds("tool");
            std::thread::sleep(Duration::from_secs(options.intervals.into()));
            let mib = |bytes| bytes as f64 / f64::from(1 << 20);
            results.push(Round {
                cpu_millis: (own.cpu_seconds("tool") - before) * 1e3 / f64::from(options.intervals),
                resident_mib: mib(running.resident_bytes()),
                maps_mib: mib(running.map_bytes()),
                descriptors: running.descriptors() as f64,
                switch_nanos: switch_nanos(&cgroups, &paths),
            });
        }
    }
    println!(
        "\n{containers} active containers, events {}, 1 s interval. A bare switch takes {bare:.0} ns.\n",
        stage.events.join(",")
    );
    print_table(&rounds, bare);
}

/// Between two of the counted containers, on the last CPU.
fn switch_nanos(cgroups: &Cgroups, paths: &[String]) -> f64 {
    let cpu = (std::thread::available_parallelism().unwrap().get() - 1).to_string();
    let peer = cgroups.make(&paths[paths.len() / 2]);
    let output = cgroups
        .workload(&paths[0], &["--cpu", &cpu, "ping-pong", peer.to_str().unwrap(), "100000"])
        .output()
        .unwrap();
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}

fn print_table(rounds: &[Vec<Round>], bare: f64) {
    let summarise = |rounds: &Vec<Round>| {
        let sorted = |pick: fn(&Round) -> f64| {
            let mut values: Vec<_> = rounds.iter().map(pick).collect();
            values.sort_by(f64::total_cmp);
            values
        };
        let median = |pick| sorted(pick)[rounds.len() / 2];
        let memory = median(|it| it.resident_mib + it.maps_mib);
        [
            sorted(|it| it.switch_nanos)[0] - bare,
            median(|it| it.cpu_millis),
            median(|it| it.resident_mib),
            memory,
            median(|it| it.descriptors),
        ]
    };
    let figures: Vec<_> = rounds.iter().map(summarise).collect();
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN);
    table.set_header([
        "",
        "Added per switch, ns",
        "CPU per interval, ms",
        "Resident, MiB",
        "With BPF maps, MiB",
        "Descriptors",
    ]);
    for (contender, figures) in Contender::ALL.iter().zip(&figures) {
        let cells =
            figures.iter().zip([0, 2, 1, 1, 0]).map(|(value, digits)| format!("{value:.digits$}"));
        table.add_row([contender.name().to_owned()].into_iter().chain(cells));
    }
    for (peer, theirs) in Contender::ALL.iter().zip(&figures).filter(|(it, _)| it.is_peer()) {
        let ratios =
            figures[0].iter().zip(theirs).map(|(ours, theirs)| format!("{:.2}", ours / theirs));
        table.add_row([format!("podpmu ÷ {}", peer.name())].into_iter().chain(ratios));
    }
    table
        .column_iter_mut()
        .skip(1)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    println!("{table}");
}
