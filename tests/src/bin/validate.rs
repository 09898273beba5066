//! Compares the agent with `perf stat` and resctrl's files while a container streams memory, and
//! prints a report. Arguments go to the agent.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use podpmu_tests::{Agent, Cgroups, Process, Samples, agent_command};

const SECONDS: u32 = 10;
const SPEC: &str = "{interval: 1s, counters: {sets: [os, ipc, numa]}, rdt: {cacheOccupancy: true, memoryBandwidth: true}, uncore: {sets: [memory, interconnect, power]}}";
const MIB: f64 = 1048576.0;

/// A metric, the value of the attribute that selects its series, and perf's own names for the same,
/// each with what to multiply by. The first that perf can count is taken.
type Row = (&'static str, &'static str, &'static [(&'static str, f64)]);
const ROWS: &[Row] = &[
    ("podpmu.perf.cpu_clock", "", &[("cpu-clock", 1e-3)]),
    ("podpmu.numa.cpu_time", "", &[("cpu-clock", 1e-3)]),
    ("podpmu.perf.cycles", "", &[("cycles", 1.0)]),
    ("podpmu.perf.instructions", "", &[("instructions", 1.0)]),
    (
        "podpmu.uncore.memory.traffic",
        "read",
        &[
            ("uncore_imc/cas_count_read/", MIB),
            ("unc_m_cas_count_sch0.rd,unc_m_cas_count_sch1.rd", 64.0),
            ("amd_umc/event=0x0a,rdwrmask=1/", 64.0),
        ],
    ),
    (
        "podpmu.uncore.memory.traffic",
        "write",
        &[
            ("uncore_imc/cas_count_write/", MIB),
            ("unc_m_cas_count_sch0.wr,unc_m_cas_count_sch1.wr", 64.0),
            ("amd_umc/event=0x0a,rdwrmask=2/", 64.0),
        ],
    ),
    (
        "podpmu.uncore.interconnect.traffic",
        "",
        &[("unc_upi_txl_flits.all_data", 64.0 / 9.0), ("unc_q_txl_flits_g0.data", 8.0)],
    ),
    ("podpmu.uncore.energy", "package", &[("power/energy-pkg/", 1.0)]),
    ("podpmu.uncore.energy", "dram", &[("power/energy-ram/", 1.0)]),
];

fn start_perf(events: &str, cgroup: Option<&str>) -> Child {
    let mut perf = Command::new("perf");
    perf.args(["stat", "-a", "-x;", "-e", events]).args(cgroup.iter().flat_map(|it| ["-G", it]));
    perf.args(["sleep", &SECONDS.to_string()]).stderr(Stdio::piped()).spawn().unwrap()
}

fn perf_rate(perf: Child) -> Option<f64> {
    let printed = String::from_utf8(perf.wait_with_output().unwrap().stderr).unwrap();
    let counts = printed.lines().filter_map(|line| line.split_once(';')?.0.parse::<f64>().ok());
    counts.reduce(|a, b| a + b).map(|it| it / f64::from(SECONDS))
}

/// The sum of the series' rates, or of their last values if they are levels.
fn agent_value(first: &Samples, last: &Samples, metric: &str, word: &str) -> Option<f64> {
    let before: BTreeMap<_, _> =
        first.metric(metric).0.into_iter().map(|it| (it.attributes.clone(), it)).collect();
    let series = last
        .metric(metric)
        .filter(|it| word.is_empty() || it.attributes.values().any(|it| it == word));
    let values = series.0.iter().filter_map(|it| match metric {
        "podpmu.llc.occupancy" => Some(it.value),
        _ => before
            .get(&it.attributes)
            .map(|first| (it.value - first.value) * 1e9 / (it.time - first.time) as f64),
    });
    values.reduce(|a, b| a + b)
}

