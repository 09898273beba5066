//! Both back ends against `perf stat -G` and the scheduler, each watching the same work.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use podpmu_tests::{Agent, Cgroups, assert_close};

use crate::BACKENDS;

/// What `perf stat -G` counts in the cgroup while the work runs, with times in seconds.
fn perf_stat(cgroup: &str, events: &[&str], work: &Command) -> BTreeMap<String, f64> {
    let perf = (Command::new("perf").args(["stat", "-a", "-x,", "-e", &events.join(",")]))
        .args(["-G", cgroup, "--"])
        .arg(work.get_program())
        .args(work.get_args())
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&perf.stderr);
    assert!(perf.status.success(), "{printed}");
    let rows = printed.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let unit = |name| if name == "msec" { 1e-3 } else { 1.0 };
    (rows.filter(|row| row.len() > 3))
        .map(|row| (row[2].to_owned(), row[0].parse::<f64>().unwrap() * unit(row[1])))
        .collect()
}

/// Runs the workload in a container, once for each back end. `own` stands for its cgroup.
fn agree(arguments: &[&str], tolerances: &[(&str, f64)]) {
    let events: Vec<_> = tolerances.iter().map(|it| it.0).collect();
    let spec = format!("{{interval: 1s, counters: {{events: {events:?}}}}}");
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let (path, id) = Cgroups::container(0);
        let own = cgroups.make(&path);
        let arguments: Vec<_> = (arguments.iter())
            .map(|&it| if it == "own" { own.to_str().unwrap() } else { it })
            .collect();
        let mut agent = Agent::counting(&cgroups, &spec, backend);
        let oracle =
            perf_stat(&cgroups.perf_name(&path), &events, &cgroups.workload(&path, &arguments));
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
    agree(&["--realtime", "fault", "100000"], &[("minor-faults", 0.1), ("page-faults", 0.1)]);
}

#[test]
#[ignore = "needs root"]
fn a_busy_task_agrees_with_perf() {
    let mut events = vec![("cpu-clock", 1.0), ("task-clock", 1.0)];
    let has = |path| Path::new("/sys/bus/event_source/devices").join(path).exists();
    events.extend(has("msr/events/tsc").then_some(("msr/tsc/", 1.0)));
    events.extend(has("cpu/events/instructions").then_some(("instructions", 5.0)));
    agree(&["--realtime", "spin", "2500"], &events);
}

#[test]
#[ignore = "needs root"]
fn a_task_that_switches_constantly_agrees_with_perf() {
    let tolerances = [("cpu-clock", 5.0), ("context-switches", 0.1)];
    agree(&["--cpu=0", "ping-pong", "own", "150000"], &tolerances);
    agree(&["nap", "50", "10000"], &tolerances);
}

/// perf is no oracle here: it stops one cgroup's events and then starts the other's, and gives the
/// time between to neither.
#[test]
#[ignore = "needs root"]
fn two_containers_that_trade_a_cpu_agree_with_the_scheduler() {
    let cgroups = Cgroups::create();
    let containers = [0, 1].map(Cgroups::container);
    let [_, peer] = containers.each_ref().map(|it| cgroups.make(&it.0));
    let mut agent = Agent::counting(&cgroups, crate::OS, "bpf");
    let arguments = ["--cpu=0", "ping-pong", peer.to_str().unwrap(), "150000"];
    assert!(cgroups.workload(&containers[0].0, &arguments).output().unwrap().status.success());
    let clock = agent.finish().event("cpu_clock");
    let ours = containers.iter().map(|it| clock.with("container.id", &it.1).total()).sum();
    assert_close("seconds", ours, cgroups.cpu_seconds("kubepods"), 5.0);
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
