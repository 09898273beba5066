//! Samples and regions on other kernels, and on the emulated PMU.

use podpmu_tests::{Agent, Process, assert_close, until};

use crate::cgroups_in_a_guest;

#[test]
#[ignore = "needs an arm64 guest"]
fn the_pmus_samples_add_up_to_its_count_and_have_their_callers() {
    let cgroups = cgroups_in_a_guest();
    let spec = "{interval: 1s, counters: {events: [cycles]}, sampling: [{event: cycles, period: 5000000}]}";
    let mut agent = Agent::counting(&cgroups, spec, "auto");
    cgroups.run("a", &["spin", "1000"]);
    let counted = agent.finish().event("cycles").total();
    let profile = agent.profiles().with("type", "cycles");
    assert_close("sampled cycles", profile.total(), counted, 3.0);
    let whole = profile.percent(|it| it.has("workload::spin") && it.has("workload::main"));
    assert!(whole > 90.0, "{whole} {:?}", profile.0.first());
}

#[test]
#[ignore = "needs a guest"]
fn a_region_has_its_own_faults() {
    let cgroups = cgroups_in_a_guest();
    let mut process = Process::piped(&mut cgroups.workload("a/b", &["regions", "100"]));
    process.order("1");
    let markers = "start: {symbol: 'workload::memory::region_begin'}, end: {symbol: 'workload::memory::region_end'}";
    let spec = format!(
        "{{interval: 1s, counters: {{events: [minor-faults, instructions]}}, regions: [{{name: a, {markers}}}]}}"
    );
    let mut agent = Agent::counting(&cgroups, &spec, "bpf");
    until("the markers", || {
        assert!(!agent.log().contains("region a"), "{}", agent.log());
        !agent.last_interval().metric("podpmu.region.calls").is_empty()
    });
    process.order("20");
    let samples = agent.finish().filter(|it| it.get("cgroup").ends_with("/b"));
    let total = |name| samples.metric(&format!("podpmu.region.{name}")).total();
    assert_eq!(total("calls"), 20.0);
    assert_close("faults", total("minor_faults"), 2000.0, 0.1);
    if cfg!(target_arch = "aarch64") {
        assert!(
            total("instructions") > 0.0
                && total("instructions") < samples.event("instructions").total()
        );
    }
}

#[test]
#[ignore = "needs a guest"]
fn throttling_is_counted_and_a_frequency_past_the_kernels_limit_is_named() {
    let (cgroups, limit) = (cgroups_in_a_guest(), "/proc/sys/kernel/perf_event_max_sample_rate");
    let before = std::fs::read(limit).unwrap();
    std::fs::write(limit, "250").unwrap();
    let entries = "[{event: cpu-clock, period: 1000000}, {event: faults, frequency: 999}]";
    let spec = format!("{{interval: 1s, counters: {{sets: []}}, sampling: {entries}}}");
    let mut agent = Agent::counting(&cgroups, &spec, "auto");
    cgroups.run("a", &["spin", "500"]);
    let throttles = agent.finish().metric("podpmu.sampling.throttles").total();
    std::fs::write(limit, before).unwrap();
    assert!(throttles > 10.0, "{throttles}");
    assert!(agent.log().contains("allows 250 samples a second"), "{}", agent.log());
}
