use podpmu_crds::{Gap, NodePolicyStatus, NodeStatus};
use serde_json::json;

use super::fixture::Cluster;

#[test]
fn a_gap_on_many_nodes_is_one_entry_and_a_status_stays_small() {
    let mut cluster = Cluster::of(100);
    cluster.apply("p", json!({}));
    for node in 0..100 {
        let own = Gap::new("UnknownEvent", "m".repeat(99_999), "r").about(format!("e{node}"));
        let entry = NodePolicyStatus {
            config: "cluster.p".into(),
            observed_generation: 1,
            gaps: vec![Gap::new("LimitReached", "a", "r"), Gap::new("LimitReached", "b", "r"), own],
            ..Default::default()
        };
        let status = NodeStatus { policies: vec![entry], ..Default::default() };
        cluster.world.reports.insert(format!("n{node}"), Some(status.into()));
    }
    let status = cluster.status("p");
    assert_eq!((status.gaps.len(), status.gaps[0].nodes), (16, 100));
    assert_eq!(status.gaps[0].example_nodes, ["n0", "n1", "n10"]);
    assert_eq!(status.conditions[0].message, "On 100 nodes, such as n0: a. r");
    assert!(serde_json::to_string(status).unwrap().len() < 10_000);
}

#[test]
fn a_missing_pmu_and_windows_leave_a_policy_ready() {
    let mut cluster = Cluster::of(2);
    cluster.world.nodes.insert("win".into(), [("os".into(), "windows".into())].into());
    cluster.apply("p", json!({}));
    for (on_n0, expected) in [
        ((2, &[][..]), "True Measuring 2 2/5 20"),
        ((0, &["NoHardwarePmu"]), "True NoHardwarePmu 2 0/5 0"),
        ((2, &["UnknownEvent"]), "False UnknownEvent 2 2/5 20"),
    ] {
        cluster.report("n0", &[("cluster.p", 2, on_n0.0, on_n0.1)]);
        cluster.report("n1", &[("cluster.p", 3, 0, &["NoHardwarePmu"])]);
        assert_eq!(cluster.row("p"), expected);
    }
    assert!(
        cluster
            .status("p")
            .gaps
            .iter()
            .any(|it| it.gap.reason == "NoAgent" && it.example_nodes == ["win"])
    );
    assert_eq!(cluster.events, ["Measuring", "NoHardwarePmu", "UnknownEvent"]);
}

#[test]
fn a_node_whose_agent_is_gone_measures_nothing_and_concerns_only_those_with_pods_there() {
    let mut cluster = Cluster::of(2);
    ["p", "a/p", "b/p"].into_iter().for_each(|key| cluster.apply(key, json!({})));
    cluster.report("n0", &[("cluster.p", 1, 1, &[]), ("ns.a.p", 1, 1, &[])]);
    cluster.report("n1", &[("cluster.p", 1, 1, &[]), ("ns.b.p", 1, 1, &[])]);
    cluster.pass(200);

    cluster.world.agent_pods.get_mut("n1").unwrap().ready = false;
    assert_eq!(cluster.row("p"), "False AgentNotReady 1 1/2 10");
    assert_eq!(cluster.row("a/p"), "True Measuring 1 1/1 10");
    assert_eq!(cluster.row("b/p"), "False AgentNotReady 0 0/1 0");
    cluster.world.agent_pods.remove("n1");
    assert_eq!(cluster.row("p"), "False AgentMissing 1 1/2 10");
    assert!(cluster.world.reports.contains_key("n1"));
    cluster.world.agent_pods.get_mut("n0").unwrap().since = cluster.now;
    assert_eq!(cluster.row("p"), "Unknown AgentStarting 1 1/2 10", "as in a rollout");

    // The DaemonSet no longer wants one there.
    cluster.world.agent_sets.get_mut("agents").unwrap().desired = 1;
    assert_eq!(cluster.row("p"), "True Measuring 1 1/1 10");
    cluster.world.nodes.remove("n0");
    cluster.world.agent_sets.get_mut("agents").unwrap().desired = 0;
    assert_eq!(cluster.row("p"), "False NoNodes 0 0/0 0");
    assert!(cluster.world.reports.is_empty());
}

