//! From a policy's text to its compiled config.
#![cfg(test)]

use podpmu_crds::{AgentConfigSpec, MAX_FILE_BYTES, Namespaces, crd_manifest, parse_policies};

const CHECKOUT: &str = "\
apiVersion: podpmu.io/v1alpha1
kind: ProfilingPolicy
metadata:
  name: checkout
  namespace: shop
spec:
  podSelector:
    matchLabels: {app: checkout}
  interval: 1m30s
  counters:
    events: [branch-misses]
";

fn compile(text: impl AsRef<[u8]>) -> Result<Vec<AgentConfigSpec>, String> {
    let namespaces: Namespaces = [("shop", "retail"), ("bank", "finance")]
        .map(|(name, team)| (name.into(), [("team".into(), team.into())].into()))
        .into();
    let policies = parse_policies(text.as_ref()).map_err(|error| error.to_string())?;
    policies.iter().map(|policy| policy.compile(&namespaces).map_err(|e| e.to_string())).collect()
}

fn with_spec(kind: &str, spec: &str) -> Result<AgentConfigSpec, String> {
    compile(format!("{{apiVersion: podpmu.io/v1alpha1, kind: {kind}, spec: {spec}}}"))
        .map(|mut configs| configs.remove(0))
}

#[test]
fn the_stored_crds_match_the_types() {
    let generated = crd_manifest().unwrap();
    assert!(generated == include_str!("../podpmu.io.yaml"), "run `make generate`");
    let in_chart = include_str!("../../charts/podpmu/templates/crds.yaml");
    assert!(generated == in_chart, "run `make generate`");
    let values = include_str!("../../charts/podpmu/values.schema.json");
    let parse = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    let generated = podpmu_crds::with_default_policy(values).unwrap();
    assert!(parse(&generated) == parse(values), "run `make generate`");
}

#[test]
fn an_empty_spec_counts_os_and_ipc_everywhere_every_30s() {
    let config = with_spec("ClusterProfilingPolicy", "{}").unwrap();
    assert_eq!(config.sets, ["os", "ipc"]);
    assert_eq!((config.interval_millis, config.namespaces), (30_000, None));
}

#[test]
fn a_namespaced_policy_covers_its_namespace_and_its_listed_events_only() {
    let config = compile(CHECKOUT).unwrap().remove(0);
    assert_eq!(config.namespaces.unwrap(), ["shop"]);
    assert_eq!((config.sets.len(), config.interval_millis), (0, 90_000));
    assert_eq!(config.events, ["branch-misses"]);
}

#[test]
fn a_namespace_selector_becomes_a_list_that_may_be_empty() {
    let of_team = |team| {
        let spec = format!("{{namespaceSelector: {{matchLabels: {{team: {team}}}}}}}");
        with_spec("ClusterProfilingPolicy", &spec).unwrap().namespaces
    };
    assert_eq!(of_team("retail"), Some(vec!["shop".into()]));
    assert_eq!(of_team("nobody"), Some(vec![]));
}

