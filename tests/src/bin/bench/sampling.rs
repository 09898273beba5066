//! The whole cost of a profile with names, from the tool's start to its end, beside `perf record -g`
//! and `perf script`.

use std::path::Path;
use std::process::{Command, Stdio};

use podpmu_tests::{Cgroups, Collector, Process, policy_file, program, until};

use crate::{mib, print_table};

const SECONDS: u32 = 10;
/// The program, in how many distinct files it runs, and the frequency.
const CASES: [(&str, usize, u32); 5] = [
    ("split-go", 2, 999),
    ("wide", 2, 999),
    ("wide", 200, 999),
    ("wide", 200, 19),
    ("wide", 200, 9999),
];

#[derive(Clone, Copy)]
struct Round {
    micros_per_sample: f64,
    samples: usize,
    peak_mib: f64,
}

pub fn run(perf: &Path, rounds: usize) {
    let mut rows = Vec::new();
    for (name, files, hertz) in CASES {
        eprintln!("sampling {files} × {name} at {hertz} Hz");
        let (cgroups, folder) = (Cgroups::create(), tempfile::tempdir().unwrap());
        let copy = |n| folder.path().join(format!("{name}-{n}"));
        (0..files).for_each(|n| _ = std::fs::copy(program(name), copy(n)).unwrap());
        let start = |n| {
            let mut command = cgroups.exec(&Cgroups::container(n).0, "nice".as_ref(), &["-n19"]);
            Process::spawn(command.arg(copy(n)).arg("999999"))
        };
        let busy = Vec::from_iter((0..files).map(start));
        until("the programs", || {
            busy.iter().all(|it| it.proc("exe").read_link().unwrap().starts_with(&folder))
        });
        let (ours, theirs): (Vec<_>, Vec<_>) =
            (0..rounds).map(|_| (agent(&cgroups, hertz), peer(perf, &cgroups, hertz))).unzip();
        let [ours, theirs] = [ours, theirs].map(|mut all| {
            all.sort_by(|a, b| a.micros_per_sample.total_cmp(&b.micros_per_sample));
            all[all.len() / 2]
        });
        rows.push(vec![
            format!("{files} × {name}"),
            hertz.to_string(),
            ours.samples.to_string(),
            format!("{:.1}", ours.micros_per_sample),
            format!("{:.1}", theirs.micros_per_sample),
            format!("{:.2}", ours.micros_per_sample / theirs.micros_per_sample),
            format!("{:.0}", ours.peak_mib),
        ]);
    }
    let header = [
        "Programs",
        "Hz",
        "Samples",
        "podpmu, µs a sample",
        "perf, µs a sample",
        "Ratio",
        "podpmu's peak, MiB",
    ];
    print_table(&format!("The timer with call chains, for {SECONDS} s."), &header, rows);
}

fn round(own: &Cgroups, samples: usize, peak_bytes: u64) -> Round {
    Round {
        micros_per_sample: own.cpu_seconds("tool") * 1e6 / samples as f64,
        samples,
        peak_mib: mib(peak_bytes),
    }
}

fn agent(cgroups: &Cgroups, hertz: u32) -> Round {
    let (own, collector) = (Cgroups::create(), Collector::start([127, 0, 0, 1], None));
    let policy = policy_file(&format!(
        "{{interval: {SECONDS}s, counters: {{sets: []}}, sampling: [{{event: cpu-clock, frequency: {hertz}}}]}}"
    ));
    let mut command = own.agent(cgroups, &collector);
    command.args(["--count=1", "--policy"]).arg(policy.path());
    let (mut process, mut peak) = (Process::spawn(&mut command), 0);
    while let Some(bytes) = process.peak_resident_bytes() {
        peak = bytes;
        std::thread::sleep(std::time::Duration::from_millis(2));
    }
    assert!(process.wait().success());
    let profiles = collector.profiles();
    // Such an agent would be doing less than perf does.
    assert!(
        profiles.percent(|it| it.functions.iter().any(|it| !it.starts_with('['))) > 99.0,
        "names are missing"
    );
    round(&own, profiles.samples(), peak)
}

/// Without what perf does by default and the agent does not: build IDs, BPF's symbols, inlined frames.
fn peer(perf: &Path, cgroups: &Cgroups, hertz: u32) -> Round {
    let (own, folder) = (Cgroups::create(), tempfile::tempdir().unwrap());
    let run = |arguments: String, printed: Stdio| {
        let mut command: Command = own.exec("tool", perf, &Vec::from_iter(arguments.split(' ')));
        assert!(command.current_dir(&folder).stdout(printed).status().unwrap().success());
    };
    let cgroup = cgroups.perf_name("kubepods");
    run(
        format!(
            "record -q -B -N --no-bpf-event -a -g -F {hertz} -e cpu-clock -G {cgroup} -o data sleep {SECONDS}"
        ),
        Stdio::null(),
    );
    let printed = folder.path().join("printed");
    run("script --no-inline -i data".into(), std::fs::File::create(&printed).unwrap().into());
    round(&own, std::fs::read_to_string(printed).unwrap().matches(" cpu-clock:").count(), 0)
}