#[test]
fn a_new_node_has_two_minutes_to_start_its_agent() {
    let mut cluster = Cluster::of(2);
    cluster.apply("p", json!({}));
    cluster.report("n0", &[("cluster.p", 1, 1, &[])]);
    cluster.world.reports.remove("n1");
    cluster.world.agent_pods.get_mut("n1").unwrap().ready = false;
    assert_eq!(cluster.row("p"), "True Measuring 1 1/1 10");
    assert!(cluster.world.reports["n1"].is_none());
    cluster.report("n1", &[("cluster.p", 1, 1, &[])]);
    assert_eq!(cluster.row("p"), "Unknown AgentStarting 1 1/2 10");
    cluster.pass(120);
    assert_eq!(cluster.row("p"), "False AgentNotReady 1 1/2 10");
}

#[test]
fn a_selector_that_matches_nothing_is_named() {
    let mut cluster = Cluster::of(1);
    let nothing = json!({"matchLabels": {"no": "such"}});
    for (key, field, expected) in [
        ("a/p", "podSelector", "No running container matches spec.podSelector."),
        ("a/q", "nodeSelector", "spec.nodeSelector matches no node that can run an agent."),
        ("p", "namespaceSelector", "spec.namespaceSelector matches no namespace."),
    ] {
        cluster.apply(key, json!({field: nothing}));
        (key == "p").then(|| cluster.report("n0", &[("cluster.p", 0, 0, &[])]));
        assert_eq!(cluster.status(key).conditions[0].message, expected);
    }
}

#[test]
fn an_edit_is_one_config_write_and_is_pending_until_the_agents_have_it() {
    let mut cluster = Cluster::of(1);
    cluster.apply("a/p", json!({}));
    assert_eq!(cluster.world.policies["a/p"].status.conditions[0].reason, "Pending");
    cluster.report("n0", &[("ns.a.p", 1, 1, &[])]);
    assert_eq!(cluster.row("a/p"), "True Measuring 1 1/1 10");
    cluster.apply("a/p", json!({"interval": "10s"}));
    assert_eq!(cluster.row("a/p"), "Unknown Pending 0 1/1 10");
    let [ready, limited] = &cluster.status("a/p").conditions[..] else { panic!() };
    assert_eq!((ready.observed_generation, limited.status.as_str()), (Some(2), "Unknown"));
    assert_eq!(cluster.world.configs["ns.a.p"].metadata.generation, Some(2));
}

#[test]
fn pod_churn_costs_a_write_in_five_seconds() {
    let mut cluster = Cluster::of(1);
    cluster.apply("p", json!({}));
    let write = |containers| {
        cluster.report("n0", &[("cluster.p", containers, containers, &[])]);
        cluster.pass(1)
    };
    assert_eq!((1..=20).map(write).sum::<usize>(), 4);
    assert_eq!(cluster.row("p"), "True Measuring 1 20/20 200");
}

#[test]
fn a_policy_that_cannot_be_read_says_so_once_and_holds_up_no_other() {
    let mut cluster = Cluster::of(1);
    cluster.apply("a/bad", json!({"expiresAt": "soon"}));
    cluster.apply("a/good", json!({"suspend": true}));
    assert!(cluster.status("a/bad").conditions[0].message.starts_with("spec.expiresAt"));
    assert_eq!(Vec::from_iter(cluster.world.configs.keys()), ["ns.a.good"]);
    assert_eq!(cluster.events, ["InvalidPolicy", "Suspended"]);
}

