//! Each kernel, cgroup version and level of paranoia.

use podpmu_tests::{Agent, Cgroups, assert_close, limited_agent};

use crate::{BACKENDS, FAULTS, cgroups_in_a_guest};

#[test]
#[ignore = "needs a guest"]
fn both_back_ends_count_each_container_with_what_is_nested_in_it() {
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        let [(old, old_id), (brief, brief_id)] = [0, 1].map(Cgroups::container);
        cgroups.make(&old);
        let mut agent = Agent::counting(&cgroups, FAULTS, backend);
        cgroups.run(&format!("{old}/a/b"), &["fault", "20000"]);
        cgroups.run(&brief, &["fault", "10000"]);
        cgroups.remove(&brief);
        let samples = agent.finish();
        let total = |id, event| samples.with("container.id", id).event(event).total();
        assert_close(backend, total(&old_id, "minor_faults"), 20_000.0, 0.5);
        assert!(total(&old_id, "cpu_clock") > 0.0 && total(&old_id, "context_switches") > 0.0);
        if backend == "bpf" {
            assert_close("the brief one", total(&brief_id, "minor_faults"), 10_000.0, 1.0);
            assert_eq!(agent.log(), "");
        }
    }
}

#[test]
#[ignore = "needs a guest"]
fn counters_past_those_that_the_meter_has_unrolled_count_too() {
    let cgroups = cgroups_in_a_guest();
    cgroups.make("a");
    let events =
        ["cpu-migrations", "major-faults", "alignment-faults", "minor-faults", "page-faults"]
            .map(|it| format!("'{it}', '{it}:u', '{it}:k'"));
    let spec = format!("{{interval: 1s, counters: {{events: [{}]}}}}", events.join(","));
    let mut agent = Agent::counting(&cgroups, &spec, "bpf");
    cgroups.run("a", &["fault", "20000"]);
    let samples = agent.finish().with("mode", "user");
    for event in ["minor_faults", "page_faults"] {
        assert_close(event, samples.event(event).total(), 20_000.0, 1.0);
    }
}

#[test]
#[ignore = "needs a guest"]
fn debians_paranoia_takes_sys_admin() {
    let cgroups = cgroups_in_a_guest();
    assert_eq!(std::fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap(), "3\n");
    cgroups.make("a");
    let start = |capabilities| {
        Agent::start(limited_agent(capabilities), &cgroups, FAULTS, &["--output=json"])
    };

    let mut without = start("--capabilities=PERFMON,BPF");
    assert!(!without.process.wait().success());
    let log = without.log();
    assert!(log.lines().count() == 1 && log.contains("takes CAP_SYS_ADMIN"), "{log}");

    // Linux 5.10 counts BPF maps as locked memory.
    let mut with = start("--capabilities=PERFMON,BPF,SYS_ADMIN,SYS_RESOURCE");
    with.await_interval();
    cgroups.run("a", &["fault", "10000"]);
    assert_close("faults", with.finish().event("minor_faults").total(), 10_000.0, 1.0);
    assert_eq!(with.log(), "");
}
