//! Tracepoints, modes, and sharing the machine.

use std::process::Command;

use podpmu_tests::{Agent, Cgroups, agent_command, assert_close, until};

use crate::{BACKENDS, OS};

/// The agent in a mount namespace of its own, which has tracefs.
fn with_tracefs() -> Command {
    let script = r#"mountpoint -q /sys/kernel/tracing || mount -t tracefs tracefs /sys/kernel/tracing; exec "$@""#;
    let mut command = Command::new("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(agent_command().get_program());
    command
}

#[test]
#[ignore = "needs root"]
fn tracepoints_and_modes_count_known_work() {
    let spec = "{interval: 1s, counters: {sets: [kernel], events: ['RAW_syscalls:sys_e?it', '{minor-faults}:u', 'minor-faults:k']}}";
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let [(faults, faults_id), (calls, calls_id)] = [0, 1].map(Cgroups::container);
        [&faults, &calls].iter().for_each(|it| drop(cgroups.make(it)));
        let mut agent =
            Agent::start(with_tracefs(), &cgroups, spec, &["--output=json", "--backend", backend]);
        agent.await_interval();
        cgroups.run(&faults, &["fault", "50000"]);
        cgroups.run(
            &calls,
            &["exec", "dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000", "status=none"],
        );
        let samples = agent.finish();
        let [faults, calls] = [faults_id, calls_id].map(|id| samples.with("container.id", &id));
        assert_close(
            "user faults",
            faults.event("minor_faults").with("mode", "user").total(),
            50_000.0,
            0.1,
        );
        assert!(faults.event("minor_faults").with("mode", "kernel").total() < 50.0);
        assert_close("pages", faults.event("page_allocations").total(), 50_000.0, 1.0);
        assert_close("calls", calls.event("system_calls").total(), 200_000.0, 0.5);
        assert_close(
            "returns",
            calls.with("event", "raw_syscalls:sys_exit").total(),
            200_000.0,
            0.1,
        );
    }
}

#[test]
#[ignore = "needs root"]
fn only_one_agent_counts_a_cgroup() {
    let cgroups = Cgroups::create();
    let mut first = Agent::counting(&cgroups, OS, "auto");
    let policy = podpmu_tests::policy_file(OS);
    let second = |root| {
        let mut agent = agent_command();
        agent.args(["run", "--output=json", "--count=1", "--policy"]).arg(policy.path());
        agent.arg("--cgroup-root").arg(cgroups.make(root)).output().unwrap()
    };
    for output in ["", "below"].map(second) {
        assert!(
            !output.status.success()
                && String::from_utf8_lossy(&output.stderr).contains("another podpmu agent")
        );
    }
    first.finish();
    assert!(second("").status.success());
}

#[test]
#[ignore = "needs root"]
fn an_expired_policy_releases_its_counters_and_keeps_its_last_counts() {
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        cgroups.make("a");
        let end = Command::new("date")
            .args(["--iso-8601=seconds", "--date=4 seconds"])
            .output()
            .unwrap()
            .stdout;
        let spec = OS.replacen(
            '{',
            &format!("{{expiresAt: '{}', ", String::from_utf8_lossy(&end).trim()),
            1,
        );
        let mut agent = Agent::counting(&cgroups, &spec, backend);
        cgroups.run("a", &["fault", "10000"]);
        assert!(agent.process.perf_events() > 0);
        until("the counters to be released", || agent.process.perf_events() == 0);
        cgroups.run("a", &["fault", "10000"]);
        assert_close("faults", agent.finish().event("minor_faults").total(), 10_000.0, 1.0);
        assert!(agent.log().contains("the policy has expired"));
    }
}
