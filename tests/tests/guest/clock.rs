//! The wall clock is set while the agent runs.

use podpmu_tests::{Agent, Collector, assert_close, until};
use rustix::time::{ClockId, clock_gettime, clock_settime};

use crate::{FAULTS, cgroups_in_a_guest};

fn step(seconds: i64) {
    let mut time = clock_gettime(ClockId::Realtime);
    time.tv_sec += seconds;
    clock_settime(ClockId::Realtime, time).unwrap();
}

#[test]
#[ignore = "needs a guest"]
fn steps_of_the_clock_lose_no_counts_and_squeeze_no_interval() {
    let (cgroups, collector) = (cgroups_in_a_guest(), Collector::start([127, 0, 0, 1], None));
    cgroups.make("a");
    let mut agent = Agent::exporting(&cgroups, &collector, FAULTS, &[]);
    let series = || collector.samples().event("minor_faults");
    for seconds in [3600, -300] {
        step(seconds);
        cgroups.run("a", &["fault", "10000"]);
        let points = series().0.len();
        until("more intervals", || series().0.len() > points + 3);
    }
    let lengths =
        Vec::from_iter(series().0.array_windows().map(|[a, b]| (b.time - a.time) as f64 / 1e9));
    assert_eq!(lengths.iter().filter(|it| **it > 3600.0).count(), 1);
    assert_close("intervals after the step back", lengths.iter().rev().take(3).sum(), 3.0, 25.0);

    // No store would take its points any more, so it sends its totals and ends.
    cgroups.run("a", &["fault", "10000"]);
    step(-3300);
    assert!(!agent.process.wait().success() && agent.log().contains("set back"), "{}", agent.log());
    assert_close("faults", series().total(), 30_000.0, 0.5);
}
