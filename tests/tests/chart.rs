//! The chart as Helm renders it, with no cluster.
#![cfg(test)]

use std::process::Command;

const ENDPOINT: &str = "otlp.endpoint=http://collector:4317";

fn render(values: &[&str]) -> Result<String, String> {
    let mut helm = Command::new("helm");
    helm.args(["template", "podpmu", concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/podpmu")]);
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
    let templates =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/podpmu/templates"));
    for template in templates.unwrap().map(|entry| entry.unwrap().path()) {
        assert!(!std::fs::read_to_string(&template).unwrap().contains("lookup "), "{template:?}");
    }
}

#[test]
#[ignore = "needs helm"]
fn what_rdt_needs_goes_with_its_switch() {
    let [on, off] =
        ["rdt.enabled=true", "rdt.enabled=false"].map(|it| render(&[ENDPOINT, it]).unwrap());
    for privilege in ["hostPID: true", "\"DAC_OVERRIDE\"", "path: /sys/fs,"] {
        assert!(on.contains(privilege) && !off.contains(privilege), "{privilege}");
    }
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
    ] {
        let error = render(values).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
