//! Waits on the kernels that throttle a whole run queue, where newer ones throttle each thread.

use std::path::Path;

use podpmu_tests::{Agent, Cgroups, CpuLimit, Process, assert_close};

use crate::cgroups_in_a_guest;

#[test]
#[ignore = "needs a guest"]
fn a_neighbour_is_blamed_and_a_limit_is_not() {
    let cgroups = cgroups_in_a_guest();
    let [victim, hog, limited] = [0, 1, 2].map(Cgroups::container);
    [&victim, &hog, &limited].iter().for_each(|it| drop(cgroups.make(&it.0)));
    let limit = CpuLimit::set(&cgroups, Path::new(&limited.0).parent().unwrap(), 10);
    let mut agent =
        Agent::counting(&cgroups, "{interval: 1s, counters: {sets: [contention]}}", "bpf");
    let spin =
        |path: &str| Process::spawn(&mut cgroups.workload(path, &["--cpu=0", "spin", "600000"]));
    let processes = [spin(&victim.0), spin(&hog.0), spin(&limited.0)];
    limit.hold(&processes[2], &limited.0);
    (0..3).for_each(|_| agent.await_interval());
    drop(processes);
    let samples = agent.finish();

    let of = |id| samples.with("container.id", id);
    let for_the_hog = |id| of(id).with("suspect.k8s.pod.uid", &Cgroups::pod_uid(1));
    let (ran, throttled) = (
        |id| of(id).event("cpu_clock").total(),
        |id| of(id).metric("podpmu.contention.throttled").total(),
    );
    assert_close("the wait for the hog", for_the_hog(&victim.1).total(), ran(&hog.1), 25.0);
    assert_eq!(throttled(&victim.1), 0.0);
    assert!(throttled(&limited.1) > 0.5 * ran(&hog.1));
    // Its limit may have had a part in all of its waits.
    assert!(for_the_hog(&limited.1).last().is_none_or(|it| it < 0.6 * ran(&hog.1)));
}
