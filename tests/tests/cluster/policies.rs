//! Policies select, overlap, change and go.

use std::collections::BTreeSet;
use std::time::Instant;

use podpmu_tests::{assert_close, eventually, until};
use serde_json::json;

use crate::lab::{IDLE, Lab, SPIN, container, get, pod, policy, run};

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_limited_to_250m_reads_a_quarter_and_an_unselected_pod_nothing() {
    let lab = Lab::installed("quarter");
    let mut limited = container("main", SPIN);
    limited["resources"] = json!({"limits": {"cpu": "250m"}});
    lab.apply(&pod("busy", &[limited.clone()]));
    lab.apply(&pod("bystander", &[limited]));
    let selector = json!({"matchLabels": {"app": "busy"}});
    lab.apply(&policy(
        "ProfilingPolicy",
        "busy",
        json!({"podSelector": selector, "interval": "1s"}),
    ));

    let clock = eventually("15 reports", || {
        Some(lab.samples("busy").event("cpu_clock")).filter(|it| it.0.len() > 15)
    });
    let (first, last) = (&clock.0[3], clock.0.last().unwrap());
    assert_close(
        "CPUs",
        (clock.total() - first.value) * 1e9 / (last.time - first.time) as f64,
        0.25,
        3.0,
    );
    assert_eq!(lab.get("pod bystander")["status"]["phase"], "Running");
    assert_eq!(lab.collector.samples().values_of("k8s.pod.name"), ["busy".into()].into());
    assert_eq!(lab.collector.samples().values_of("container.id").len(), 1);

    let status = lab.await_reason("profilingpolicy/busy", "Measuring");
    assert_eq!(
        [&status["nodes"], &status["matchedContainers"], &status["measuredContainers"]],
        [1, 1, 1]
    );
    let last = lab.samples("busy").filter(|it| it.time >= last.time);
    let series = BTreeSet::from_iter(last.0.iter().map(|it| (&it.metric, &it.attributes)));
    until("the number of series", || {
        lab.get("profilingpolicy/busy")["status"]["series"] == series.len()
    });
    let node = &get("profilingnodes")["items"][0]["status"];
    assert!(node["backend"] == "bpf" && node["events"][0]["backend"] == "bpf", "{node}");
    let explained = |gaps: &serde_json::Value| {
        gaps[0]["event"].as_str().is_some_and(|it| it.contains("ipc"))
            && gaps[0]["reason"] == "NoHardwarePmu"
    };
    let lacks_ipc = lab.samples("busy").event("cycles").is_empty();
    assert_eq!(
        [explained(&status["gaps"]), explained(&node["policies"][0]["gaps"])],
        [lacks_ipc; 2],
        "{status}"
    );
    assert_eq!(node["abilities"]["hardwarePmu"], !lacks_ipc);
}

