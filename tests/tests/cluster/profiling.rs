//! Profiles and regions of real pods, whose files only their own root has.

use podpmu_tests::{Answer, program, until};
use serde_json::{Value, json};

use crate::lab::{Lab, container, get, pod, policy};

/// It copies the program into its own layer, and runs it as a user that is not root.
pub fn running(name: &str, file: &str, rounds: u32) -> Value {
    let mut main = container(
        "main",
        &format!("cp /programs/{file} /tmp/app && chmod 700 /tmp/app && exec /tmp/app {rounds}"),
    );
    main["volumeMounts"] =
        json!([{"name": "programs", "mountPath": "/programs", "readOnly": true}]);
    let mut pod = pod(name, &[main]);
    pod["spec"]["volumes"] =
        json!([{"name": "programs", "hostPath": {"path": program(file).parent()}}]);
    pod["spec"]["securityContext"] = json!({"runAsUser": 1000});
    pod["spec"]["restartPolicy"] = "Never".into();
    pod
}

#[test]
#[ignore = "needs the test cluster"]
fn selected_pods_get_named_profiles_and_regions_and_a_collector_without_them_shows() {
    let lab = Lab::installed("profiling");
    let mut excluded = running("excluded", "split-c", 99_999);
    excluded["metadata"]["annotations"] = json!({"podpmu.io/exclude": "true"});
    lab.apply(&excluded);
    let selector = json!({"matchLabels": {"kubernetes.io/metadata.name": "profiling"}});
    let languages = [("c", ""), ("rust", "split::"), ("go", "main."), ("go-pie", "main.")];
    let named = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["c", "rust", "go", "go-pie", "excluded"]}]});
    let spec = json!({"namespaceSelector": selector, "podSelector": named, "interval": "1s", "sampling": [{"frequency": 1999}]});
    lab.apply(&policy("ClusterProfilingPolicy", "cpu", spec));
    lab.await_reason("clusterprofilingpolicy/cpu", "NothingMatched");
    for (language, _) in languages {
        lab.apply(&running(language, &format!("split-{language}"), 60));
    }
    for (language, prefix) in languages {
        lab.kubectl(&format!(
            "wait pod/{language} --for=jsonpath={{.status.phase}}=Succeeded --timeout=80s"
        ));
        let profile = || {
            lab.collector
                .profiles()
                .with("k8s.pod.name", language)
                .with("process.executable.name", "app")
        };
        until("its samples", || profile().samples() > 1500);
        profile().assert_split(prefix);
    }
    assert_eq!(
        Vec::from_iter(lab.collector.profiles().values_of("k8s.pod.name")),
        ["c", "go", "go-pie", "rust"]
    );
    assert!(
        lab.collector
            .profiles()
            .0
            .iter()
            .any(|it| it.files[0] == "[kernel]" && it.functions[0] != "[kernel]")
    );
    assert_eq!(
        get("profilingnodes")["items"][0]["status"]["abilities"]["profiling"][0],
        "sampling"
    );

    let own = json!({"matchLabels": {"app": "steady"}});
    let regions = json!([{"name": "hot", "start": {"symbol": "hot"}, "end": {"symbol": "cold", "binary": "/tmp/app"}}]);
    lab.apply(&running("steady", "split-c", 99_999));
    lab.apply(&policy(
        "ClusterProfilingPolicy",
        "regions",
        json!({"podSelector": own, "interval": "1s", "regions": regions}),
    ));
    lab.apply(&policy(
        "ProfilingPolicy",
        "own",
        json!({"podSelector": own, "interval": "1s", "sampling": [{"frequency": 999}]}),
    ));
    let calls = || lab.samples("steady").metric("podpmu.region.calls");
    until("calls", || !calls().is_empty() && calls().total() > 10.0);
    for (suspend, reason) in [(true, "Suspended"), (false, "Measuring")] {
        lab.kubectl(&format!(r#"patch clusterprofilingpolicy regions --type merge -p {{"spec":{{"suspend":{suspend}}}}}"#));
        lab.await_reason("clusterprofilingpolicy/regions", reason);
    }
    let before = calls().total();
    until("the calls to go on", || calls().total() > before + 10.0);
    let status = lab.await_reason("profilingpolicy/own", "Measuring");
    assert!(status["conditions"].to_string().contains("tenants.maxSamplingFrequency"), "{status}");

    lab.collector.answer(Answer::NoProfiles);
    lab.await_reason("profilingpolicy/own", "ProfilesRefused");
    lab.await_reason("clusterprofilingpolicy/regions", "Measuring");
    lab.await_counting("steady");

    for (kind, spec, expected) in [
        ("ProfilingPolicy", json!({"regions": regions}), "unknown field"),
        ("ProfilingPolicy", json!({"sampling": [{"frequency": 1, "period": 1}]}), "not both"),
        (
            "ClusterProfilingPolicy",
            json!({"regions": [regions[0], regions[0]]}),
            "a name of its own",
        ),
    ] {
        let error = lab.try_apply(&policy(kind, "bad", spec)).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
