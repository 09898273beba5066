//! The test cluster, through its commands.

use std::io::Write;
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

pub const NODE_IP: Ipv4Addr = Ipv4Addr::new(10, 244, 0, 1);
pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../charts/podpmu");

pub fn try_run(line: &str, input: &impl ToString) -> Result<String, String> {
    assert!(
        std::env::var("CONTAINERD_NAMESPACE").is_ok() && std::env::var("LAB_NAME").is_ok(),
        "this is not the test cluster"
    );
    let words: Vec<_> = line.split_whitespace().collect();
    let mut command = Command::new(words[0]);
    let mut child = command
        .args(&words[1..])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).ok();
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

#[track_caller]
pub fn run(line: &str) -> String {
    try_run(line, &Value::Null).unwrap()
}

/// Null if there is no such object.
pub fn get(what: &str) -> Value {
    try_run(&format!("kubectl get {what} -o json"), &Value::Null)
        .map_or(Value::Null, |text| serde_json::from_str(&text).unwrap())
}

pub fn policy(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "podpmu.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Without the chart.
pub fn install_crds() {
    for verb in ["apply", "wait --for=condition=Established"] {
        run(&format!("kubectl {verb} -f {}/../crds/podpmu.io.yaml", env!("CARGO_MANIFEST_DIR")));
    }
}