#[test]
fn a_file_as_people_save_it_gives_the_same_config() {
    let utf16: Vec<u8> =
        format!("\u{feff}{CHECKOUT}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let exported = format!("{CHECKOUT}status:\n  nodes: 3\n")
        .replace("  name:", "  uid: '1'\n  name:")
        .replace('\n', "\n  ");
    for variant in [
        CHECKOUT.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{CHECKOUT}").into_bytes(),
        format!("---\n# nothing\n---\n{CHECKOUT}---\n").into_bytes(),
        format!("apiVersion: v1\nkind: List\nitems:\n- {exported}").into_bytes(),
        utf16,
    ] {
        assert_eq!(compile(&variant), compile(CHECKOUT), "{}", String::from_utf8_lossy(&variant));
    }
    assert_eq!(compile(format!("{CHECKOUT}---\n{CHECKOUT}")).unwrap().len(), 2);
}

#[test]
fn a_bad_spec_is_refused_with_the_field_named() {
    let too_many = format!("{{counters: {{events: [{}]}}}}", "a,".repeat(33));
    for (spec, expected) in [
        ("{intervall: 5s}", r#"unknown field "spec.intervall""#),
        ("{counters: {set: [os]}}", r#"unknown field "spec.counters.set""#),
        ("{podSelector: {app: x}}", r#"unknown field "spec.podSelector.app""#),
        ("{namespaceSelector: {}}", r#"unknown field "spec.namespaceSelector""#),
        ("{counters: {sets: [oss]}}", "spec.counters.sets[0]: unknown variant `oss`"),
        ("{counters: {sets: []}}", "spec.counters: counts nothing"),
        ("{interval: 30}", "spec.interval: invalid type"),
        ("{interval: 999ms}", "between 1s and 2m"),
        ("{interval: 121s}", "between 1s and 2m"),
        ("{interval: -5s}", "between 1s and 2m"),
        ("{containers: ['']}", "spec.containers: each entry"),
        (
            "{podSelector: {matchExpressions: [{key: a, operator: NotIn, values: []}]}}",
            "at least one value",
        ),
        (
            "{nodeSelector: {matchExpressions: [{key: a, operator: Is}]}}",
            "spec.nodeSelector: the operator",
        ),
        ("{counters: {sets: [kernel]}}", "for a ClusterProfilingPolicy"),
        ("{interruptIsolatedCpus: true}", "unknown field"),
        ("{expiresAt: tomorrow}", "spec.expiresAt"),
        ("{counters: {custom: [{name: a, event: r1}]}}", "missing field `cpuModels`"),
        (
            "{counters: {custom: [{name: a, event: r1, cpuModels: [Skylake]}]}}",
            "such as GenuineIntel-6-8F",
        ),
        ("{counters: {custom: [{name: a b, event: r1, cpuModels: ['0x1']}]}}", "custom.name"),
        ("{sampling: [{frequency: 9, period: 9}]}", "not both"),
        ("{sampling: [{frequency: 0}]}", "spec.sampling.frequency: 0 is not from 1 to 10000"),
        ("{sampling: [{threads: [' ']}]}", "spec.sampling.threads: each entry"),
        ("{sampling: [{frequncy: 9}]}", r#"unknown field "spec.sampling.0.frequncy""#),
        ("{sampling: [{}, {}, {}, {}, {}]}", "the limit is 4"),
        ("{loadLatency: {}}", r#"unknown field "spec.loadLatency""#),
        ("{regions: []}", r#"unknown field "spec.regions""#),
        (&too_many, "has 33 entries; the limit is 32"),
    ] {
        let error = with_spec("ProfilingPolicy", spec).unwrap_err();
        assert!(error.contains(expected), "{spec}: {error}");
    }
}

#[test]
fn a_bad_region_or_threshold_is_refused() {
    let region = "{name: a, start: {symbol: s}, end: {symbol: e}}";
    for (spec, expected) in [
        (format!("{{regions: [{region}, {region}]}}"), "there twice"),
        (format!("{{regions: [{}]}}", region.replace(": e", ": ' s'")), "two functions"),
        (format!("{{regions: [{}]}}", region.replace(": a", ": a/b")), "spec.regions.name"),
        ("{regions: [{name: a, start: {symbol: s}}]}".into(), "missing field `end`"),
        ("{loadLatency: {thresholdCycles: 70000}}".into(), "spec.loadLatency.thresholdCycles"),
    ] {
        let error = with_spec("ClusterProfilingPolicy", &spec).unwrap_err();
        assert!(error.contains(expected), "{spec}: {error}");
    }
}

#[test]
fn a_tenants_sampling_is_slowed_to_the_ceiling_and_the_clusters_is_not() {
    let spec = "{counters: {sets: []}, sampling: [{frequency: 999}, {period: 1}, {frequency: 99}]}";
    let rates = |kind| {
        let mut config = with_spec(kind, spec).unwrap();
        let lost = podpmu_crds::Ceilings::default().apply(&mut config).len();
        (Vec::from_iter(config.sampling.iter().map(|it| it.hertz())), lost)
    };
    assert_eq!(rates("ProfilingPolicy"), (vec![Some(200), Some(19), Some(99)], 2));
    assert_eq!(rates("ClusterProfilingPolicy"), (vec![Some(999), None, Some(99)], 0));
}

#[test]
fn a_file_that_is_no_policy_is_refused_with_the_cause() {
    for (text, expected) in [
        ("# nothing\n".into(), "holds no policy"),
        ("a: [".into(), "not valid YAML"),
        (CHECKOUT.replace("ProfilingPolicy", "Pod"), r#"kind is "Pod""#),
        (CHECKOUT.replace("v1alpha1", "v2"), "use podpmu.io/v1alpha1"),
        (
            format!("{CHECKOUT}---\n{}", CHECKOUT.replace("spec", "Spec")),
            "document 2: unknown field",
        ),
        ("#".repeat(MAX_FILE_BYTES + 1), "limit of 4 MiB"),
    ] {
        let error = compile(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
