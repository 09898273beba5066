//! Containers that come, go, nest and trade tasks.

use std::fs;

use podpmu_tests::{Agent, Cgroups, Process, Samples, agent_command, assert_close, until};
use rustix::process::Signal;

use crate::{BACKENDS, OS};

/// What a workload's own start and exit can add to the faults that it is asked for.
const OWN_FAULTS: f64 = 40.0;

#[track_caller]
fn assert_faults(samples: &Samples, pages: usize, processes: usize) {
    let extra = samples.event("minor_faults").total() - pages as f64;
    assert!(
        (0.0..OWN_FAULTS * processes as f64).contains(&extra),
        "{extra} more faults than {pages}"
    );
}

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

/// More are alive at once than the first meter has slots for, and then those slots are reused.
#[test]
#[ignore = "needs root"]
fn under_churn_each_container_gets_its_own_counts_and_all_is_freed() {
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let mut agent = Agent::counting(&cgroups, OS, backend);
        let descriptors = agent.process.descriptors();
        let pages = |n| 50 * (1 + n % 7);
        for wave in [0..300, 300..400] {
            for n in wave.clone() {
                cgroups.make(&Cgroups::container(n).0);
                // Only the bpf back end counts a container before the agent has seen it.
                if backend == "bpf" {
                    cgroups.run(&Cgroups::container(n).0, &["fault", &pages(n).to_string()]);
                    // Each takes two of the 128 slots that are ready between two wake-ups.
                    (n % 60 == 59).then(|| agent.await_interval());
                }
            }
            (0..2).for_each(|_| agent.await_interval());
            for n in wave.filter(|_| backend == "cgroup") {
                cgroups.run(&Cgroups::container(n).0, &["fault", &pages(n).to_string()]);
            }
            cgroups.remove("kubepods");
        }
        until("descriptors to be closed", || agent.process.descriptors() == descriptors);
        let samples = agent.finish().event("minor_faults");
        (0..400).for_each(|n| {
            assert_faults(&samples.with("container.id", &Cgroups::container(n).1), pages(n), 1)
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_burst_that_overflows_the_kernels_notices_is_still_found() {
    let cgroups = Cgroups::create();
    let mut agent =
        Agent::counting(&cgroups, "{interval: 1s, counters: {events: [minor-faults]}}", "bpf");
    agent.process.signal(Signal::STOP);
    (0..1000).for_each(|n| drop(cgroups.make(&Cgroups::container(n).0)));
    agent.process.signal(Signal::CONT);
    (0..2).for_each(|_| agent.await_interval());
    let (path, id) = Cgroups::container(999);
    cgroups.run(&path, &["fault", "1000"]);
    let samples = agent.finish();
    assert_eq!(samples.values_of("container.id").len(), 1000);
    assert_faults(&samples.with("container.id", &id), 1000, 1);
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
