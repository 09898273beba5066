//! The arm64 guest's PMU: six ordinary counters and one for cycles. On one CPU it is exact.

use perf_event::events::Hardware;
use perf_event::{Builder, Counter};
use podpmu_tests::{Agent, Cgroups, Process, Samples, assert_close, until};

use crate::{BACKENDS, cgroups_in_a_guest};

const ARGUMENT: f64 = 1e8;

fn start_loop(cgroups: &Cgroups, path: &str, length: usize) -> Process {
    Process::spawn(cgroups.workload(path, &["exec", "./loop"]).args(vec!["x"; length]))
}

/// Different events that all count instructions: the PMU ignores a config's upper bits.
fn clones(count: u64) -> String {
    let entry = |n: u64| {
        format!("{{name: e{n}, event: 'r{:x}:u', cpuModels: ['0x410fd070']}}", n << 16 | 8)
    };
    Vec::from_iter((0..count).map(entry)).join(",")
}

fn coverage(samples: &Samples) -> impl Iterator<Item = f64> {
    samples.0.iter().filter(|it| it.metric == "podpmu.coverage").map(|it| it.value)
}

fn pin(count: usize) -> Vec<Counter> {
    let pin = |_| {
        Builder::new(Hardware::INSTRUCTIONS)
            .any_pid()
            .one_cpu(0)
            .pinned(true)
            .enabled(true)
            .build()
            .unwrap()
    };
    (0..count).map(pin).collect()
}

fn two_competing_loops(backend: &str) -> String {
    let cgroups = cgroups_in_a_guest();
    let containers = [(Cgroups::container(0), 3), (Cgroups::container(1), 2)];
    containers.iter().for_each(|it| drop(cgroups.make(&it.0.0)));
    let spec = "{interval: 1s, counters: {sets: [os, ipc], events: ['Instructions:U']}}";
    let mut agent = Agent::counting(&cgroups, spec, backend);
    let loops =
        containers.each_ref().map(|((path, _), length)| start_loop(&cgroups, path, *length));
    loops.into_iter().for_each(|mut it| assert!(it.wait().success()));
    let samples = agent.finish();
    for ((_, id), length) in &containers {
        let own = samples.with("container.id", id);
        let [user, all] =
            ["user", ""].map(|mode| own.event("instructions").with("mode", mode).total());
        assert_close(backend, user, *length as f64 * ARGUMENT, 0.1);
        // Each instruction takes a nanosecond, which is also a cycle.
        assert!(all > user);
        assert_close("cycles", own.event("cycles").total(), all, 1.0);
        assert_close("seconds", own.event("cpu_clock").total(), all / 1e9, 1.0);
    }
    agent.log()
}

#[test]
#[ignore = "needs the arm64 guest"]
fn both_back_ends_count_two_competing_loops() {
    assert_eq!(two_competing_loops("bpf"), "");
    two_competing_loops("cgroup");
}

#[test]
#[ignore = "needs the arm64 guest"]
fn constant_switching_is_not_mistaken_for_multiplexing() {
    let [bpf, cgroup] = BACKENDS.map(|backend| {
        let cgroups = cgroups_in_a_guest();
        let [_, peer] = ["a", "b"].map(|it| cgroups.make(it));
        let spec = "{interval: 1s, counters: {sets: [os], events: ['instructions:u']}}";
        let mut agent = Agent::counting(&cgroups, spec, backend);
        cgroups.run("a", &["ping-pong", peer.to_str().unwrap(), "5000"]);
        let samples = agent.finish().filter(|it| it.get("cgroup").ends_with("/a"));
        assert!(coverage(&samples).all(|it| it == 1.0), "{backend}");
        samples.event("instructions").total()
    });
    assert_close("instructions", cgroup, bpf, 0.5);
}

#[test]
#[ignore = "needs the arm64 guest with --icount 1"]
fn two_cycles_an_instruction_give_an_ipc_of_a_half() {
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        cgroups.make("a");
        let mut agent =
            Agent::counting(&cgroups, "{interval: 1s, counters: {sets: [ipc]}}", backend);
        assert!(start_loop(&cgroups, "a", 1).wait().success());
        let samples = agent.finish();
        assert_close(
            backend,
            samples.event("instructions").total() / samples.event("cycles").total(),
            0.5,
            1.0,
        );
    }
}

