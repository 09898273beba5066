//! The plan and the level change while containers run.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use podpmu_pmu::cgroup::{Change, Hierarchy};
use podpmu_pmu::counters::{Backend, Counter, Counters, Group, TIERS};
use podpmu_pmu::cpus;
use podpmu_pmu::events::{Catalog, Roots, parse};
use podpmu_tests::{Cgroups, Process};

fn groups() -> [Group; 2] {
    let catalog = Catalog::read(&Roots { sys: "/sys".into(), tables: "/nonexistent".into() });
    [(1, "minor-faults"), (2, "page-faults")].map(|(id, name)| {
        let event = catalog.resolve(&parse(name).unwrap()[0][0]).unwrap().remove(0);
        vec![Counter { id, encoding: event.encodings[0].clone() }]
    })
}

#[test]
#[ignore = "needs root"]
fn a_level_leaves_out_the_higher_tiers_of_events_and_of_cgroups_and_the_rest_stays_exact() {
    let cgroups = Cgroups::create();
    let (mut visitor, folders) =
        (cgroups.visitor(), ["first", "second"].map(|it| cgroups.make(it)));
    let ids = folders.each_ref().map(|it| it.metadata().unwrap().ino());
    let mut counters =
        Counters::start(&Hierarchy::find(&cgroups.root).unwrap(), Some(Backend::Bpf), |_| false)
            .unwrap();
    counters.set_plan(
        &groups(),
        &[(1, 0), (2, 1)].into(),
        &cpus::online(Path::new("/sys")).unwrap(),
    );
    (0..2).for_each(|tier| counters.select(ids[tier], [1, 2].into(), tier));
    counters.commit();
    // For each cgroup and event: the count, and whether it was scaled.
    let mut read_at = |level| {
        counters.set_level(level, true);
        folders.iter().for_each(|it| visitor.order(&format!("1000 {}", it.display())));
        counters.set_level(TIERS, true);
        let mut seen = [[(0, false); 2]; 2];
        counters.read(
            |_| true,
            |id, event, delta| {
                seen[usize::from(id == ids[1])][event as usize - 1] =
                    (delta.count, delta.running < delta.enabled);
            },
        );
        seen
    };
    let (whole, none) = ((1000, false), (0, true));
    assert_eq!(read_at(1), [[whole, none], [none, none]]);
    assert_eq!(read_at(0), [[none; 2]; 2]);
    assert_eq!(read_at(2), [[whole; 2]; 2]);
}

/// Each new plan replaces the BPF program, and each CPU must pass from the old one to the new at
/// one instant. The cgroup back end, whose plan stays, is the exact count to compare with.
#[test]
#[ignore = "needs root"]
fn no_count_is_lost_or_doubled_when_the_bpf_program_is_replaced() {
    let cgroups = Cgroups::create();
    cgroups.make("busy");
    let (sys, groups) = (Path::new("/sys"), groups());
    let (hierarchy, cpus) = (Hierarchy::find(&cgroups.root).unwrap(), cpus::online(sys).unwrap());
    let [mut bpf, oracle] = [Backend::Bpf, Backend::Cgroup].map(|backend| {
        let mut counters = Counters::start(&hierarchy, Some(backend), |_| false).unwrap();
        let [Change::Appeared { id, .. }] = counters.changes()[..] else { panic!("one cgroup") };
        counters.set_plan(&groups[..1], &Default::default(), &cpus);
        counters.select(id, [1].into(), 0);
        counters.commit();
        counters
    });

    let mut plans = 0;
    while plans < 20 {
        let mut workload =
            Process::spawn(&mut cgroups.workload("busy", &["--realtime", "fault", "100000"]));
        while workload.0.try_wait().unwrap().is_none() {
            plans += 1;
            bpf.set_plan(&groups[..1 + plans % 2], &Default::default(), &cpus);
            bpf.commit();
        }
    }
    let [counted, expected] = [bpf, oracle].map(|mut counters| {
        let mut total = 0;
        counters.read(|_| true, |_, event, delta| total += delta.count * u64::from(event == 1));
        total
    });
    assert!(expected >= 100_000);
    assert_eq!(counted, expected);
}
