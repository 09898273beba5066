//! Bad input gives one line that names the cause, before any privilege is needed.
#![cfg(test)]

use std::process::Command;

const GOOD: &str = "{apiVersion: podpmu.io/v1alpha1, kind: ProfilingPolicy, spec: {}}";

fn refusal(policy: Option<&str>, arguments: &[&str], environment: &[(&str, &str)]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_podpmu-agent"));
    command
        .current_dir(&folder)
        .env_clear()
        .env("HOME", folder.path())
        .envs(environment.iter().copied());
    command.arg("run").args(arguments);
    if let Some(policy) = policy {
        std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
        command.arg("--policy=policy.yaml");
    }
    let output = command.output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && message.lines().count() == 1, "{message}");
    message
}

#[test]
fn each_mistake_is_named() {
    let spec = |spec| GOOD.replace("{}", spec);
    let otlp = |name, value| {
        refusal(
            Some(GOOD),
            &[],
            &[("OTEL_EXPORTER_OTLP_ENDPOINT", "https://127.0.0.1:1"), (name, value)],
        )
    };
    for (message, expected) in [
        (refusal(None, &["--policy=missing.yaml"], &[]), "\"missing.yaml\": No such file"),
        (refusal(None, &["--policy=/dev/zero"], &[]), "limit of 4 MiB"),
        (refusal(None, &["--output=json"], &[]), "give --policy FILE"),
        (refusal(Some("a:\n\t- b\n"), &[], &[]), "line 2"),
        (refusal(Some(&spec("{intervl: 1s}")), &[], &[]), "spec.intervl"),
        (
            refusal(Some(&spec("{containers: [web]}")), &[], &[]),
            "spec.containers needs names and labels from a cluster",
        ),
        (refusal(Some(GOOD), &["--output=json", "--cgroup-root=."], &[]), "no cgroup hierarchy"),
        (otlp("OTEL_EXPORTER_OTLP_ENDPOINT", "collector:4317"), "http://collector:4317"),
        (otlp("OTEL_EXPORTER_OTLP_CERTIFICATE", "policy.yaml"), "holds no certificate"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}
