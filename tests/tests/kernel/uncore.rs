//! Socket-wide counting on this kernel, with the time stamp counter as a memory controller.

use std::fs;
use std::os::unix::fs::symlink;

use podpmu_tests::{Agent, Cgroups, Resctrl, agent_command, assert_close};

#[test]
#[ignore = "needs root"]
fn a_sockets_traffic_is_counted_and_shared_out_in_full() {
    let folder = tempfile::tempdir().unwrap();
    let (sys, real) = (folder.path().join("sys"), "/sys/bus/event_source/devices");
    let pmus = sys.join("bus/event_source/devices");
    ["events", "format"]
        .iter()
        .for_each(|it| fs::create_dir_all(pmus.join("uncore_imc_0").join(it)).unwrap());
    symlink("/sys/devices", sys.join("devices")).unwrap();
    ["software", "msr"]
        .iter()
        .for_each(|it| symlink(format!("{real}/{it}"), pmus.join(it)).unwrap());
    let msr = fs::read_to_string(format!("{real}/msr/type")).expect("an x86 machine");
    for (file, text) in [
        ("type", msr.as_str()),
        ("cpumask", "0"),
        ("format/event", "config:0-63"),
        ("events/cas_count_read", "event=0"),
        ("events/cas_count_write", "event=0"),
    ] {
        fs::write(pmus.join("uncore_imc_0").join(file), text).unwrap();
    }

    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0]));
    let process = cgroups.sleeper("a");
    let spec = "{interval: 1s, counters: {sets: []}, rdt: {memoryBandwidth: true}, uncore: {sets: [memory], events: [msr/tsc/]}}";
    let flags = [
        "--output=json",
        "--peak-memory-bandwidth=1000",
        &resctrl.flag(),
        &format!("--sys-root={}", sys.display()),
    ];
    let mut agent = Agent::start(agent_command(), &cgroups, spec, &flags);
    agent.await_interval();
    let group = crate::rdt::group_with(&resctrl, &process);
    resctrl.model().set(&group, 0, "mbm_total_bytes", 123_456);
    (0..2).for_each(|_| agent.await_interval());
    let samples = agent.finish();

    let on_socket = |name| samples.metric(name).with("socket", "0");
    let [read, written] =
        ["read", "write"].map(|it| on_socket("podpmu.uncore.memory.traffic").with("direction", it));
    let siblings = fs::read_dir("/sys/devices/system/cpu").unwrap().flatten();
    let siblings = siblings.filter(|it| {
        fs::read(it.path().join("topology/physical_package_id")).is_ok_and(|it| it == b"0\n")
    });
    assert_close(
        "bytes",
        read.total(),
        64.0 * on_socket("podpmu.uncore.events").total() / siblings.count() as f64,
        2.0,
    );

    let [part, rest] =
        ["mbm", "rest"].map(|it| on_socket("podpmu.memory.estimated_traffic").with("basis", it));
    assert_eq!(
        (part.total(), part.total() + rest.total()),
        (123_456.0, read.total() + written.total())
    );
    assert!(rest.values_of("cgroup").is_empty() && rest.0[0].get("service.name") == "podpmu-node");

    let rate = 2e9 * read.total() / (read.0.last().unwrap().time - read.0[0].time) as f64;
    assert_close(
        "utilization",
        on_socket("podpmu.uncore.memory.utilization").0[1].value,
        rate / 1e12,
        5.0,
    );
}
