//! Many containers that come and go.

use podpmu_tests::{Agent, Cgroups, Collector, Samples, until};

use crate::{BACKENDS, FAULTS, LOOPBACK, OS, assert_faults};

/// No two that share a slot one after the other are likely to have the same.
fn pages(n: usize) -> usize {
    1 + n % 97
}

/// Each lives for about a millisecond, and they pass through each slot several times.
#[test]
#[ignore = "needs root"]
fn ten_thousand_brief_containers_get_exactly_their_own_counts_and_leave_nothing() {
    // As many as can start between two of the agent's wake-ups.
    const WAVE: usize = 500;
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let mut visitor = cgroups.visitor();
    cgroups.make("kubepods/burstable");
    let mut agent = Agent::exporting(&cgroups, &collector, FAULTS, &[]);
    let mut run_wave = |first: usize| {
        let mut samples = Samples::default();
        (first..first + WAVE).for_each(|n| cgroups.visit(&mut visitor, n, pages(n)));
        until("each container's last value", || {
            samples.0.extend(collector.take_samples().event("minor_faults").0);
            let latest = samples.clone().by("container.id");
            let is_whole = |n| {
                latest.get(&Cgroups::container(n).1).is_some_and(|it| it.total() >= pages(n) as f64)
            };
            (first..first + WAVE).all(is_whole)
        });
        let samples = samples.by("container.id");
        for n in first..first + WAVE {
            assert_eq!(samples[&Cgroups::container(n).1].total(), pages(n) as f64, "container {n}");
        }
    };
    let held = || (agent.process.descriptors_but_sockets(), agent.process.map_entries());
    let before = held();
    // The allocator keeps what the largest burst has needed.
    (0..2).for_each(|wave| run_wave(wave * WAVE));
    let memory = || agent.process.resident_bytes() + agent.process.map_bytes();
    let warm = memory();
    (2..20).for_each(|wave| run_wave(wave * WAVE));
    until("all to be freed", || held() == before);
    println!("{warm} bytes after 1,000 containers, and {} after 10,000", memory());
    assert!(memory() < warm + (2 << 20));
    assert!(agent.stop().success() && agent.log().is_empty(), "{}", agent.log());
}

/// More are alive at once than the first meter has slots for, and than a CPU has lines.
#[test]
#[ignore = "needs root"]
fn containers_that_stay_keep_their_counts_while_room_is_made_for_more() {
    for (backend, count) in BACKENDS.into_iter().zip([800, 200]) {
        let cgroups = Cgroups::create();
        let (mut visitor, mut agent) =
            (cgroups.visitor(), Agent::counting(&cgroups, FAULTS, backend));
        let descriptors = agent.process.descriptors();
        for alive in [count / 2, count] {
            let folders =
                Vec::from_iter((0..alive).map(|n| cgroups.make(&Cgroups::container(n).0)));
            (0..2).for_each(|_| agent.await_interval());
            (0..alive)
                .for_each(|n| visitor.order(&format!("{} {}", pages(n), folders[n].display())));
        }
        cgroups.remove("kubepods/burstable");
        until("descriptors to be closed", || agent.process.descriptors() == descriptors);
        let samples = agent.finish().event("minor_faults").by("container.id");
        for n in 0..count {
            let visits = if n < count / 2 { 2 } else { 1 };
            assert_eq!(samples[&Cgroups::container(n).1].total(), (visits * pages(n)) as f64);
        }
    }
}

#[test]
#[ignore = "needs root"]
fn a_burst_that_overflows_the_kernels_queue_loses_no_container_and_leaves_none_behind() {
    let inotify_queue = std::fs::read_to_string("/proc/sys/fs/inotify/max_queued_events").unwrap();
    // The ring of notices holds fewer than this too.
    let comings_and_goings = inotify_queue.trim().parse::<usize>().unwrap().max(16_384) / 2 + 1;
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let [stays, goes, comes] = [0, 1, 2].map(Cgroups::container);
        [&stays, &goes].iter().for_each(|it| drop(cgroups.make(&it.0)));
        let mut agent = Agent::counting(&cgroups, FAULTS, backend);
        let held = (agent.process.descriptors(), agent.process.map_entries());
        agent.process.while_stopped(|| {
            let pod = |n| format!("kubepods/burstable/pod{}", Cgroups::pod_uid(n));
            (0..comings_and_goings)
                .for_each(|n| std::fs::remove_dir(cgroups.make(&pod(n + 3))).unwrap());
            [&stays, &goes].iter().for_each(|it| cgroups.run(&it.0, &["fault", "1000"]));
            cgroups.remove(&pod(1));
            cgroups.make(&comes.0);
        });
        (0..3).for_each(|_| agent.await_interval());
        cgroups.run(&comes.0, &["fault", "1000"]);
        assert_eq!((agent.process.descriptors(), agent.process.map_entries()), held);
        assert!(agent.last_interval().with("container.id", &goes.1).is_empty());
        let samples = agent.finish();
        [stays, goes, comes]
            .iter()
            .for_each(|it| assert_faults(&samples.with("container.id", &it.1), 1000, 1));
    }
}

#[test]
#[ignore = "needs root"]
fn a_container_that_restarts_is_a_new_series_and_a_cgroup_that_is_made_again_too() {
    for backend in BACKENDS {
        let cgroups = Cgroups::create();
        let [(first, old), (_, new)] = [0, 1].map(Cgroups::container);
        let (second, mut agent) =
            (first.replace(&old, &new), Agent::counting(&cgroups, OS, backend));
        for (container, pages) in [(&first, 1000), (&second, 2000)] {
            let paths = [container, "service"];
            paths.iter().for_each(|it| drop(cgroups.make(it)));
            agent.await_interval();
            paths.iter().for_each(|it| cgroups.run(it, &["fault", &pages.to_string()]));
            paths.iter().for_each(|it| cgroups.remove(it));
        }
        let samples = agent.finish();
        let services =
            samples.filter(|it| it.get("cgroup").ends_with("/service")).by("service.instance.id");
        assert_eq!(services.len(), 2);
        for ((id, pages), service) in [(old, 1000), (new, 2000)].into_iter().zip(services.values())
        {
            assert_faults(&samples.with("container.id", &id), pages, 1);
            assert_faults(service, pages, 1);
        }
    }
}
