//! A storm of switches, which would cost far more than the budget to count.

use std::time::Duration;

use podpmu_tests::{Agent, Cgroups, Collector, Process, Samples, assert_close, until};
use rustix::process::Signal;

use crate::LOOPBACK;

/// CPUs that a sum of seconds has grown by, in the second half of its points.
fn lately(samples: &Samples) -> f64 {
    let (middle, last) = (&samples.0[samples.0.len() / 2], &samples.0[samples.0.len() - 1]);
    (last.value - middle.value) * 1e9 / (last.time - middle.time) as f64
}

fn budget_of_cpus(cpus: f64) -> String {
    format!(
        "--overhead-budget={}",
        100.0 * cpus / std::thread::available_parallelism().unwrap().get() as f64
    )
}

fn start_storm(cgroups: &Cgroups, path: &str, peer: &str) -> Process {
    let peer = cgroups.make(peer);
    Process::spawn(
        &mut cgroups
            .workload(path, &["--cpu=1", "ping-pong", peer.to_str().unwrap(), "4000000000"]),
    )
}

#[test]
#[ignore = "needs root"]
fn a_storm_is_counted_for_part_of_the_time_within_the_budget_and_scaled_to_the_right_totals() {
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let [storm, peer, steady] = [0, 1, 2].map(Cgroups::container);
    [&storm, &peer, &steady].iter().for_each(|it| drop(cgroups.make(&it.0)));
    let spec = "{interval: 2s, counters: {sets: [os], events: [msr/tsc/]}}";
    // The default, on two CPUs.
    let mut agent = Agent::exporting(&cgroups, &collector, spec, &[&budget_of_cpus(0.02)]);
    let napping = ["--cpu=0", "--realtime", "nap", "100", "4000000000"];
    let workloads = [
        (&storm, start_storm(&cgroups, &storm.0, &peer.0)),
        (&steady, Process::spawn(&mut cgroups.workload(&steady.0, &napping))),
    ];
    std::thread::sleep(Duration::from_secs(20));
    workloads.iter().for_each(|it| it.1.signal(Signal::STOP));
    let own = collector.samples();
    let coverage = || {
        collector
            .samples_with("container.id", &storm.1)
            .metric("podpmu.coverage")
            .with("group", "os")
    };
    assert!(coverage().last().is_some_and(|it| it < 0.8), "{:?}", coverage().last());
    assert!(agent.log().contains("counts for part of the time"), "{}", agent.log());
    until("all to be counted again", || coverage().last() == Some(1.0));
    assert!(agent.stop().success());

    for ((path, id), process) in &workloads {
        let samples = collector.samples_with("container.id", id);
        assert_close(
            "switches",
            samples.event("context_switches").total(),
            process.switches() as f64,
            5.0,
        );
        assert_close(
            "cpu-clock",
            samples.event("cpu_clock").total(),
            cgroups.cpu_seconds(path),
            5.0,
        );
    }
    let [hooks, process] = ["estimated_hook_time", "time"]
        .map(|it| lately(&own.metric(&format!("podpmu.agent.cpu.{it}"))));
    let limit = own.metric("podpmu.agent.cpu.budget").last().unwrap();
    println!("the hooks took {hooks} CPUs, and the process {process}, of {limit}");
    // A debug build may take more than its half by itself.
    assert!((limit / 4.0..limit).contains(&hooks) && hooks + process.min(limit / 3.0) < limit);
}

#[test]
#[ignore = "needs root"]
fn a_storm_that_shares_its_interval_with_a_calm_has_a_scale_of_its_own() {
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let [storm, peer] = [0, 1].map(Cgroups::container);
    [&storm, &peer].iter().for_each(|it| drop(cgroups.make(&it.0)));
    let spec = "{interval: 2m, counters: {sets: [os]}}";
    let mut agent = Agent::exporting(&cgroups, &collector, spec, &[&budget_of_cpus(0.02)]);
    std::thread::sleep(Duration::from_secs(4));
    let process = start_storm(&cgroups, &storm.0, &peer.0);
    std::thread::sleep(Duration::from_secs(12));
    process.signal(Signal::STOP);
    std::thread::sleep(Duration::from_secs(4));
    assert!(agent.stop().success());
    let samples = collector.samples_with("container.id", &storm.1);
    let coverage = samples.metric("podpmu.coverage").with("group", "os").last();
    assert!(coverage.is_some_and(|it| (0.4..0.9).contains(&it)), "{coverage:?}");
    assert_close(
        "cpu-clock",
        samples.event("cpu_clock").total(),
        cgroups.cpu_seconds(&storm.0),
        5.0,
    );
    assert_close(
        "switches",
        samples.event("context_switches").total(),
        process.switches() as f64,
        5.0,
    );
}

#[test]
#[ignore = "needs root"]
fn beside_a_storm_waits_are_timed_in_windows_and_scaled_to_the_schedulers_account() {
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let [storm, victim, hog] = [0, 1, 2].map(Cgroups::container);
    // Within one container the counters cost little, so an error in the budget below matters little.
    let _storm = start_storm(&cgroups, &storm.0, &storm.0);
    let spinners = [&victim, &hog]
        .map(|it| Process::spawn(&mut cgroups.workload(&it.0, &["--cpu=0", "spin", "999999"])));
    let spec = "{interval: 1s, counters: {sets: [contention]}}";
    // Enough for the rest, and for a third of the waits. With more, the savings last too long.
    let unlimited = Agent::exporting(&cgroups, &collector, spec, &["--overhead-budget=100"]);
    std::thread::sleep(Duration::from_secs(4));
    let own = collector.samples();
    let cost =
        |hook| lately(&own.metric("podpmu.agent.cpu.estimated_hook_time").with("hook", hook));
    let budget = budget_of_cpus(1.1 * cost("counters") + 0.4 * cost("contention") + 0.01);
    drop(unlimited);
    collector.take_samples();
    let _agent = Agent::exporting(&cgroups, &collector, spec, &[&budget]);
    let of_victim = || collector.samples_with("container.id", &victim.1);
    let coverage = || of_victim().metric("podpmu.coverage").with("group", "contention");
    // A pause is made up for by the end of the window after it.
    let next_pause = || {
        until("a window", || coverage().last().is_some_and(|it| it > 0.0));
        until("a pause", || coverage().last() == Some(0.0));
        let (waits, time) =
            (of_victim().metric("podpmu.contention.wait"), coverage().0.pop().unwrap().time);
        assert!(waits.0.iter().all(|it| it.time < time), "a value that was not measured");
        let totals = waits.filter(|it| it.time == waits.0[waits.0.len() - 1].time);
        (totals.0.iter().map(|it| it.value).sum::<f64>(), spinners[0].waited_seconds())
    };
    let (first, _, last) = (next_pause(), next_pause(), next_pause());
    // Each pause is seen up to a second after its start.
    let (scaled, expected) = (last.0 - first.0, last.1 - first.1);
    println!("{scaled} s against {expected}");
    assert!(expected > 3.0 && (scaled - expected).abs() < 0.6 + expected / 20.0);
}
