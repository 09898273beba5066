//! An agent that is stopped or killed, and the one that follows it.

use podpmu_tests::{Agent, Cgroups, Collector, until};
use rustix::process::Signal;

use crate::{FAULTS, LOOPBACK, OWN_FAULTS, assert_faults};

#[test]
#[ignore = "needs root"]
fn stopping_sends_the_last_counts() {
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let (path, id) = Cgroups::container(0);
    cgroups.make(&path);
    let mut agent = Agent::exporting(&cgroups, &collector, &FAULTS.replace("1s", "2m"), &[]);
    cgroups.run(&path, &["fault", "1000"]);
    assert!(agent.stop().success());
    assert_faults(&collector.samples_with("container.id", &id), 1000, 1);
}

#[test]
#[ignore = "needs root"]
fn after_a_kill_the_series_start_again_and_rate_sees_no_more_than_happened() {
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let (path, id) = Cgroups::container(0);
    cgroups.make(&path);
    let series = || collector.samples_with("container.id", &id).event("minor_faults");
    // The second total overtakes the first, so only its zero point can show the reset.
    for pages in [1000, 5000] {
        let mut agent = Agent::exporting(&cgroups, &collector, FAULTS, &[]);
        cgroups.run(&path, &["fault", &pages.to_string()]);
        until("the faults", || series().last() >= Some(pages.into()));
        agent.process.signal(Signal::KILL);
        agent.process.wait();
        cgroups.run(&path, &["fault", "20000"]);
    }
    let points = series().0;
    let (first, second): (Vec<_>, Vec<_>) =
        points.iter().partition(|it| it.start == points[0].start);
    assert!(
        second
            .iter()
            .all(|it| it.start == second[0].time && it.start > first[first.len() - 1].time)
    );
    // As Prometheus does it: a value that falls has started from zero.
    let steps = points
        .array_windows()
        .map(|[a, b]| if b.value < a.value { b.value } else { b.value - a.value });
    assert!((6000.0..6000.0 + 2.0 * OWN_FAULTS).contains(&steps.sum::<f64>()));
}
