//! The plan changes while containers run.

use std::path::Path;

use podpmu_pmu::cgroup::{Change, Hierarchy};
use podpmu_pmu::counters::{Backend, Counter, Counters, Group};
use podpmu_pmu::cpus;
use podpmu_pmu::events::{Catalog, Roots, parse};
use podpmu_tests::{Cgroups, Process};

/// Each new plan replaces the BPF program, and each CPU must pass from the old one to the new at
/// one instant. The cgroup back end, whose plan stays, is the exact count to compare with.
#[test]
#[ignore = "needs root"]
fn no_count_is_lost_or_doubled_when_the_bpf_program_is_replaced() {
    let cgroups = Cgroups::create();
    cgroups.make("busy");
    let sys = Path::new("/sys");
    let catalog = Catalog::read(&Roots { sys: sys.into(), tables: "/nonexistent".into() });
    let groups = [(1, "minor-faults"), (2, "major-faults")].map(|(id, name)| -> Group {
        let event = catalog.resolve(&parse(name).unwrap()[0][0]).unwrap().remove(0);
        vec![Counter { id, encoding: event.encodings[0].clone() }]
    });
    let (hierarchy, cpus) = (Hierarchy::find(&cgroups.root).unwrap(), cpus::online(sys).unwrap());
    let [mut bpf, oracle] = [Backend::Bpf, Backend::Cgroup].map(|backend| {
        let mut counters = Counters::start(&hierarchy, Some(backend), |_| false).unwrap();
        let [Change::Appeared { id, .. }] = counters.changes()[..] else { panic!("one cgroup") };
        counters.set_plan(&groups[..1], &cpus);
        counters.select(id, [1].into());
        counters.commit();
        counters
    });

    let mut plans = 0;
    while plans < 20 {
        let mut workload =
            Process::spawn(&mut cgroups.workload("busy", &["--realtime", "fault", "100000"]));
        while workload.0.try_wait().unwrap().is_none() {
            plans += 1;
            bpf.set_plan(&groups[..1 + plans % 2], &cpus);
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
