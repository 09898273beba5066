//! Containers that come, go, nest and trade tasks.

use std::fs;

use podpmu_tests::{Agent, Cgroups, Process, agent_command, assert_close, until};
use rustix::process::Signal;

use crate::{BACKENDS, OS, assert_faults};

#[test]
#[ignore = "needs root"]
fn a_container_that_the_agent_never_saw_alive_is_counted_whole() {
    let cgroups = Cgroups::create();
    let mut agent = Agent::counting(&cgroups, OS, "bpf");
    let (path, id) = Cgroups::container(0);

    agent.process.signal(Signal::STOP);
    cgroups.run(&path, &["spin", "200"]);
    cgroups.run(&format!("{path}/nested/deeper"), &["fault", "5000"]);
    let seconds = cgroups.cpu_seconds(&path);
    cgroups.remove("kubepods");
    agent.process.signal(Signal::CONT);

    let samples = agent.finish();
    assert_eq!(samples.values_of("container.id"), [id].into());
    assert_eq!(samples.values_of("k8s.pod.uid"), [Cgroups::pod_uid(0)].into());
    assert_close("cpu-clock", samples.event("cpu_clock").total(), seconds, 10.0);
    assert_faults(&samples, 5000, 2);
}

#[test]
#[ignore = "needs root"]
fn nested_cgroups_belong_to_their_container_at_any_depth() {
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let (path, id) = Cgroups::container(0);
        cgroups.make(&format!("{path}/old"));
        let mut agent = Agent::counting(&cgroups, OS, backend);
        for below in ["old".into(), "d/".repeat(60), Cgroups::container(1).0] {
            cgroups.run(&format!("{path}/{below}"), &["fault", "1000"]);
        }
        let samples = agent.finish();
        assert_eq!(samples.values_of("service.instance.id"), [id].into());
        assert_faults(&samples, 3000, 3);
    }
}

#[test]
#[ignore = "needs root"]
fn other_cgroups_go_by_path_and_include_their_descendants() {
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        cgroups.make("system.slice/a.service");
        let mut agent = Agent::counting(&cgroups, OS, backend);
        cgroups.make("system.slice/b.service");
        agent.await_interval();
        cgroups.run("system.slice/a.service", &["fault", "1000"]);
        cgroups.run("system.slice/b.service", &["fault", "2000"]);
        cgroups.remove("system.slice/a.service");
        let samples = agent.finish();
        for (path, pages) in [
            ("system.slice/a.service", 1000),
            ("system.slice/b.service", 2000),
            ("system.slice", 3000),
        ] {
            assert_faults(
                &samples.with("podpmu.cgroup.path", &format!("/{}", cgroups.perf_name(path))),
                pages,
                2,
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_container_with_two_cgroups_is_one_series_and_a_pause_container_none() {
    let (cgroups, folder) = (Cgroups::create(), tempfile::tempdir().unwrap());
    let (path, id) = Cgroups::container(0);
    let twin = path.replace("burstable/", "");
    cgroups.make(&path);
    cgroups.make(&twin);
    let pause = folder.path().join("pause");
    std::os::unix::fs::symlink("/bin/sleep", &pause).unwrap();
    let sandbox = Process::spawn(
        &mut cgroups.workload(&Cgroups::container(1).0, &["exec", pause.to_str().unwrap(), "600"]),
    );
    until("the exec", || fs::read_to_string(sandbox.proc("comm")).unwrap() == "pause\n");

    let mut agent = Agent::counting(&cgroups, OS, "bpf");
    [path, twin].iter().for_each(|path| cgroups.run(path, &["fault", "1000"]));
    let samples = agent.finish();
    assert_eq!(samples.values_of("container.id"), [id].into());
    assert_faults(&samples, 2000, 2);
}

#[test]
#[ignore = "needs root"]
fn a_task_that_joins_a_container_brings_no_time_with_it() {
    let cgroups = Cgroups::create();
    let (path, id) = Cgroups::container(0);
    let to = cgroups.make(&path);
    let mut agent = Agent::counting(&cgroups, OS, "bpf");
    cgroups.run("kubepods", &["hop", "700", to.to_str().unwrap(), "100"]);
    let seconds = agent.finish().with("container.id", &id).event("cpu_clock").total();
    assert_close("cpu-clock", seconds, cgroups.cpu_seconds(&path), 15.0);
}

#[test]
#[ignore = "needs root"]
fn a_running_task_that_is_moved_takes_its_later_time_along() {
    let cgroups = Cgroups::create();
    let containers = [0, 1].map(Cgroups::container);
    containers.iter().for_each(|(path, _)| drop(cgroups.make(path)));
    let mut agent = Agent::counting(&cgroups, OS, "bpf");
    let mut spinner =
        Process::spawn(&mut cgroups.workload(&containers[0].0, &["--realtime", "spin", "1500"]));
    until("some work", || cgroups.cpu_seconds(&containers[0].0) > 0.5);
    fs::write(cgroups.make(&containers[1].0).join("cgroup.procs"), spinner.0.id().to_string())
        .unwrap();
    spinner.wait();
    let samples = agent.finish();
    for (path, id) in containers {
        assert_close(
            "cpu-clock",
            samples.with("container.id", &id).event("cpu_clock").total(),
            cgroups.cpu_seconds(&path),
            10.0,
        );
    }
}

/// Where the mover is not the task itself, its CPU hears of the move only from the agent.
#[test]
#[ignore = "needs root"]
fn while_the_agent_sleeps_a_moved_task_is_charged_wrongly_until_its_next_switch_only() {
    let cgroups = Cgroups::create();
    let [(from, old), (to, new)] = [0, 1].map(Cgroups::container);
    let procs = cgroups.make(&to).join("cgroup.procs");
    let mut agent = Agent::counting(&cgroups, OS, "bpf");
    agent.process.while_stopped(|| {
        let mut napper =
            Process::spawn(&mut cgroups.workload(&from, &["--realtime", "nap", "20000", "30"]));
        until("some work", || cgroups.cpu_seconds(&from) > 0.2);
        fs::write(&procs, napper.0.id().to_string()).unwrap();
        napper.wait();
    });
    let samples = agent.finish().event("cpu_clock");
    let [too_much, too_little] = [(from, old), (to, new)]
        .map(|(path, id)| samples.with("container.id", &id).total() - cgroups.cpu_seconds(&path));
    assert!(too_much < 0.03 && too_little > -0.03, "{too_much}, {too_little}");
}

#[test]
#[ignore = "needs root"]
fn count_prints_that_many_tables() {
    let cgroups = Cgroups::create();
    cgroups.make("idle\u{1b}[2J");
    let mut agent = Agent::start(agent_command(), &cgroups, OS, &["--output=table", "--count=2"]);
    assert!(agent.process.wait().success());
    assert_eq!(agent.output().matches("cpu-clock/s").count(), 2);
    assert_eq!(agent.output().matches("/idle\\u{1b}[2J ").count(), 2);
}
