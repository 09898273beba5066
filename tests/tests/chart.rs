//! The chart as Helm renders it, with no cluster.
#![cfg(test)]

use std::process::Command;

use podpmu_crds::Ceilings;
use podpmu_tests::lab::CHART;
use serde_json::{Value, json};

const ENDPOINT: &str = "otlp.endpoint=http://collector:4317";

fn objects(variant: &str, values: &[&str]) -> Vec<Value> {
    let manifest = render_variant(variant, &[&[ENDPOINT], values].concat()).unwrap();
    serde_saphyr::read(&mut manifest.as_bytes()).map(Result::unwrap).collect()
}

fn find<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects.iter().find(|it| it["kind"] == kind).unwrap()
}

fn render(values: &[&str]) -> Result<String, String> {
    render_variant("values", values)
}

fn render_variant(variant: &str, values: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "podpmu", CHART, "--values", &format!("{CHART}/{variant}.yaml")]);
    let output = helm.args(values.iter().flat_map(|value| ["--set", value])).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[test]
#[ignore = "needs helm"]
fn it_suits_gitops() {
    let manifest = render(&[ENDPOINT]).unwrap();
    assert_eq!(manifest, render(&[ENDPOINT]).unwrap());
    assert!(manifest.contains("kind: DaemonSet") && !manifest.contains("helm.sh/hook"));
    let templates = std::fs::read_dir(format!("{CHART}/templates"));
    for template in templates.unwrap().map(|entry| entry.unwrap().path()) {
        assert!(!std::fs::read_to_string(&template).unwrap().contains("lookup "), "{template:?}");
    }
}

#[test]
#[ignore = "needs helm"]
fn what_a_feature_needs_goes_with_its_switch() {
    let on = render(&[ENDPOINT]).unwrap();
    for (switch, privileges) in [
        ("rdt.enabled=false", &["hostPID: true", "\"DAC_OVERRIDE\"", "path: /sys/fs,"][..]),
        ("rdt.enabled=false", &["SYS_PTRACE"]),
        ("profiling.enabled=false", &["SYS_PTRACE", "DAC_READ_SEARCH", "SYSLOG", "IPC_LOCK"]),
        ("tracepoints.enabled=false", &["/sys/kernel/tracing"]),
        ("tenants.aggregateRoles=false", &["aggregate-to-"]),
    ] {
        let off = render(&[ENDPOINT, switch]).unwrap();
        assert!(privileges.iter().all(|it| on.contains(it) && !off.contains(it)), "{switch}");
    }
    let alone = render(&[ENDPOINT, "rdt.enabled=false", "profiling.enabled=true"]).unwrap();
    assert!(alone.contains("hostPID: true") && alone.contains("SYS_PTRACE"));
}

#[test]
#[ignore = "needs helm"]
fn no_variant_is_privileged_and_the_restricted_one_mounts_nothing_writable() {
    for variant in ["values", "values-restricted", "values-openshift", "values-bottlerocket"] {
        let objects = objects(variant, &[]);
        let pod = &find(&objects, "DaemonSet")["spec"]["template"]["spec"];
        let (agent, is_restricted) = (&pod["containers"][0], variant == "values-restricted");
        assert_eq!(agent["securityContext"]["privileged"], false);
        let mut mounts = agent["volumeMounts"].as_array().unwrap().iter();
        assert_eq!(mounts.all(|it| it["readOnly"] == true), is_restricted);
        assert_eq!(pod["hostPID"], !is_restricted);
        assert_eq!(
            agent["securityContext"]["capabilities"]["add"] == json!(["PERFMON", "BPF"]),
            is_restricted
        );
    }
}

#[test]
#[ignore = "needs helm"]
fn openshifts_constraints_allow_just_what_the_agent_asks_for() {
    for switches in
        ["rdt.enabled=true", "rdt.enabled=false", "rdt.enabled=false,profiling.enabled=true"]
    {
        let objects = objects("values-openshift", &[switches]);
        let constraints = find(&objects, "SecurityContextConstraints");
        let pod = &find(&objects, "DaemonSet")["spec"]["template"]["spec"];
        let context = &pod["containers"][0]["securityContext"];
        assert_eq!(constraints["allowedCapabilities"], context["capabilities"]["add"]);
        assert_eq!(constraints["allowHostPID"], pod["hostPID"]);
        assert_eq!(context["seLinuxOptions"]["type"], "spc_t");
        assert!(!find(&objects, "Deployment").to_string().contains("runAsUser"));
    }
}

#[test]
#[ignore = "needs helm"]
fn both_pods_take_the_usual_values() {
    for (component, kind) in [("agent", "DaemonSet"), ("operator", "Deployment")] {
        let class = format!("{component}.priorityClassName=high");
        let toleration = format!("{component}.tolerations[0].key=gpu");
        let objects = objects("values", &[&class, &toleration, "imagePullSecrets[0].name=pull"]);
        let pod = &find(&objects, kind)["spec"]["template"]["spec"];
        let given = [
            &pod["priorityClassName"],
            &pod["tolerations"][0]["key"],
            &pod["imagePullSecrets"][0]["name"],
        ];
        assert_eq!(given, ["high", "gpu", "pull"]);
        assert_eq!(find(&objects, "PodDisruptionBudget")["spec"]["maxUnavailable"], 1);
    }
}

