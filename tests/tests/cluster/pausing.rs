//! Counters are released and taken again, and the image knows the node's events.

use std::time::Instant;

use podpmu_tests::until;
use serde_json::json;

use crate::lab::{Lab, agent_process, container, get, node_name, pod, policy};

/// How many perf events the node's agent has open.
fn open_events() -> usize {
    agent_process().map_or(0, |it| podpmu_tests::perf_events_of(&it))
}

#[test]
#[ignore = "needs the test cluster"]
fn suspending_expiring_and_pausing_release_the_counters_and_totals_go_on() {
    let lab = Lab::installed("pauses");
    lab.apply(&pod("web", &[container("main", "while :; do sleep 0.1; done")]));
    let apply = |field: &str, value| {
        let spec =
            json!({"podSelector": {"matchLabels": {"app": "web"}}, "interval": "1s", field: value});
        lab.apply(&policy("ProfilingPolicy", "p", spec));
    };
    let node = format!("annotate node {} --overwrite podpmu.io/paused", node_name());
    let pause: [(&str, &dyn Fn()); 3] = [
        ("Suspended", &|| apply("suspend", json!(true))),
        ("Expired", &|| apply("expiresAt", json!("2020-01-01T00:00:00.5+01:00"))),
        ("NodePaused", &|| drop(lab.kubectl(&format!("{node}=true")))),
    ];
    let faults = || lab.samples("web").event("minor_faults");
    let resume = || {
        let before = faults().0.last().map_or(0.0, |it| it.value);
        apply("priority", json!(1));
        lab.kubectl(&format!("{node}=false"));
        until("the total to go on", || {
            !faults().is_empty() && faults().total() > before && open_events() > 0
        });
    };
    resume();
    for (reason, pause) in pause {
        pause();
        let start = Instant::now();
        until(reason, || open_events() == 0);
        println!("{reason}: released after {:?}", start.elapsed());
        lab.await_reason("profilingpolicy/p", reason);
        resume();
    }
}

#[test]
#[ignore = "needs the test cluster"]
fn tracepoints_are_for_cluster_policies_and_the_image_has_the_vendors_names() {
    let lab = Lab::installed("tracing");
    let spec = json!({"interval": "1s", "counters": {"events": ["raw_syscalls:sys_enter"]}});
    lab.apply(&policy("ProfilingPolicy", "p", spec));
    lab.await_reason("profilingpolicy/p", "NotAllowed");
    let node = &get("profilingnodes")["items"][0]["status"];
    assert!(
        node["events"] == json!([]) && node["abilities"]["sets"].to_string().contains("kernel"),
        "{node}"
    );

    lab.apply(&policy(
        "ClusterProfilingPolicy",
        "p",
        json!({"interval": "1s", "counters": {"sets": ["kernel"]}}),
    ));
    let calls = || lab.collector.samples_with("k8s.container.name", "agent").event("system_calls");
    until("the agent's own system calls", || !calls().is_empty() && calls().total() > 0.0);

    let doctor = lab
        .kubectl("exec daemonset/podpmu-agent -- podpmu-agent doctor --cgroup-root /host/cgroup");
    assert!(
        doctor.contains("ok    vendor's names") && doctor.contains("ok    set kernel"),
        "{doctor}"
    );
}
