//! Both back ends against `perf stat -G`, all three watching the same work.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use podpmu_tests::{Agent, Cgroups, assert_close};

use crate::BACKENDS;

/// Runs the workload in container 0, whose peer cgroup is `peer`, and compares each event.
fn agree(arguments: &[&str], tolerances: &[(&str, f64)]) {
    let cgroups = Cgroups::create();
    let (path, id) = Cgroups::container(0);
    let peer = cgroups.make(&Cgroups::container(1).0);
    let arguments: Vec<_> = arguments
        .iter()
        .map(|&it| if it == "peer" { peer.to_str().unwrap() } else { it })
        .collect();
    let work = cgroups.workload(&path, &arguments);
    let events: Vec<_> = tolerances.iter().map(|it| it.0).collect();
    let spec = format!("{{interval: 1s, counters: {{events: {events:?}}}}}");
    let mut agents = BACKENDS.map(|backend| Agent::counting(&cgroups, &spec, backend));

    let perf = (Command::new("perf").args(["stat", "-a", "-x,", "-e", &events.join(","), "-G"]))
        .args([&cgroups.perf_name(&path), "--"])
        .arg(work.get_program())
        .args(work.get_args())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&perf.stderr);
    assert!(perf.status.success(), "{printed}");
    let rows =
        printed.lines().map(|line| line.split(',').collect::<Vec<_>>()).filter(|row| row.len() > 3);
    let oracle: BTreeMap<_, _> = rows
        .map(|row| {
            (row[2], row[0].parse::<f64>().unwrap() / if row[1] == "msec" { 1e3 } else { 1.0 })
        })
        .collect();

    for (backend, agent) in BACKENDS.iter().zip(&mut agents) {
        let samples = agent.finish().with("container.id", &id);
        for &(event, percent) in tolerances {
            let series = if event.contains('/') {
                samples.event("events").with("event", event)
            } else {
                samples.event(&event.replace('-', "_"))
            };
            assert_close(&format!("{backend} {event}"), series.total(), oracle[event], percent);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn faults_agree_with_perf() {
    agree(&["fault", "100000"], &[("minor-faults", 0.1), ("page-faults", 0.1)]);
}

#[test]
#[ignore = "needs root"]
fn a_busy_task_agrees_with_perf() {
    let mut events = vec![("cpu-clock", 1.0), ("task-clock", 1.0)];
    let has = |path| Path::new("/sys/bus/event_source/devices").join(path).exists();
    events.extend(has("msr/events/tsc").then_some(("msr/tsc/", 1.0)));
    events.extend(has("cpu/events/instructions").then_some(("instructions", 5.0)));
    agree(&["spin", "2500"], &events);
}

#[test]
#[ignore = "needs root"]
fn a_task_that_switches_constantly_agrees_with_perf() {
    agree(
        &["--cpu=0", "ping-pong", "peer", "150000"],
        &[("cpu-clock", 5.0), ("context-switches", 0.1)],
    );
}

#[test]
#[ignore = "needs root"]
fn a_task_that_never_yields_is_counted_in_every_interval() {
    let cgroups = Cgroups::create();
    let _spinner = podpmu_tests::Process::spawn(&mut cgroups.workload("busy", &["spin", "100000"]));
    let mut agent = Agent::counting(&cgroups, crate::OS, "bpf");
    (0..2).for_each(|_| agent.await_interval());
    let clock = agent.finish().event("cpu_clock");
    for [a, b] in clock.0[..4].array_windows() {
        let rate = (b.value - a.value) * 1e9 / (b.time - a.time) as f64;
        assert!((0.3..1.02).contains(&rate), "{rate} CPUs");
    }
}
