//! Counts between two markers.

use podpmu_tests::{Agent, Cgroups, Process, Samples, assert_close, program, until};

const MARKERS: &str = "start: {symbol: 'workload::memory::region_begin'}, end: {symbol: 'workload::memory::region_end', binary: workload}";

fn watching(cgroups: &Cgroups, region: &str) -> Agent {
    let spec = format!(
        "{{interval: 1s, counters: {{events: [minor-faults, cs, cpu-clock]}}, regions: [{{name: query, {region}}}]}}"
    );
    Agent::counting(cgroups, &spec, "bpf")
}

fn await_markers(agent: &Agent) {
    until("the markers", || {
        assert!(!agent.log().contains("region query"), "{}", agent.log());
        !agent.last_interval().metric("podpmu.region.calls").is_empty()
    });
}

fn total(samples: &Samples, name: &str) -> f64 {
    samples.metric(&format!("podpmu.region.{name}")).with("region", "query").total()
}

/// How many pages of its program a process has its own copy of, as it gets for a breakpoint.
fn patched_kilobytes(process: &Process) -> u64 {
    let maps = std::fs::read_to_string(process.proc("smaps")).unwrap();
    let mut code = maps.lines().skip_while(|it| !(it.contains("r-xp") && it.ends_with("workload")));
    code.find_map(|it| it.strip_prefix("Anonymous:"))
        .unwrap()
        .trim_end_matches("kB")
        .trim()
        .parse()
        .unwrap()
}

#[test]
#[ignore = "needs root"]
fn a_call_has_its_own_faults_through_sleeps_and_migrations_and_other_pods_are_untouched() {
    let (cgroups, outside) = (Cgroups::create(), Cgroups::create());
    let [mut selected, mut other] = [&cgroups, &outside]
        .map(|it| Process::piped(&mut it.workload("a", &["--realtime", "regions", "100"])));
    selected.order("1");
    let mut agent = watching(&cgroups, MARKERS);
    await_markers(&agent);
    for order in ["end", "start", "500", "start"] {
        selected.order(order);
    }
    other.order("10");
    assert!(patched_kilobytes(&selected) > 0 && patched_kilobytes(&other) == 0);
    drop(selected);

    let samples = agent.finish();
    let calls = total(&samples, "calls");
    assert!(calls > 450.0 && calls + total(&samples, "skipped") == 500.0, "{calls}");
    assert_close("faults a call", total(&samples, "minor_faults") / calls, 100.0, 0.02);
    assert!(
        samples.event("minor_faults").total() > 2.0 * 100.0 * calls,
        "the other thread did not fault"
    );
    assert!((1.0..5.0).contains(&(total(&samples, "context_switches") / calls)));
    assert!(
        total(&samples, "cpu_clock") > 0.0
            && total(&samples, "cpu_clock") < samples.event("cpu_clock").total()
    );
    let unmatched = ["start", "end"].map(|it| total(&samples.with("marker", it), "unmatched"));
    assert_eq!(unmatched, [2.0, 1.0]);
}

#[test]
#[ignore = "needs root"]
fn a_marker_that_is_hit_too_often_is_taken_out() {
    let cgroups = Cgroups::create();
    let mut agent = watching(&cgroups, &format!("{MARKERS}, maxCallsPerSecond: 1000"));
    let mut process = Process::piped(&mut cgroups.workload("a", &["regions", "0"]));
    await_markers(&agent);
    let attached = agent.process.perf_events();
    process.order("900");
    agent.await_interval();
    agent.await_interval();
    assert_eq!(agent.process.perf_events(), attached);
    process.order("5000");
    until("the word", || agent.log().contains("more than 1000 times in a second"));
    until("the markers to go", || agent.process.perf_events() == attached - 2);
    process.order("100000");
    assert!(total(&agent.finish(), "calls") <= 5900.0);
}

#[test]
#[ignore = "needs root"]
fn a_stripped_go_program_takes_markers_and_a_missing_function_is_named() {
    let cgroups = Cgroups::create();
    let mut go = Process::spawn(&mut cgroups.exec("go", &program("split-go"), &["9999"]));
    let _c = Process::spawn(&mut cgroups.exec("c", &program("split-c"), &["9999"]));
    let mut agent = watching(&cgroups, "start: {symbol: main.hot}, end: {symbol: main.cold}");
    until("the word", || agent.log().contains("no process has the function \"main.hot\""));
    assert!(go.0.try_wait().unwrap().is_none());
    let samples = agent.finish();
    assert!(total(&samples, "calls") > 10.0);
    assert!(
        samples
            .metric("podpmu.region.calls")
            .values_of("cgroup")
            .iter()
            .all(|it| it.ends_with("/go"))
    );
}