#[test]
fn ceilings_bind_tenants_only_and_each_is_said() {
    let mut cluster = Cluster::of(1);
    cluster.settings.ceilings.max_policies = 1;
    let spec = json!({"interval": "1s", "uncore": {"sets": ["power"]}});
    for key in ["p", "q", "a/z", "a/a"] {
        cluster.apply(key, spec.clone());
        cluster.pass(1);
    }
    let configs = cluster.world.configs.iter().map(|(name, config)| {
        let spec = config.spec.as_ref().unwrap();
        format!("{name} {} {:?} {:?}", spec.interval_millis, spec.uncore_sets, spec.max_events)
    });
    assert_eq!(
        Vec::from_iter(configs),
        [
            r#"cluster.p 1000 ["power"] None"#,
            r#"cluster.q 1000 ["power"] None"#,
            "ns.a.z 5000 [] Some(16)"
        ]
    );
    assert!(cluster.status("a/z").conditions[0].message.contains("tenants.uncore"));
    assert!(cluster.status("a/a").conditions[1].message.contains("tenants.maxPolicies"));

    cluster.apply("a/z", json!({"interval": "1s"}));
    cluster.report("n0", &[("ns.a.z", 1, 1, &[])]);
    let [ready, limited] = &cluster.status("a/z").conditions[..] else { panic!() };
    assert_eq!([&ready.status, &limited.status], ["True", "True"]);
    assert!(limited.message.starts_with("interval: it is raised to 5s"));
}

#[test]
fn a_namespaces_series_go_by_priority_and_a_held_policy_returns_when_there_is_room() {
    let mut cluster = Cluster::of(1);
    cluster.settings.ceilings.max_series = 100;
    for (key, priority) in [("a/high", 1), ("a/low", 0), ("b/other", 0), ("all", 0)] {
        cluster.apply(key, json!({"priority": priority}));
    }
    // As an agent would: it matches for a policy that is held back, and measures nothing.
    let run = |cluster: &mut Cluster, high| {
        for _ in 0..4 {
            let entries =
                [("ns.a.high", high), ("ns.a.low", 5), ("ns.b.other", 10), ("cluster.all", 99)];
            let entries = entries.map(|(config, matched)| {
                let is_held =
                    cluster.world.configs[config].spec.as_ref().unwrap().held_back.is_some();
                (config, matched, if is_held { 0 } else { matched }, &[][..])
            });
            cluster.report("n0", &entries);
            cluster.pass(1);
        }
        ["a/high", "a/low", "b/other", "all"].map(|key| cluster.status(key).series)
    };
    assert_eq!(run(&mut cluster, 5), [50, 50, 100, 990]);
    assert_eq!(run(&mut cluster, 6), [60, 0, 100, 990]);
    assert_eq!(cluster.row("a/low"), "False CeilingReached 1 0/5 0");
    assert!(cluster.status("a/low").conditions[1].message.starts_with("it would make 50 series"));
    for (spec, stays) in
        [(json!({"interval": "9s"}), true), (json!({"counters": {"sets": ["os"]}}), false)]
    {
        cluster.apply("a/low", spec);
        assert_eq!(
            cluster.world.configs["ns.a.low"].spec.as_ref().unwrap().held_back.is_some(),
            stays
        );
    }
    assert_eq!(run(&mut cluster, 11), [0, 50, 100, 990]);
    assert_eq!(run(&mut cluster, 2), [20, 50, 100, 990]);
}

#[test]
fn a_hold_goes_by_what_the_policy_really_made() {
    let mut cluster = Cluster::of(1);
    cluster.settings.ceilings.max_series = 50;
    cluster.apply("a/p", json!({}));
    // Only a tenth of its containers can be measured.
    cluster.report("n0", &[("ns.a.p", 100, 10, &[])]);
    assert!(cluster.row("a/p").starts_with("False CeilingReached"));
    cluster.report("n0", &[("ns.a.p", 50, 0, &[])]);
    cluster.pass(1);
    assert_eq!(cluster.world.configs["ns.a.p"].spec.as_ref().unwrap().held_back, None);
}
