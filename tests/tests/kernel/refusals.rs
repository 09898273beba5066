//! Missing privileges, hardware and descriptors.

use std::process::Command;

use podpmu_pmu::privileges::{Needs, keep_only};
use podpmu_tests::{Agent, Cgroups, Resctrl, agent_command, limited_agent, paranoid};
use rustix::thread::CapabilitySet;
use serde_json::Value;

use crate::OS;

#[test]
#[ignore = "needs root"]
fn without_privileges_there_is_one_message_with_the_remedy() {
    let cgroups = Cgroups::create();
    let mut agent = Agent::start(
        limited_agent("--capabilities=none"),
        &cgroups,
        OS,
        &["--output=table", "--count=1"],
    );
    // At 0 and below, anyone may count.
    assert_eq!(agent.process.wait().success(), paranoid() <= 0);
    let log = agent.log();
    assert!(log.lines().count() == 1 && log.contains("Run as root"), "{log}");
}

#[test]
#[ignore = "needs root"]
fn when_bpf_is_refused_the_cgroup_back_end_counts_and_says_why() {
    let cgroups = Cgroups::create();
    cgroups.make("a");
    let mut agent =
        Agent::start(limited_agent("--capabilities=PERFMON"), &cgroups, OS, &["--output=json"]);
    if paranoid() > 2 {
        assert!(!agent.process.wait().success() && agent.log().contains("SYS_ADMIN"));
        return;
    }
    agent.await_interval();
    cgroups.run("a", &["fault", "1000"]);
    assert!(agent.finish().event("minor_faults").total() >= 1000.0);
    assert!(
        agent.log().lines().count() == 1 && agent.log().contains("lacks CAP_BPF"),
        "{}",
        agent.log()
    );

    let mut forced = Agent::start(
        limited_agent("--capabilities=PERFMON"),
        &cgroups,
        OS,
        &["--output=json", "--backend=bpf"],
    );
    assert!(!forced.process.wait().success() && forced.log().contains("lacks CAP_BPF"));
}

#[test]
#[ignore = "needs root"]
fn only_the_capabilities_that_this_machine_needs_are_kept() {
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(4, &[0]));
    let with_resctrl = format!("--resctrl-root={}", resctrl.path().display());
    let mut always = CapabilitySet::PERFMON | CapabilitySet::DAC_READ_SEARCH;
    always.set(CapabilitySet::SYS_ADMIN, paranoid() > 2);
    for (arguments, more) in [
        (["--backend=cgroup", "--resctrl-root=/nonexistent"], CapabilitySet::empty()),
        (["--backend=auto", &with_resctrl], CapabilitySet::BPF | CapabilitySet::DAC_OVERRIDE),
    ] {
        let mut agent =
            Agent::start(agent_command(), &cgroups, OS, &[&arguments[..], &["-ojson"]].concat());
        agent.await_interval();
        let status = std::fs::read_to_string(agent.process.proc("status")).unwrap();
        let permitted = status.lines().find_map(|line| line.strip_prefix("CapPrm:\t")).unwrap();
        let permitted =
            CapabilitySet::from_bits_retain(u64::from_str_radix(permitted, 16).unwrap());
        assert_eq!(permitted, always | more);
    }
}

#[test]
#[ignore = "needs root"]
fn the_agent_cannot_write_to_a_cgroup_that_is_mounted_writable() {
    let (cgroups, resctrl) = (Cgroups::create(), tempfile::tempdir().unwrap());
    let write = || {
        let procs = std::fs::File::options().write(true).open(cgroups.root.join("cgroup.procs"));
        [procs.is_ok(), std::fs::write(resctrl.path().join("tasks"), "").is_ok()]
    };
    assert_eq!(write(), [true, true]);
    // The limits belong to a thread.
    let confined = std::thread::scope(|scope| {
        let thread = scope.spawn(|| {
            keep_only(&Needs { bpf: true, profiling: false, resctrl: Some(resctrl.path()) })
                .unwrap();
            write()
        });
        thread.join().unwrap()
    });
    assert_eq!(confined, [false, true], "this kernel may lack Landlock");
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_counted_is_absent_and_explained() {
    let oracle =
        Command::new("perf").args(["stat", "-x,", "-e", "instructions", "true"]).output().unwrap();
    let has_pmu = !String::from_utf8_lossy(&oracle.stderr).contains("not supported");
    let cgroups = Cgroups::create();
    cgroups.make("a");
    let mut agent = Agent::counting(
        &cgroups,
        "{interval: 1s, counters: {sets: [os, ipc], events: [minor-fault]}}",
        "auto",
    );
    cgroups.run("a", &["spin", "50"]);
    let (samples, log) = (agent.finish(), agent.log());
    assert!(samples.event("cpu_clock").total() > 0.04);
    assert_eq!(samples.event("instructions").is_empty(), !has_pmu);
    assert_eq!(log.contains("instructions (set ipc)"), !has_pmu, "{log}");
    assert!(log.contains("nearest known names are: minor-faults"), "{log}");

    let doctor = agent_command().args(["doctor", "-o", "json"]).output().unwrap();
    let findings: Value = serde_json::from_slice(&doctor.stdout).unwrap();
    let check =
        |name| findings["checks"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert!(
        doctor.status.success()
            && check("set os")["ok"] == true
            && check("bpf back end")["ok"] == true
    );
    assert_eq!(check("set ipc")["gaps"][0]["remedy"].is_string(), !has_pmu);
}

#[test]
#[ignore = "needs root"]
fn the_cgroup_back_end_serves_whom_its_descriptors_allow() {
    let cgroups = Cgroups::create();
    (0..3).for_each(|n| drop(cgroups.make(&Cgroups::container(n).0)));
    let for_one = 5 * std::thread::available_parallelism().unwrap().get();
    let command = limited_agent(&format!("--descriptors={}", 128 + 2 * for_one + 1));
    let mut agent = Agent::start(command, &cgroups, OS, &["--output=json", "--backend=cgroup"]);
    agent.await_interval();
    assert_eq!(agent.finish().values_of("container.id").len(), 2);
    assert!(agent.log().contains("too few file descriptors"), "{}", agent.log());
}
