//! Waits for a CPU, against the scheduler's own account of each thread.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use podpmu_tests::{Agent, Cgroups, CpuLimit, Process, Samples, assert_close};

const SPEC: &str = "{interval: 1s, counters: {sets: [contention]}}";
const FOR_EVER: &str = "600000";

fn spinner(cgroups: &Cgroups, path: &str, cpu: &str) -> Process {
    Process::spawn(&mut cgroups.workload(path, &["--cpu", cpu, "spin", FOR_EVER]))
}

/// One container's samples, after a while in which it had these processes.
struct Outcome {
    samples: Samples,
    /// What the scheduler says that they have waited, throttled or not.
    run_delay: f64,
}

impl Outcome {
    fn of(mut agent: Agent, container: usize, processes: Vec<Process>) -> Self {
        (0..2).for_each(|_| agent.await_interval());
        let run_delay = processes.into_iter().map(|it| it.waited_seconds()).sum();
        Self {
            samples: agent.finish().with("container.id", &Cgroups::container(container).1),
            run_delay,
        }
    }

    fn wait(&self, by: &str) -> f64 {
        let waits = self.samples.metric("podpmu.contention.wait").with("by", by);
        let suspects = waits.values_of("suspect.k8s.pod.uid");
        match by {
            "pod" => suspects.iter().map(|it| waits.with("suspect.k8s.pod.uid", it).total()).sum(),
            _ => waits.total(),
        }
    }

    fn wait_for(&self, pod: usize) -> Option<f64> {
        let samples = self.samples.with("suspect.k8s.pod.uid", &Cgroups::pod_uid(pod));
        (!samples.is_empty()).then(|| samples.total())
    }

    fn all_waits(&self) -> f64 {
        ["pod", "self", "system", "rest"].map(|it| self.wait(it)).iter().sum()
    }

    fn throttled(&self) -> f64 {
        self.samples.metric("podpmu.contention.throttled").total()
    }
}

fn stage(containers: usize) -> (Cgroups, Vec<String>, Agent) {
    let cgroups = Cgroups::create();
    let paths = Vec::from_iter((0..containers).map(|it| Cgroups::container(it).0));
    paths.iter().for_each(|it| drop(cgroups.make(it)));
    let agent = Agent::counting(&cgroups, SPEC, "bpf");
    (cgroups, paths, agent)
}

#[test]
#[ignore = "needs root"]
fn each_who_had_the_cpu_gets_its_share_and_one_on_another_cpu_none() {
    let (cgroups, paths, agent) = stage(4);
    let nested = format!("{}/inner/most", paths[2]);
    let _others = [(&paths[1], "0"), (&paths[1], "0"), (&nested, "0"), (&paths[3], "1")]
        .map(|(path, cpu)| spinner(&cgroups, path, cpu));
    let outcome = Outcome::of(agent, 0, vec![spinner(&cgroups, &paths[0], "0")]);
    assert_close("all waits", outcome.all_waits(), outcome.run_delay, 10.0);
    assert_close(
        "two threads against one",
        outcome.wait_for(1).unwrap(),
        2.0 * outcome.wait_for(2).unwrap(),
        10.0,
    );
    assert_eq!((outcome.wait_for(3), outcome.wait("self"), outcome.throttled()), (None, 0.0, 0.0));
    let switches = outcome.samples.metric("podpmu.contention.delay").total();
    assert!((20.0..20_000.0).contains(&switches), "{switches}");
}

#[test]
#[ignore = "needs root"]
fn a_sleeper_waits_from_its_wake_up_and_a_pods_own_threads_are_no_neighbours() {
    let (cgroups, paths, agent) = stage(1);
    let sidecar = paths[0].replace(&Cgroups::container(0).1, &Cgroups::container(1).1);
    let _own = [&sidecar; 3].map(|it| spinner(&cgroups, it, "0"));
    let napper =
        Process::spawn(&mut cgroups.workload(&paths[0], &["--cpu=0", "nap", "2000", "999999"]));
    let outcome = Outcome::of(agent, 0, vec![napper]);
    assert_close("all waits", outcome.all_waits(), outcome.run_delay, 10.0);
    assert!(outcome.wait("self") > 0.1 && outcome.wait("pod") == 0.0);
}

#[test]
#[ignore = "needs root"]
fn a_thread_that_is_moved_while_it_waits_blames_the_cpu_that_it_left() {
    let (cgroups, paths, mut agent) = stage(2);
    let victim = spinner(&cgroups, &paths[0], "1");
    victim.await_cgroup(&paths[0]);
    let hog =
        Process::spawn(&mut cgroups.workload(&paths[1], &["--cpu=1", "--realtime", "spin", "800"]));
    hog.await_cgroup(&paths[1]);
    // A thread is known by the cgroup that it was in when it got the CPU.
    hog.while_stopped(|| sleep(Duration::from_millis(50)));
    sleep(Duration::from_millis(300));
    victim.pin(0);
    agent.await_interval();
    let outcome = Outcome::of(agent, 0, vec![victim]);
    assert!(outcome.wait_for(1).unwrap() > 0.2);
    assert_close("all waits", outcome.all_waits(), outcome.run_delay, 15.0);
}

#[test]
#[ignore = "needs root"]
fn a_limit_on_the_container_or_on_its_pod_is_not_the_neighbours_fault() {
    for is_on_pod in [false, true] {
        let (cgroups, paths, agent) = stage(2);
        let limited = Path::new(&paths[0]).ancestors().nth(is_on_pod.into()).unwrap();
        let limit = CpuLimit::set(&cgroups, limited, 10);
        let _hog = spinner(&cgroups, &paths[1], "0");
        let victim = spinner(&cgroups, &paths[0], "0");
        limit.hold(&victim, &paths[0]);
        let outcome = Outcome::of(agent, 0, vec![victim]);
        // While it may run, it shares the CPU evenly: a tenth of the time running, and a tenth waiting.
        let ran = outcome.samples.event("cpu_clock").total();
        println!("ran {ran}, waited {}, throttled {}", outcome.all_waits(), outcome.throttled());
        assert!(outcome.wait_for(1).unwrap() < 1.5 * ran && outcome.throttled() > 4.0 * ran);
    }
}

#[test]
#[ignore = "needs root"]
fn without_bpf_it_is_absent_and_the_log_says_why() {
    let cgroups = Cgroups::create();
    let _process = cgroups.sleeper("a");
    let mut agent = Agent::counting(&cgroups, SPEC, "cgroup");
    assert!(agent.finish().filter(|it| it.metric.contains("contention")).is_empty());
    assert!(
        agent.log().contains("set contention: the cgroup back end was asked for"),
        "{}",
        agent.log()
    );
}