#[test]
#[ignore = "needs the test cluster"]
fn changes_take_effect_with_no_restart_and_reset_no_total() {
    let lab = Lab::installed("changes");
    lab.apply(&pod(
        "web",
        &[container("server", "while :; do sleep 0.1; done"), container("sidecar", IDLE)],
    ));
    lab.kubectl("wait --for=condition=Ready pod/web --timeout=90s");
    let series =
        |container, event| lab.samples("web").with("k8s.container.name", container).event(event);
    let takes_effect = |what: &str, change: &dyn Fn(), seen: &dyn Fn() -> bool| {
        assert!(!seen(), "{what}");
        change();
        let start = Instant::now();
        until(what, seen);
        println!("{what}: at the Collector after {:?}", start.elapsed());
    };
    // The series that goes on is the clock by which the other is seen to have stopped.
    let stops = |ended: (&'static str, &'static str), going_on: (&'static str, &'static str)| {
        let last = |(container, event)| series(container, event).0.last().unwrap().time;
        until("a series to stop", || last(going_on) > last(ended) + 2_500_000_000);
    };

    let own = |events| {
        policy(
            "ProfilingPolicy",
            "own",
            json!({"containers": ["server"], "interval": "2m", "counters": {"events": events}}),
        )
    };
    takes_effect("a new policy", &|| lab.apply(&own(json!(["faults"]))), &|| {
        !series("server", "page_faults").is_empty()
    });
    takes_effect("an edit", &|| lab.apply(&own(json!(["faults", "cs"]))), &|| {
        !series("server", "context_switches").is_empty()
    });
    assert!(series("sidecar", "page_faults").is_empty());

    let spec = json!({
        "namespaceSelector": {"matchLabels": {"team": "shop"}}, "podSelector": {"matchLabels": {"watch": "me"}},
        "interval": "1s", "counters": {"events": ["page-faults", "cpu-clock"]},
    });
    lab.apply(&policy("ClusterProfilingPolicy", "wide", spec));
    lab.kubectl("label namespace changes team=shop");
    lab.await_reason("clusterprofilingpolicy/wide", "NothingMatched");
    takes_effect("a pod's label", &|| drop(lab.kubectl("label pod web watch=me")), &|| {
        !series("sidecar", "cpu_clock").is_empty()
    });
    until("the shorter interval to win", || series("server", "context_switches").0.len() > 4);

    lab.kubectl("delete profilingpolicy own");
    stops(("server", "context_switches"), ("server", "page_faults"));
    assert!(
        series("server", "page_faults").total() > 0.0
            && series("server", "context_switches").total() > 0.0
    );

    lab.apply(&pod("clock", &[container("main", IDLE)]));
    lab.kubectl("label pod clock watch=me");
    lab.kubectl("annotate pod web podpmu.io/exclude=true");
    until("the excluded pod to stop", || {
        let last = |pod| lab.samples(pod).0.last().map_or(0, |it| it.time);
        last("clock") > last("web") + 2_500_000_000
    });
    let pods = lab.get("pods -l app.kubernetes.io/name=podpmu");
    assert!(
        pods["items"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["status"]["containerStatuses"][0]["restartCount"] == 0)
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn the_status_or_the_api_server_says_what_is_wrong() {
    let lab = Lab::installed("mistakes");
    let term = |operator, values| json!({"matchExpressions": [{"key": "a", "operator": operator, "values": values}]});
    let custom = |model| json!({"counters": {"custom": [{"name": "a", "event": "r1", "cpuModels": [model]}]}});
    for (spec, field) in [
        (json!({"interval": "500ms"}), "interval"),
        (json!({"interval": "soon"}), "interval"),
        (json!({"expiresAt": "9999-12-31T23:59:59Z"}), "expiresAt"),
        (json!({"priority": 1u64 << 31}), "priority"),
        (json!({"containers": ["My Server"]}), "containers[0]"),
        (json!({"counters": {"sets": ["oss"]}}), "counters.sets[0]"),
        (json!({"counters": {"sets": []}}), "counters"),
        (json!({"counters": {"events": vec!["cs"; 33]}}), "counters.events"),
        (json!({"counters": {"events": [" "]}}), "counters.events[0]"),
        (custom("Skylake"), "counters.custom[0].cpuModels[0]"),
        (
            json!({"podSelector": term("Is", json!(["b"]))}),
            "podSelector.matchExpressions[0].operator",
        ),
        (
            json!({"podSelector": term("NotIn", json!([]))}),
            "podSelector.matchExpressions[0].values",
        ),
        (
            json!({"nodeSelector": term("Exists", json!(["b"]))}),
            "nodeSelector.matchExpressions[0].values",
        ),
        (json!({"podSelector": {"matchLabels": {"app=web": "x"}}}), "podSelector.matchLabels"),
        (json!({"podSelector": {"matchLabels": {"app": "a b"}}}), "podSelector.matchLabels.app"),
        (json!({"podSelector": {"app": "web"}}), "podSelector.app"),
    ] {
        for kind in ["ProfilingPolicy", "ClusterProfilingPolicy"] {
            let error = lab.try_apply(&policy(kind, "bad", spec.clone())).unwrap_err();
            assert!(error.contains(&format!("spec.{field}")), "{error}");
        }
    }
    for (spec, reason) in [
        (json!({"counters": {"events": ["cs", "no-such-event"]}}), "UnknownEvent"),
        (json!({"podSelector": term("In", json!(["b"]))}), "NothingMatched"),
        (json!({"nodeSelector": {"matchLabels": {"pool": "none"}}}), "NoNodes"),
        (json!({}), "Measuring"),
    ] {
        lab.apply(&policy("ProfilingPolicy", "p", spec));
        lab.await_reason("profilingpolicy/p", reason);
    }
    until("the Events", || {
        let events = lab.kubectl("events --for profilingpolicy/p --no-headers");
        let has = |kind, reason| events.lines().any(|it| it.contains(kind) && it.contains(reason));
        has("Warning", "UnknownEvent") && has("Warning", "NoNodes") && has("Normal", "Measuring")
    });
    lab.apply(&json!({"apiVersion": "podpmu.io/v1alpha1", "kind": "ProfilingPolicy", "metadata": {"name": "bare"}}));
    lab.await_reason("profilingpolicy/bare", "Measuring");
    run(&format!("kubectl apply -n mistakes -f {}/../examples", env!("CARGO_MANIFEST_DIR")));
    lab.await_reason("clusterprofilingpolicy/every-second", "Measuring");
}
