//! What a tenant and an agent may do, and what they may not.

use podpmu_tests::until;
use serde_json::{Value, json};

use crate::lab::{IDLE, Lab, container, get, node_name, pod, policy, run, try_run};

#[test]
#[ignore = "needs the test cluster"]
fn a_tenant_stays_in_its_namespace_and_under_the_ceilings_and_an_agent_on_its_node() {
    let lab = Lab::new("tenants", None);
    let mut values = lab.values();
    values["tenants"] = json!({"maxSeries": 30, "maxEvents": 6});
    lab.install(&values);
    roles_aggregate(&lab);
    cluster_features_are_refused(&lab);
    ceilings_hold(&lab);
    an_agent_writes_only_its_own_status(&lab);
}

fn roles_aggregate(lab: &Lab) {
    for role in ["view", "edit", "admin"] {
        lab.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}"));
    }
    let may =
        |user, action| try_run(&format!("kubectl auth can-i --as {user} {action}"), &"").is_ok();
    until("the roles", || may("admin", "-n tenants create profilingpolicies"));
    for (action, expected) in [
        ("-n tenants list profilingpolicies", [true, true]),
        ("-n tenants create profilingpolicies", [false, true]),
        ("-n tenants patch profilingpolicies --subresource status", [false, false]),
        ("-n default create profilingpolicies", [false, false]),
        ("create clusterprofilingpolicies", [false, false]),
        ("list profilingagentconfigs", [false, false]),
    ] {
        assert_eq!(["view", "edit"].map(|user| may(user, action)), expected, "{action}");
    }
}

fn cluster_features_are_refused(lab: &Lab) {
    for (spec, field) in [
        (json!({"namespaceSelector": {}}), "namespaceSelector"),
        (json!({"interruptIsolatedCpus": true}), "interruptIsolatedCpus"),
        (json!({"counters": {"sets": ["os", "kernel"]}}), "counters.sets"),
        (json!({"uncore": {"events": ["msr/tsc/"]}}), "uncore.events"),
    ] {
        let error = lab.try_apply(&policy("ProfilingPolicy", "bad", spec.clone())).unwrap_err();
        assert!(error.contains(&format!("spec.{field}")), "{error}");
        try_run(
            "kubectl create --dry-run=server -f -",
            &policy("ClusterProfilingPolicy", "good", spec),
        )
        .unwrap();
    }
}

fn ceilings_hold(lab: &Lab) {
    let mut stranger = pod("web", &[container("stranger", IDLE)]);
    stranger["metadata"]["name"] = "stranger".into();
    try_run("kubectl apply -n default -f -", &stranger).unwrap();
    lab.apply(&pod("web", &[container("main", IDLE)]));
    let apply = |name, mut spec: Value| {
        spec["podSelector"] = json!({"matchLabels": {"app": name}});
        lab.apply(&policy("ProfilingPolicy", name, spec));
    };
    let os = json!({"sets": ["os"]});
    for (spec, reason, ceiling) in [
        (json!({"counters": os, "interval": "1s"}), "Measuring", "minInterval"),
        (json!({"counters": os, "uncore": {"sets": ["power"]}}), "CeilingReached", "uncore"),
        (
            json!({"counters": {"sets": ["os"], "events": ["faults", "task-clock"]}}),
            "CeilingReached",
            "maxEvents",
        ),
    ] {
        apply("web", spec);
        let limited = &lab.await_reason("profilingpolicy/web", reason)["conditions"][1];
        assert!(limited["status"] == "True" && limited.to_string().contains(ceiling), "{limited}");
    }
    until("the events that fit", || !lab.samples("web").event("page_faults").is_empty());
    assert!(lab.samples("web").event("task_clock").is_empty());

    // Five containers make 25 series, which do not fit beside the first policy's 6.
    let containers = ["a", "b", "c", "d", "e"].map(|it| container(it, IDLE));
    lab.apply(&pod("wide", &containers));
    apply("wide", json!({"counters": os, "priority": -1}));
    let held = lab.await_reason("profilingpolicy/wide", "CeilingReached");
    assert!(held.to_string().contains("it would make 25 series"), "{held}");
    until("it to stop", || lab.get("profilingpolicy/wide")["status"]["series"] == 0);
    lab.kubectl("delete profilingpolicy web");
    until("it to return", || lab.get("profilingpolicy/wide")["status"]["series"] == 25);

    assert_eq!(get("-n default pod stranger")["status"]["phase"], "Running");
    assert_eq!(lab.collector.samples().values_of("k8s.namespace.name"), ["tenants".into()].into());
    run("kubectl delete -n default pod stranger");
}

fn an_agent_writes_only_its_own_status(lab: &Lab) {
    // Without the operator, which would remove the ProfilingNode of a node that does not exist.
    lab.stop_operator();
    lab.apply(&json!({"apiVersion": "podpmu.io/v1alpha1", "kind": "ProfilingNode", "metadata": {"name": "other"}, "spec": {}}));

    let pod = lab.kubectl("get pods --selector app.kubernetes.io/component=agent -o jsonpath={.items[0].metadata.name}");
    let bound = lab.kubectl(&format!(
        "create token podpmu-agent --bound-object-kind Pod --bound-object-name {pod}"
    ));
    let unbound = lab.kubectl("create token podpmu-agent");
    let forge = |token: &str, node: &str| {
        let mut object = get(&format!("profilingnode {node}"));
        object["status"]["kernel"] = "forged".into();
        let server =
            "--kubeconfig /dev/null --server https://127.0.0.1:6443 --insecure-skip-tls-verify";
        let path = format!("/apis/podpmu.io/v1alpha1/profilingnodes/{node}/status");
        try_run(&format!("kubectl {server} --token {token} replace --raw {path} -f -"), &object)
    };
    let own = node_name();
    for (token, node) in [(&bound, "other"), (&unbound, &own)] {
        let error = forge(token, node).unwrap_err();
        assert!(error.contains("only the ProfilingNode of the node that it runs on"), "{error}");
    }
    until("its own to be written", || forge(&bound, &own).is_ok());
    until("the agent to put that right", || {
        get(&format!("profilingnode {own}"))["status"]["kernel"] != "forged"
    });
}
