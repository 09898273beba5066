//! Parts of the cluster go away. Counting goes on, and all converges when they return.

use std::fs;

use podpmu_tests::{eventually, until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::lab::{CHART, Lab, container, get, node_name, pod, policy, run, try_run};

const CONFIG: &str = "profilingagentconfig ns.faults.p";

fn spec(priority: i32) -> Value {
    json!({"podSelector": {"matchLabels": {"app": "web"}}, "interval": "1s", "priority": priority})
}

/// Edits the policy, and waits for that to go through the operator and the agent.
fn converge(lab: &Lab, priority: i32) {
    lab.apply(&policy("ProfilingPolicy", "p", spec(priority)));
    assert_eq!(lab.await_reason("profilingpolicy/p", "Measuring")["nodes"], 1);
    lab.await_counting("web");
}

#[test]
#[ignore = "needs the test cluster"]
fn one_total_runs_through_every_fault_and_an_uninstall_leaves_nothing() {
    let lab = Lab::new("faults", None);
    let other_release = chart_with_more_fields();
    let helm = format!("helm install podpmu {}", other_release.path().join("podpmu").display());
    lab.install_with(&helm, &lab.values());
    lab.apply(&pod("web", &[container("main", "while :; do sleep 0.1; done")]));
    converge(&lab, 0);

    nothing_is_written_at_rest(&lab);
    the_leader_is_killed(&lab);
    a_config_is_edited_by_force(&lab);
    the_api_server_restarts(&lab);
    the_node_is_deleted_and_added(&lab);
    newer_objects_meet_older_programs(&lab);
    upgrade_and_uninstall(&lab);
}

/// As a later release's might be: its CRDs allow a set and a field that the programs do not know.
fn chart_with_more_fields() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    run(&format!("cp -r {CHART} {}", folder.path().display()));
    let path = folder.path().join("podpmu/templates/crds.yaml");
    let crds = fs::read_to_string(&path).unwrap().replace("- tlb\n", "- future\n");
    fs::write(path, crds.replace(" heldBack:", " futureField:")).unwrap();
    folder
}

fn nothing_is_written_at_rest(lab: &Lab) {
    let versions =
        || lab.kubectl("get podpmu,profilingagentconfigs -o jsonpath={..resourceVersion}");
    let renewal = || lab.get("lease podpmu-operator")["spec"]["renewTime"].clone();
    // The last pod's start may be reported late, so any one quiet term of the lease will do.
    until("a quiet term", || {
        let (before, term) = (versions(), renewal());
        until("the lease to be renewed", || renewal() != term);
        let term = renewal();
        until("the lease to be renewed", || renewal() != term);
        versions() == before
    });
}

fn the_leader_is_killed(lab: &Lab) {
    let leader =
        || lab.get("lease podpmu-operator")["spec"]["holderIdentity"].as_str().map(str::to_owned);
    let first = eventually("a leader", leader);
    let logs = lab.kubectl("logs --selector app.kubernetes.io/component=operator");
    assert_eq!(logs.matches("leading").count(), 1, "{logs}");
    let id =
        lab.get(&format!("pod {first}"))["status"]["containerStatuses"][0]["containerID"].clone();
    // Stopped first, so that it can neither free the lease nor return under the same name.
    let task = id.as_str().unwrap().trim_start_matches("containerd://");
    run(&format!("ctr tasks kill --signal STOP {task}"));
    lab.kubectl(&format!("delete pod {first} --wait=false"));
    run(&format!("ctr tasks kill --signal KILL {task}"));
    converge(lab, 1);
    assert!(leader().is_some_and(|it| it != first));
}

