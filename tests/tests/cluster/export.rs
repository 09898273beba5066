//! The chart's export and privilege settings.

use podpmu_tests::{Tls, eventually, until};
use serde_json::json;

use crate::lab::{Lab, NODE_IP, get, needs_sys_admin};

#[test]
#[ignore = "needs the test cluster"]
fn a_service_is_reached_with_tls_and_headers_from_secrets_and_an_outage_shows() {
    let tls = Tls::for_host("collector.secure.svc");
    let mut lab = Lab::new("secure", Some(&tls));
    let secret = json!({"ca.crt": tls.authority, "tls.crt": tls.certificate, "tls.key": tls.key, "headers": "x-token=s3cret\n"});
    lab.apply(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "otlp"}, "stringData": secret}));
    lab.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "collector"}, "spec": {"ports": [{"port": 4317}]}}));
    lab.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": {"name": "collector", "labels": {"kubernetes.io/service-name": "collector"}},
        "ports": [{"name": "", "port": lab.collector.address.port()}], "endpoints": [{"addresses": [NODE_IP]}],
    }));
    lab.install(&json!({
        "otlp": {
            "endpoint": "https://collector.secure.svc:4317", "compression": "gzip",
            "headersSecret": {"name": "otlp"}, "tls": {"caSecret": "otlp", "clientSecret": "otlp"},
        },
        "defaultPolicy": {"interval": "1s"},
    }));
    let request = eventually("a request", || lab.collector.requests().pop());
    assert!(request.headers["x-token"] == "s3cret" && request.headers["grpc-encoding"] == "gzip");

    lab.collector.go_down();
    lab.await_reason("clusterprofilingpolicy/podpmu-default", "ExportFailing");
    lab.collector.come_back(Some(&tls));
    lab.await_reason("clusterprofilingpolicy/podpmu-default", "Measuring");
}

#[test]
#[ignore = "needs the test cluster"]
fn a_pod_that_may_not_use_bpf_counts_through_cgroups() {
    let lab = Lab::new("nobpf", None);
    let endpoint = format!("http://{}", lab.collector.address);
    lab.install(&json!({"otlp": {"endpoint": endpoint}, "defaultPolicy": {"interval": "1s"}, "agent": {"capabilities": ["PERFMON"]}}));
    lab.await_reason(
        "clusterprofilingpolicy/podpmu-default",
        if needs_sys_admin() { "PermissionDenied" } else { "Measuring" },
    );
    if !needs_sys_admin() {
        let agent = || lab.collector.samples_with("k8s.container.name", "agent").event("cpu_clock");
        until("the agent's own CPU time", || !agent().is_empty() && agent().total() > 0.0);
        let event = &get("profilingnodes")["items"][0]["status"]["events"][0];
        assert!(
            event["backend"] == "cgroup"
                && event["backendReason"].as_str().unwrap().contains("CAP_BPF"),
            "{event}"
        );
    }
}
