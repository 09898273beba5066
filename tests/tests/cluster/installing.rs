//! The ways to install, and what the pods may do.

use std::fs;

use podpmu_tests::{eventually, until};
use serde_json::json;

use crate::lab::{CHART, Lab, agent_process, get, needs_sys_admin, node_name, run, try_run};

const DEFAULT_POLICY: &str = "clusterprofilingpolicy/podpmu-default";

fn agent_status(field: &str) -> String {
    let status = fs::read_to_string(agent_process().unwrap().join("status")).unwrap();
    status.lines().find_map(|it| it.strip_prefix(field)).unwrap().trim().into()
}

/// PERFMON and BPF.
const COUNTING_CAPABILITIES: &str = "000000c000000000";
/// With profiling, also IPC_LOCK and DAC_READ_SEARCH. SYS_PTRACE and SYSLOG are the inspector's alone.
const MAIN_THREAD_CAPABILITIES: &str = "000000c000004004";

#[test]
#[ignore = "needs the test cluster"]
fn helm_3_installs_the_restricted_variant_and_the_status_tells_of_pod_security() {
    let lab = Lab::new("restricted", None);
    let enforce = |level| {
        run(&format!(
            "kubectl label --overwrite namespace restricted pod-security.kubernetes.io/enforce={level}"
        ))
    };
    enforce("restricted");
    let values = json!({"otlp": lab.values()["otlp"], "defaultPolicy": {"interval": "1s"}});
    let helm = format!(
        "helm3 install podpmu {CHART} -n restricted -f {CHART}/values-restricted.yaml -f -"
    );
    let notes = try_run(&helm, &values).unwrap();
    // Only a running operator can say this.
    lab.await_reason(DEFAULT_POLICY, "AgentMissing");

    let commands: Vec<_> = notes.lines().filter(|it| it.starts_with("  kubectl")).collect();
    run(&format!("{} --overwrite", commands[0]));
    if needs_sys_admin() {
        lab.await_reason(DEFAULT_POLICY, "PermissionDenied");
        return;
    }
    commands[1..].iter().for_each(|it| drop(run(it)));
    let own = || lab.collector.samples_with("container", "agent").event("cpu_clock");
    until("the agent's own CPU time", || !own().is_empty() && own().total() > 0.0);
    assert_eq!(get("profilingnodes")["items"][0]["status"]["backend"], "bpf");
    assert_eq!(agent_status("CapBnd:"), COUNTING_CAPABILITIES);
    assert!(agent_status("NSpid:").ends_with("\t1"));
    run(&format!(
        "helm3 upgrade podpmu {CHART} -n restricted --reuse-values --set tenants.maxRmids=1 --wait"
    ));
}

#[test]
#[ignore = "needs the test cluster"]
fn a_rendered_chart_runs_beside_windows_reports_its_health_and_names_a_denial() {
    let lab = Lab::new("rendered", None);
    let labels = json!({"kubernetes.io/os": "windows"});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "windows", "labels": labels}}));
    let often = json!({"env": [{"name": "OTEL_METRIC_EXPORT_INTERVAL", "value": "500"}]});
    let mut values = json!({"otlp": lab.values()["otlp"], "agent": often, "operator": often});
    let kubectl = |verb: &str, values: &serde_json::Value| {
        let manifest =
            try_run(&format!("helm template podpmu {CHART} -n rendered -f -"), values).unwrap();
        try_run(&format!("kubectl {verb} -f -"), &manifest).unwrap();
    };
    kubectl("apply", &values);
    lab.await_rollout();
    let gaps = lab.await_reason(DEFAULT_POLICY, "Measuring")["gaps"].to_string();
    assert!(gaps.contains(r#""exampleNodes":["windows"]"#), "{gaps}");
    assert_eq!(run("kubectl get profilingnodes -o jsonpath={..metadata.name}"), node_name());
    // This node has no resctrl.
    assert_eq!(agent_status("CapPrm:") == MAIN_THREAD_CAPABILITIES, !needs_sys_admin());

    let last = |metric, key, value| {
        eventually(metric, || lab.collector.samples_with(key, value).metric(metric).0.pop())
    };
    until("the components' own metrics", || {
        last("podpmu.agent.containers", "service.name", "podpmu-agent").value == 3.0
            && lab.collector.samples_with("ready", "true").0.iter().any(|it| it.value == 1.0)
            && lab.collector.samples_with("agent", "excluded").0.iter().any(|it| it.value == 1.0)
    });
    let leader =
        lab.get("lease podpmu-operator")["spec"]["holderIdentity"].as_str().unwrap().to_owned();
    let leading = lab.collector.samples().metric("podpmu.operator.leader");
    assert_eq!(leading.values_of("service.instance.id").len(), 2);
    assert_eq!(
        leading.filter(|it| it.value == 1.0).values_of("service.instance.id"),
        [leader].into()
    );

    fs::create_dir_all("/var/lib/kubelet/seccomp").unwrap();
    let denial = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["perf_event_open", "bpf"], "action": "SCMP_ACT_ERRNO"}]});
    fs::write("/var/lib/kubelet/seccomp/no-perf.json", denial.to_string()).unwrap();
    values["agent"]["seccompProfile"] =
        json!({"type": "Localhost", "localhostProfile": "no-perf.json"});
    kubectl("apply", &values);
    let status = lab.await_reason(DEFAULT_POLICY, "PermissionDenied");
    assert!(
        status["conditions"][0]["message"]
            .as_str()
            .unwrap()
            .contains("the seccomp profile refuses it")
    );
    kubectl("delete", &values);
}