fn print_row(what: &str, ours: Option<f64>, source: &str, theirs: Option<f64>) {
    let show = |value: Option<f64>| value.map_or("absent".into(), |it| format!("{it:.4e}"));
    let off =
        ours.zip(theirs).map_or(String::new(), |(a, b)| format!("{:+.1}%", (a / b - 1.0) * 100.0));
    println!("| {} | {} | {source} | {} | {off} |", what.trim(), show(ours), show(theirs));
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let resctrl = arguments
        .iter()
        .find_map(|it| it.strip_prefix("--resctrl-root="))
        .unwrap_or("/sys/fs/resctrl");
    let (cgroups, path) = (Cgroups::create(), Cgroups::container(0).0);
    let id = cgroups.make(&path).metadata().unwrap().ino();
    let doctor = agent_command()
        .args(["doctor", "--cgroup-root"])
        .arg(&cgroups.root)
        .args(&arguments)
        .output()
        .unwrap();
    let _stream = Process::spawn(&mut cgroups.workload(&path, &["stream"]));
    let flags = Vec::from_iter(arguments.iter().map(String::as_str).chain(["--output=json"]));
    let mut agent = Agent::start(agent_command(), &cgroups, SPEC, &flags);
    eprintln!("Streaming memory for about {} s.", SECONDS + 5);
    (0..4).for_each(|_| agent.await_interval());

    let in_files = |file: &str| {
        let domains =
            fs::read_dir(PathBuf::from(resctrl).join(format!("mon_groups/podpmu-{id}/mon_data")))
                .ok()?;
        let values = domains.flatten().filter_map(|it| {
            fs::read_to_string(it.path().join(file)).ok()?.trim().parse::<f64>().ok()
        });
        values.reduce(|a, b| a + b)
    };
    let counters = ["mbm_total_bytes", "mbm_local_bytes"];
    let (first, before, start, cgroup) =
        (agent.last_interval(), counters.map(in_files), Instant::now(), cgroups.perf_name(&path));
    let perfs = ROWS.iter().map(|(metric, _, names)| {
        let scope = (!metric.contains(".uncore.")).then_some(cgroup.as_str());
        Vec::from_iter(names.iter().map(|&(name, factor)| (name, factor, start_perf(name, scope))))
    });
    let finish = |all: Vec<_>| {
        Vec::from_iter(
            all.into_iter()
                .filter_map(|(name, factor, perf)| Some((name, perf_rate(perf)? * factor))),
        )
    };
    let references: Vec<_> = Vec::from_iter(perfs).into_iter().map(finish).collect();
    agent.await_interval();
    let (last, after, seconds) =
        (agent.last_interval(), counters.map(in_files), start.elapsed().as_secs_f64());

    println!("## podpmu on this machine\n\n```\n{}```\n", String::from_utf8_lossy(&doctor.stdout));
    println!("Occupancy is in bytes, and the rest in each metric's unit a second.\n");
    println!("| Metric | podpmu | Reference | Its value | Off by |\n|---|--:|---|--:|--:|");
    let ours = |metric, word| agent_value(&first, &last, metric, word);
    for (&(metric, word, _), found) in ROWS.iter().zip(references) {
        let source =
            found.first().map_or("perf stat".into(), |it| format!("perf stat -e {}", it.0));
        print_row(
            &format!("{metric} {word}"),
            ours(metric, word),
            &source,
            found.first().map(|it| it.1),
        );
    }
    let [total, local] = [0, 1].map(|at| after[at].zip(before[at]).map(|(a, b)| (a - b) / seconds));
    print_row("podpmu.memory.traffic", ours("podpmu.memory.traffic", ""), counters[0], total);
    print_row(
        "podpmu.memory.traffic local",
        ours("podpmu.memory.traffic", "local"),
        counters[1],
        local,
    );
    print_row(
        "podpmu.llc.occupancy",
        ours("podpmu.llc.occupancy", ""),
        "llc_occupancy",
        in_files("llc_occupancy"),
    );
    print_row(
        "podpmu.memory.estimated_traffic mbm",
        ours("podpmu.memory.estimated_traffic", "mbm"),
        counters[0],
        total,
    );
    agent.stop();
}
