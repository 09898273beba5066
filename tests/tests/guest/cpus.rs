//! CPUs that come and go, are isolated, or are many.

use std::collections::BTreeSet;
use std::fs;

use podpmu_tests::{Agent, Cgroups, Process, Samples, agent_command, assert_close, limited_agent};

use crate::{BACKENDS, FAULTS, cgroups_in_a_guest};

fn with_waits() -> String {
    FAULTS.replace("events:", "sets: [contention], events:")
}

fn set_online(cpu: u32, online: bool) {
    fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), if online { "1" } else { "0" })
        .unwrap();
}

#[test]
#[ignore = "needs a guest with 4 CPUs"]
fn hotplug_loses_no_counts() {
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        cgroups.make("a");
        set_online(2, false);
        let mut agent = Agent::counting(&cgroups, &with_waits(), backend);
        let fault_on = |cpu| cgroups.run("a", &[&format!("--cpu={cpu}"), "fault", "10000"]);
        fault_on(3);
        set_online(2, true);
        (0..2).for_each(|_| agent.await_interval());
        fault_on(2);
        // Gone and back while the agent sleeps, with counts that it has not read.
        agent.process.while_stopped(|| {
            fault_on(3);
            set_online(3, false);
            set_online(3, true);
        });
        (0..2).for_each(|_| agent.await_interval());
        let waits = |it: &Samples| it.metric("podpmu.contention.delay");
        let before = waits(&agent.last_interval()).0.pop();
        fault_on(3);
        cgroups.run("a", &["--cpu=3", "nap", "100", "10"]);
        let samples = agent.finish();
        assert_eq!(before.is_some_and(|it| it.value < waits(&samples).total()), backend == "bpf");
        assert_close(backend, samples.event("minor_faults").total(), 40_000.0, 0.1);
        assert!(samples.event("context_switches").total() < 10_000.0);
    }
}

#[test]
#[ignore = "needs a guest with nohz_full=1"]
fn an_isolated_cpu_is_interrupted_only_with_leave() {
    let calls_to_cpu_1 = || {
        let table = fs::read_to_string("/proc/interrupts").unwrap();
        let row = table.lines().find(|row| row.contains("Function call")).unwrap();
        row.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap()
    };
    for (backend, allowed) in BACKENDS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let cgroups = cgroups_in_a_guest();
        let spin =
            |name, cpu| Process::spawn(&mut cgroups.workload(name, &[cpu, "spin", "1000000"]));
        let _busy = [spin("shared", "--cpu=0"), spin("isolated", "--cpu=1")];
        let spec = with_waits().replacen('{', &format!("{{interruptIsolatedCpus: {allowed}, "), 1);
        let mut agent = Agent::counting(&cgroups, &spec, backend);
        agent.await_interval();
        let before = calls_to_cpu_1();
        (0..3).for_each(|_| agent.await_interval());
        assert_eq!(calls_to_cpu_1() > before, allowed, "{backend}");

        let paths = agent.finish().values_of("podpmu.cgroup.path");
        assert_eq!(paths.len(), 1 + usize::from(allowed), "{paths:?}");
        assert!(paths.iter().any(|it| it.ends_with("shared")));
        let log = agent.log();
        let says = ["on the isolated CPUs 1.", "runs on isolated CPUs is left out"]
            .map(|it| log.contains(it));
        assert_eq!(says, [!allowed; 2], "{log}");
    }
}

#[test]
#[ignore = "needs a guest with 64 CPUs"]
fn many_cpus_add_no_series_and_stay_within_the_descriptors() {
    let cgroups = cgroups_in_a_guest();
    (0..3).for_each(|n| drop(cgroups.make(&Cgroups::container(n).0)));
    let spec = "{interval: 1s, counters: {sets: [os], events: [page-faults]}}";
    for (backend, measured) in [("--backend=cgroup", 2), ("--backend=bpf", 3)] {
        let mut agent = Agent::start(
            limited_agent("--descriptors=1024"),
            &cgroups,
            spec,
            &["--output=json", backend],
        );
        agent.await_interval();
        let series: BTreeSet<_> =
            agent.finish().0.into_iter().map(|it| (it.metric, it.attributes)).collect();
        assert_eq!(series.len(), 6 * measured);
        assert_eq!(agent.log().contains("too few file descriptors"), measured < 3);
    }
}

/// The sum that docs/performance.md works out, against the kernel's own account of each map.
#[test]
#[ignore = "needs a guest with 64 CPUs, and Linux 6.4 or newer"]
fn many_cpus_take_the_memory_that_the_maps_sizes_add_up_to() {
    let cgroups = cgroups_in_a_guest();
    (0..1000).for_each(|n| drop(cgroups.make(&Cgroups::container(n).0)));
    // Without a PMU, these make rows as wide as the default policy's.
    let events = "[page-faults, 'page-faults:u', 'minor-faults:u', 'minor-faults:k']";
    let spec = format!("{{interval: 3s, counters: {{sets: [os], events: {events}}}}}");
    let mut agent = Agent::start(agent_command(), &cgroups, &spec, &["--output=table"]);
    agent.await_interval();
    let [maps, resident] =
        [agent.process.map_bytes(), agent.process.resident_bytes()].map(|it| it as f64 / 1024.0);
    let of_maps = |cpus: f64| 1750.0 + 11.7 * cpus;
    assert_close("the maps' KiB", maps, of_maps(64.0), 3.0);
    println!("resident: {resident} KiB");
    assert!(resident + of_maps(256.0) + 10.0 * 256.0 < 64.0 * 1024.0);
}