/// The JSON that the operator gets after this flag.
fn operators(flag: &str, values: &[&str]) -> Value {
    let operator = find(&objects("values", values), "Deployment").clone();
    let mut arguments =
        operator["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap().iter();
    serde_json::from_str(arguments.find_map(|it| it.as_str()?.strip_prefix(flag)).unwrap()).unwrap()
}

#[test]
#[ignore = "needs helm"]
fn the_charts_ceilings_are_the_operators_own_defaults() {
    let ceilings = serde_json::from_value::<Ceilings>(operators("--tenants=", &[]));
    assert_eq!(ceilings.unwrap(), Ceilings::default());
}

#[test]
#[ignore = "needs helm"]
fn one_value_adds_contention_to_whatever_the_default_policy_counts() {
    for (values, expected) in [
        ("contention.enabled=false", json!(["os", "ipc"])),
        ("clusterName=a", json!(["os", "ipc", "contention"])),
        ("defaultPolicy.counters.sets={contention,tlb}", json!(["contention", "tlb"])),
        ("defaultPolicy.counters=null", json!(["os", "ipc", "contention"])),
        (
            "defaultPolicy.counters.sets=null,defaultPolicy.counters.events={cs}",
            json!(["contention"]),
        ),
    ] {
        let spec = operators("--default-policy=", &["contention.enabled=true", values]);
        assert_eq!(spec["counters"]["sets"], expected, "{values}");
    }
}

#[test]
#[ignore = "needs helm"]
fn each_dashboard_is_whole_in_a_config_map_that_the_sidecar_finds() {
    let maps = |values: &[&str]| {
        Vec::from_iter(objects("values", values).into_iter().filter(|it| it["kind"] == "ConfigMap"))
    };
    // A null leaves the values as `--reuse-values` does after an older chart.
    for values in [&[][..], &["dashboards=null", "prometheusRule=null"]] {
        assert_eq!(maps(values).len(), 4);
        for map in maps(values) {
            assert_eq!(map["metadata"]["labels"]["grafana_dashboard"], "1");
            let (name, text) = map["data"].as_object().unwrap().iter().next().unwrap();
            let file = std::fs::read_to_string(format!("{CHART}/dashboards/{name}")).unwrap();
            assert_eq!(
                text.as_str().unwrap().parse::<Value>().unwrap(),
                file.parse::<Value>().unwrap()
            );
        }
    }
    let moved = ["dashboards.namespace=ui", "dashboards.labels.a=b", "dashboards.annotations.c=d"];
    let metadata = &maps(&moved)[0]["metadata"];
    let given = [&metadata["namespace"], &metadata["labels"]["a"], &metadata["annotations"]["c"]];
    assert_eq!(given, ["ui", "b", "d"]);
    assert!(metadata["labels"]["grafana_dashboard"].is_null());
    assert!(maps(&["dashboards.enabled=false"]).is_empty());
}

#[test]
#[ignore = "needs helm"]
fn the_prometheus_rule_comes_only_when_asked_for_and_has_the_rules_file() {
    assert!(!render(&[ENDPOINT]).unwrap().contains("monitoring.coreos.com"));
    let objects = objects("values", &["prometheusRule.enabled=true,prometheusRule.labels.a=b"]);
    let rule = find(&objects, "PrometheusRule");
    let file = std::fs::read_to_string(format!("{CHART}/rules/podpmu.yaml")).unwrap();
    assert_eq!(rule["spec"], serde_saphyr::from_str::<Value>(&file).unwrap());
    assert_eq!(rule["metadata"]["labels"]["a"], "b");
}

#[test]
#[ignore = "needs helm"]
fn bad_values_are_refused_with_the_remedy() {
    for (values, expected) in [
        (&[][..], "--set otlp.endpoint=http://"),
        (&["otlp.endpoint=collector:4317"], "must start with http://"),
        (&[ENDPOINT, "otlp.tls.caSecret=ca"], "Use https://"),
        (&[ENDPOINT, "otlp.protocol=http"], "http/protobuf"),
        (&[ENDPOINT, "otlp.endpont=x"], "endpont"),
        (&[ENDPOINT, "defaultPolicy.intervall=5s"], "intervall"),
        (&[ENDPOINT, "defaultPolicy.counters.sets={oss}"], "counters/sets/0"),
        (&[ENDPOINT, "defaultPolicy.podSelector.app=web"], "podSelector"),
        (&[ENDPOINT, "defaultPolicy.interval=10m"], "interval"),
        (&[ENDPOINT, "contention.enabled=true,defaultPolicy.enabled=false"], "which is off"),
        (&[ENDPOINT, "tenants.minInterval=500ms"], "minInterval"),
        (&[ENDPOINT, "agent.resources.limit.memory=1Gi"], "'limit'"),
        (&[ENDPOINT, "agent.capabilities={CAP_BPF}"], "capabilities/0"),
    ] {
        let error = render(values).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