#[test]
#[ignore = "needs the arm64 guest on Linux 6.12.122"]
fn without_the_helper_hardware_events_fall_back_and_say_why() {
    let log = two_competing_loops("auto");
    assert!(log.lines().count() == 1 && log.contains("lacks bpf_perf_event_read_value"), "{log}");
}

#[test]
#[ignore = "needs the arm64 guest"]
fn fourteen_multiplexed_events_scale_and_a_neighbour_still_counts() {
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        cgroups.make("a");
        let mut agent = Agent::counting(
            &cgroups,
            &format!("{{interval: 1s, counters: {{custom: [{}]}}}}", clones(14)),
            backend,
        );
        // As `perf stat COMMAND` does, it follows a child from its exec.
        let mut neighbour = Builder::new(Hardware::INSTRUCTIONS)
            .inherit(true)
            .enable_on_exec(true)
            .build()
            .unwrap();
        assert!(start_loop(&cgroups, "a", 10).wait().success());
        let theirs = neighbour.read_count_and_time().unwrap();
        assert!(theirs.time_running > theirs.time_enabled / 2, "{backend}: {theirs:?}");

        let samples = agent.finish();
        for name in (0..14).map(|n| format!("e{n}")) {
            assert_close(
                &format!("{backend} {name}"),
                samples.event("events").with("event", &name).total(),
                10.0 * ARGUMENT,
                5.0,
            );
            assert!(
                coverage(&samples.with("group", &format!("custom {name}:u")))
                    .any(|it| (0.2..0.6).contains(&it))
            );
        }
    }
}

#[test]
#[ignore = "needs the arm64 guest"]
fn groups_follow_the_counters_that_are_really_free() {
    let spec = "{interval: 1s, counters: {events: ['{instructions,instructions:u,inst_retired,inst_retired:u}']}}";
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        cgroups.make("a");
        let mut pinned = pin(6);
        let mut agent = Agent::start(
            podpmu_tests::agent_command(),
            &cgroups,
            &spec.replace("events", "sets: [os], events"),
            &["--output=json", "--backend", backend],
        );
        agent.await_interval();
        assert!(agent.log().contains("is pinned, by another tool"), "{}", agent.log());
        let _busy = start_loop(&cgroups, "a", 1000);
        // All four have a value in the last interval, with a coverage in this range.
        let counts_with = |agent: &Agent, shares: std::ops::RangeInclusive<f64>| {
            let last = agent.last_interval();
            last.filter(|it| it.metric.contains(".events") || it.metric.contains(".instructions"))
                .0
                .len()
                == 4
                && coverage(&last).all(|it| shares.contains(&it))
        };
        pinned.clear();
        until("the agent to try again", || counts_with(&agent, 0.99..=1.0));
        pinned = pin(3);
        until("the group to be split", || {
            agent.log().contains("gets no counter") && counts_with(&agent, 0.1..=0.9)
        });
        drop(pinned);
        assert!(agent.finish().event("instructions").with("mode", "user").total() > ARGUMENT);
    }
}

#[test]
#[ignore = "needs the arm64 guest"]
fn an_event_that_opens_and_counts_nothing_is_reported_and_not_exported() {
    let cgroups = cgroups_in_a_guest();
    cgroups.make("a");
    let spec = "{interval: 1s, counters: {sets: [ipc], custom: [{name: l1d, event: r4, cpuModels: ['0x410fd070']}]}}";
    let mut agent = Agent::counting(&cgroups, spec, "auto");
    assert!(start_loop(&cgroups, "a", 1).wait().success());
    let samples = agent.finish();
    assert!(samples.event("events").is_empty() && samples.event("instructions").total() > ARGUMENT);
    assert!(agent.log().contains("l1d: it has counted nothing"), "{}", agent.log());
}
