//! Every kind of container is found and named, however briefly it lives.

use std::fs;

use podpmu_tests::{assert_close, eventually, until};
use serde_json::json;

use crate::lab::{IDLE, Lab, container, get, pod, policy};

/// Busy for 200 ms of CPU time by its own account.
const BRIEF: &str = r#"while read -r stat </proc/self/stat; set -- $stat; [ $((${14} + ${15})) -lt 20 ]; do :; done"#;

#[test]
#[ignore = "needs the test cluster"]
fn init_containers_and_crash_loops_are_counted_whole_between_two_reads() {
    let lab = Lab::installed("brief");
    let selector = json!({"matchLabels": {"app": "brief"}});
    lab.apply(&policy(
        "ProfilingPolicy",
        "p",
        json!({"podSelector": selector, "interval": "2m", "counters": {"sets": ["os"]}}),
    ));
    lab.await_reason("profilingpolicy/p", "NothingMatched");
    let mut brief = pod("brief", &[container("crash", &format!("{BRIEF}; exit 1"))]);
    brief["spec"]["initContainers"] =
        json!([container("first", BRIEF), container("second", BRIEF)]);
    lab.apply(&brief);

    let clocks = || lab.samples("brief").event("cpu_clock");
    let ran = |name| {
        clocks()
            .with("k8s.container.name", name)
            .filter(|it| it.value > 0.1)
            .values_of("container.id")
            .len()
    };
    until("three crashes", || ran("crash") == 3);
    assert_eq!([ran("first"), ran("second")], [1, 1]);
    assert_eq!(clocks().values_of("service.instance.id").len(), 5, "the sandbox is left out");
    // The median, since a kernel that omits some task's switches loses a slice of a run now and then.
    let median = eventually("whole runs", || {
        let ids = clocks().values_of("container.id");
        let mut totals =
            Vec::from_iter(ids.iter().map(|id| clocks().with("container.id", id).total()));
        totals.sort_by(f64::total_cmp);
        Some(totals[2]).filter(|it| *it >= 0.195)
    });
    // The runtime's own start inside the container comes on top.
    assert_close("seconds", median, 0.25, 22.0);
}

#[test]
#[ignore = "needs the test cluster"]
fn the_default_policy_names_workloads_and_static_pods_and_goes_with_the_chart() {
    let lab = Lab::new("names", None);
    let template = pod("web", &[container("server", IDLE)]);
    lab.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {"metadata": {"labels": {"app": "web", "secret": "x"}}, "spec": template["spec"]}},
    }));
    let manifest =
        tempfile::Builder::new().prefix("pod").tempfile_in("/var/lib/static-pods").unwrap();
    let mut fixed = pod("fixed", &[container("main", IDLE)]);
    fixed["metadata"]["namespace"] = "names".into();
    fs::write(&manifest, fixed.to_string()).unwrap();

    let endpoint = format!("http://{}", lab.collector.address);
    lab.install(
        &json!({"otlp": {"endpoint": endpoint}, "clusterName": "lab", "podLabels": ["app"]}),
    );
    let named =
        |app| eventually(app, || lab.collector.samples_with("k8s.pod.label.app", app).0.pop());
    let (web, fixed) = (named("web"), named("fixed"));
    let api = &lab.get("pods -l app=web")["items"][0];
    let text = |pointer| api.pointer(pointer).unwrap().as_str().unwrap();
    for (key, expected) in [
        ("k8s.cluster.name", "lab"),
        ("k8s.node.name", text("/spec/nodeName")),
        ("k8s.namespace.name", "names"),
        ("k8s.pod.name", text("/metadata/name")),
        ("k8s.pod.uid", text("/metadata/uid")),
        ("k8s.container.name", "server"),
        ("k8s.deployment.name", "web"),
        ("k8s.replicaset.name", text("/metadata/ownerReferences/0/name")),
        ("podpmu.workload.revision", text("/metadata/labels/pod-template-hash")),
        (
            "container.id",
            text("/status/containerStatuses/0/containerID").trim_start_matches("containerd://"),
        ),
        ("container.image.name", "localhost/busybox"),
        ("service.name", "web"),
        ("namespace", "names"),
        ("pod", text("/metadata/name")),
        ("container", "server"),
        ("k8s.pod.label.secret", ""),
    ] {
        assert_eq!(web.get(key), expected, "{key}");
    }
    assert_eq!(
        fixed.get("k8s.pod.uid"),
        lab.get("pods -l app=fixed")["items"][0]["metadata"]["uid"]
    );

    lab.apply(&policy("ProfilingPolicy", "mine", json!({})));
    lab.await_reason("profilingpolicy/mine", "Measuring");
    crate::lab::run("helm uninstall podpmu -n names");
    until("what the operator made to go", || {
        get("clusterprofilingpolicies,profilingagentconfigs")["items"] == json!([])
    });
    assert_eq!(lab.get("profilingpolicy/mine")["metadata"]["name"], "mine");
}
