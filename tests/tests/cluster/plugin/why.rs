use podpmu_tests::until;
use serde_json::{Value, json};

use super::{Plugin, spinner};
use crate::lab::{Lab, policy};

/// Each finding's cause and suspects.
fn findings(plugin: &Plugin<'_>, pod: &str) -> Vec<Value> {
    let verdict = plugin.json(&format!("why {pod} --duration 1s"));
    let findings = verdict["containers"][0]["findings"].as_array().unwrap().iter();
    findings.map(|it| json!([it["cause"], it["suspects"]])).collect()
}

pub fn names_the_hog(plugin: &Plugin<'_>) {
    let trials = Vec::from_iter((0..20).map(|_| findings(plugin, "victim")));
    let right =
        trials.iter().filter(|it| it.contains(&json!(["neighbour", ["plugin/hog"]]))).count();
    println!("why named the hog, and only the hog, in {right} of 20 trials");
    assert!(right >= 19 && !json!(trials).to_string().contains("bystander"), "{trials:?}");
    let text = plugin.run("why pod/victim -d 1");
    assert!(text.contains("Suspect: plugin/hog, which had the CPU for"), "{text}");
}

pub fn tells_a_limit_from_a_neighbour(plugin: &Plugin<'_>) {
    let mut limited = spinner("limited", 0);
    limited["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "100m"}});
    plugin.start(&[limited]);
    for _ in 0..3 {
        let found = findings(plugin, "limited");
        assert!(
            found[0] == json!(["ownLimit", []]) && found.iter().all(|it| it[1] == json!([])),
            "{found:?}"
        );
    }
    assert!(
        plugin.run("why limited -d 1").contains("Its own CPU limit of 100m: it was throttled for")
    );
}

#[test]
#[ignore = "needs the test cluster"]
fn one_value_exports_who_delays_whom_and_a_session_disturbs_no_total() {
    let lab = Lab::new("contention", None);
    let mut values = lab.values();
    (values["defaultPolicy"], values["contention"]) =
        (json!({"interval": "1s"}), json!({"enabled": true}));
    lab.install(&values);
    let (plugin, mut hidden) = (Plugin::of(&lab), spinner("hidden", 0));
    hidden["metadata"]["annotations"] = json!({"podpmu.io/exclude": "true"});
    [spinner("victim", 0), spinner("hog", 0), hidden].iter().for_each(|it| lab.apply(it));

    let waits = || lab.samples("victim").metric("podpmu.contention.wait");
    let has_waited =
        |key, value| waits().with(key, value).0.last().is_some_and(|it| it.value > 0.5);
    until("both neighbours' turns", || {
        has_waited("suspect.k8s.pod.name", "hog") && has_waited("by", "rest")
    });
    assert_eq!(findings(&plugin, "victim")[0], json!(["neighbour", ["contention/hog"]]));
    let sampling = json!({"podSelector": {"matchLabels": {"app": "victim"}}, "sampling": [{"frequency": 99, "threads": ["another"]}]});
    lab.apply(&policy("ProfilingPolicy", "picky", sampling));
    lab.await_reason("profilingpolicy/picky", "Measuring");
    plugin.run("profile victim -d 1s");
    lab.await_counting("victim");
    assert_eq!(lab.samples("victim").metric("podpmu.sampling.samples").total(), 0.0);

    let for_the_hog = waits()
        .with("suspect.k8s.pod.uid", lab.get("pod/hog")["metadata"]["uid"].as_str().unwrap());
    assert!(
        for_the_hog.total() > 0.5
            && for_the_hog.0[0].get("suspect.k8s.namespace.name") == "contention"
    );
    assert!(
        !waits().values_of("suspect.k8s.pod.name").contains("hidden")
            && lab.collector.profiles().0.is_empty()
    );
    plugin.refuses("why hidden", "podpmu.io/exclude");
    let own = policy("ProfilingPolicy", "own", json!({"counters": {"sets": ["contention"]}}));
    assert!(lab.try_apply(&own).unwrap_err().contains("for a ClusterProfilingPolicy"));
}