fn a_config_is_edited_by_force(lab: &Lab) {
    let right = get(CONFIG)["spec"].clone();
    let edit = json!({"spec": {"priority": 99, "maxEvents": null, "events": ["task-clock"]}});
    try_run(&format!("kubectl patch {CONFIG} --type merge --patch-file /dev/stdin"), &edit)
        .unwrap();
    until("the edit to be undone", || get(CONFIG)["spec"] == right);
    run(&format!("kubectl delete {CONFIG} --wait=false"));
    until("the config to return", || get(CONFIG)["spec"] == right);
    lab.apply(&json!({"apiVersion": "podpmu.io/v1alpha1", "kind": "ProfilingAgentConfig", "metadata": {"name": "stray"}, "spec": {"policy": {"name": "none"}, "intervalMillis": 1u64 << 31, "suspend": true}}));
    until("a stray config to go", || get("profilingagentconfig stray").is_null());
    converge(lab, 2);
}

fn the_api_server_restarts(lab: &Lab) {
    fs::write("/run/api.hold", "").unwrap();
    let id = fs::read_to_string("/run/api.pid").unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(id).unwrap(), Signal::KILL).unwrap();
    let is_up = || try_run("kubectl get --raw /readyz", &"").is_ok();
    let counting = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until("the API server to go", || !is_up());
        lab.await_counting("web");
    }));
    // The other tests need it back, whatever has happened.
    fs::remove_file("/run/api.hold").unwrap();
    until("the API server", is_up);
    counting.unwrap();
    converge(lab, 3);
}

fn the_node_is_deleted_and_added(lab: &Lab) {
    let name = node_name();
    let mut node = get(&format!("node {name}"));
    node["metadata"] = json!({"name": name, "labels": node["metadata"]["labels"]});
    run(&format!("kubectl delete node {name}"));
    let is_forgotten = || {
        get("profilingnodes")["items"] == json!([])
            && lab.get("profilingpolicy/p")["status"]["nodes"] == 0
    };
    let forgetting = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        until("the node to be forgotten", is_forgotten)
    }));
    try_run("kubectl create -f -", &node).unwrap();
    forgetting.unwrap();
    converge(lab, 4);
}

fn newer_objects_meet_older_programs(lab: &Lab) {
    lab.apply(&policy("ProfilingPolicy", "newer", json!({"counters": {"sets": ["future"]}})));
    let status = lab.await_reason("profilingpolicy/newer", "InvalidPolicy");
    assert!(status.to_string().contains("spec.counters.sets[0]"), "{status}");
    converge(lab, 5);
    lab.kubectl("delete profilingpolicy newer");

    lab.stop_operator();
    let edit = json!({"spec": {"futureField": 7, "sets": ["future", "os"]}});
    try_run(&format!("kubectl patch {CONFIG} --type merge --patch-file /dev/stdin"), &edit)
        .unwrap();
    until("the agent to name both", || {
        let gaps = &get("profilingnodes")["items"][0]["status"]["policies"][0]["gaps"];
        [&gaps[0]["event"], &gaps[1]["event"]] == ["futureField", "future"]
    });
    lab.await_counting("web");
}

fn upgrade_and_uninstall(lab: &Lab) {
    let mut values = lab.values();
    values["defaultPolicy"] = json!({"enabled": true});
    lab.install_with(&format!("helm upgrade podpmu {CHART} --force-conflicts"), &values);
    assert!(!get("crd").to_string().contains("future"));
    converge(lab, 6);

    values["logLevel"] = "debug".into();
    let first_start = lab.samples("web").0[0].start;
    lab.install(&values);
    until("the new agent's counts", || lab.samples("web").0.last().unwrap().start > first_start);
    lab.await_reason("clusterprofilingpolicy/podpmu-default", "Measuring");

    run("helm uninstall podpmu -n faults");
    let kinds = run("kubectl api-resources --verbs list -o name").replace('\n', ",");
    until("all but the CRDs and the user's policy to go", || {
        let all = lab.kubectl(&format!("get -o name {}", kinds.trim_end_matches(',')));
        let is_ours = |it: &&str| {
            it.contains("podpmu")
                && !["event", "customresourcedefinition", "apiservice"]
                    .iter()
                    .any(|kind| it.starts_with(kind))
        };
        all.lines().filter(is_ours).eq(["profilingpolicy.podpmu.io/p"])
    });
    assert_eq!(lab.get("profilingpolicy/p")["spec"], spec(6));
}
