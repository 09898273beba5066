//! Descriptors and map space that run out under a running agent, and come back.

use podpmu_tests::{Agent, Cgroups, limited_agent, until};

use crate::{BACKENDS, FAULTS, assert_faults};

#[test]
#[ignore = "needs root"]
fn without_descriptors_nothing_is_counted_in_part_and_all_goes_on_afterwards() {
    // With two, the cgroup back end could open a container's event on one CPU only.
    for (backend, spare) in BACKENDS.into_iter().flat_map(|it| [(it, 0), (it, 2)]) {
        let cgroups = Cgroups::create();
        let [old, new] = [0, 1].map(Cgroups::container);
        cgroups.make(&old.0);
        let mut agent = Agent::counting(&cgroups, FAULTS, backend);
        let work = || {
            [&old, &new].map(|it| {
                ["--cpu=0", "--cpu=1"].map(|cpu| cgroups.run(&it.0, &[cpu, "fault", "1000"]))
            })
        };
        agent.process.limit_descriptors(spare);
        cgroups.make(&new.0);
        agent.await_interval();
        work();
        (0..2).for_each(|_| agent.await_interval());
        let is_counted = backend == "bpf";
        assert_eq!(agent.last_interval().with("container.id", &new.1).is_empty(), !is_counted);
        assert_eq!(
            agent.log().contains("too few file descriptors"),
            !is_counted,
            "{}",
            agent.log()
        );

        agent.process.lift_descriptor_limit();
        until("the new container", || {
            !agent.last_interval().with("container.id", &new.1).is_empty()
        });
        work();
        let samples = agent.finish();
        assert_faults(&samples.with("container.id", &old.1), 4000, 4);
        assert_faults(
            &samples.with("container.id", &new.1),
            if is_counted { 4000 } else { 2000 },
            4,
        );
    }
}

#[test]
#[ignore = "needs root"]
fn too_few_descriptors_to_start_are_named() {
    let cgroups = Cgroups::create();
    cgroups.make("a");
    for limit in [18, 26] {
        let command = limited_agent(&format!("--descriptors={limit}"));
        let mut agent = Agent::start(command, &cgroups, FAULTS, &["--output=json", "--count=1"]);
        agent.process.wait();
        let log = agent.log();
        assert!(
            log.contains("too few file descriptors") && !agent.output().contains("minor"),
            "{log}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_container_that_finds_the_map_full_is_absent_and_explained_until_there_is_room() {
    let cgroups = Cgroups::create();
    let [old, new] = [0, 1].map(Cgroups::container);
    cgroups.make(&old.0);
    (0..16_384).for_each(|n| {
        drop(cgroups.make(&format!("kubepods/besteffort/pod{}", Cgroups::pod_uid(n + 2))))
    });
    let mut agent = Agent::counting(&cgroups, FAULTS, "bpf");
    let work = || [&old, &new].map(|it| cgroups.run(&it.0, &["fault", "1000"]));
    work();
    until("the reason", || agent.log().contains("more than 16384 cgroups"));
    agent.await_interval();
    assert!(agent.last_interval().with("container.id", &new.1).is_empty());

    cgroups.remove("kubepods/besteffort");
    until("the new container", || !agent.last_interval().with("container.id", &new.1).is_empty());
    work();
    let samples = agent.finish();
    assert_faults(&samples.with("container.id", &old.1), 2000, 2);
    assert_faults(&samples.with("container.id", &new.1), 1000, 1);
}
