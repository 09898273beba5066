//! From rules to groups.

use podpmu_pmu::counters::MAX_EVENTS;
use serde_json::{Value, json};

use super::fixture::{Counters, Host, rule};
use super::*;

fn events(events: &[&str]) -> Rule {
    rule(json!({"events": events}))
}

fn tenant(namespace: &str, mut config: Value) -> Rule {
    config["policy"] = json!({"namespace": namespace, "name": "p"});
    config["namespaces"] = json!([namespace]);
    rule(config)
}

/// Each group's configs.
fn groups(plan: &Plan) -> Vec<Vec<u64>> {
    plan.groups.iter().map(|group| group.iter().map(|it| it.encoding.config[0]).collect()).collect()
}

fn granted(plan: &Plan, rule: usize) -> Vec<String> {
    plan.grants[rule].series.iter().map(|&it| plan.series[it].recipe.name.label()).collect()
}

fn gaps(plan: &Plan, rule: usize) -> Vec<String> {
    plan.grants[rule]
        .gaps
        .iter()
        .map(|it| format!("{} {}", it.reason, it.event.as_deref().unwrap_or("")))
        .collect()
}

#[test]
fn overlapping_policies_share_each_counter_and_ratios_stay_together() {
    let rules = [
        events(&["CPU-CYCLES", "branch-misses", "instructions"]),
        rule(json!({"sets": ["ipc"], "events": ["cycles"]})),
    ];
    let plan = Host::zen(4).plan(&rules, 6);
    assert_eq!(groups(&plan), [vec![5], vec![0, 1]]);
    assert_eq!(granted(&plan, 1), ["cycles", "instructions"]);
    let coverage = plan.series.iter().map(|it| it.recipe.name.coverage_group());
    assert_eq!(Vec::from_iter(coverage), ["ipc", "branch", "ipc"]);
}

#[test]
fn a_namespaces_policies_share_its_ceiling_and_leave_the_others_theirs() {
    let tenant = |namespace, sets: &[&str]| {
        rule(json!({"policy": {"namespace": namespace, "name": "p"}, "sets": sets, "maxEvents": 8}))
    };
    let rules =
        [tenant("a", &["os"]), tenant("a", &["os", "ipc", "branch"]), tenant("b", &["branch"])];
    let plan = Host::zen(4).plan(&rules, 6);
    assert_eq!([0, 1, 2].map(|rule| granted(&plan, rule).len()), [5, 7, 2]);
    assert_eq!(
        gaps(&plan, 1),
        ["CeilingReached branches (set branch), branch-misses (set branch)"]
    );
}

#[test]
fn a_group_that_the_free_counters_cannot_hold_is_split() {
    let rules = [events(&["{cycles,instructions,branches,branch-misses}"])];
    for (free, expected) in [(4, vec![4]), (3, vec![3, 1]), (2, vec![2, 2]), (0, vec![])] {
        let plan = Host::zen(4).plan(&rules, free);
        assert_eq!(Vec::from_iter(plan.groups.iter().map(Vec::len)), expected);
        assert!(plan.series.iter().all(|it| it.split == (free < 4)));
        assert_eq!(gaps(&plan, 0).len(), usize::from(free == 0));
    }
}

#[test]
fn groups_that_must_take_turns_each_leave_a_counter_free() {
    let rules = [events(&["cycles,instructions,branches,branch-misses,ref-cycles,bus-cycles,l1d"])];
    let sizes = |free| Vec::from_iter(Host::zen(4).plan(&rules, free).groups.iter().map(Vec::len));
    assert_eq!((sizes(8), sizes(7), sizes(4)), (vec![1; 7], vec![6, 1], vec![3, 3, 1]));
}

#[test]
fn one_missing_event_spoils_nothing_else() {
    let rules = [rule(json!({"sets": ["ipc", "future"], "events": ["cyles,cs", "{", "cs:u"]}))];
    let plan = plan(
        &rules,
        &Host::zen(4).catalog(),
        32,
        &mut Counters { free: 6, lacks: Some(1) },
        &Plan::default(),
    );
    assert_eq!(granted(&plan, 0), ["cycles", "context-switches"]);
    assert_eq!(
        gaps(&plan, 0),
        [
            "UnsupportedCpu instructions (set ipc)",
            "UnknownEvent future",
            "UnknownEvent cyles",
            "InvalidEvent {",
            "InvalidEvent cs:u"
        ]
    );
    assert!(plan.grants[0].gaps[2].remedy.contains(": cycles"));
}

#[test]
fn past_the_cap_later_policies_are_refused_but_share_what_is_counted() {
    let rules = [
        rule(json!({"sets": ["ipc"]})),
        rule(json!({"sets": ["branch", "ipc"], "events": ["ref-cycles", "cs"]})),
    ];
    let plan = plan(
        &rules,
        &Host::zen(4).catalog(),
        3,
        &mut Counters { free: 6, lacks: None },
        &Plan::default(),
    );
    assert_eq!(granted(&plan, 1), ["cycles", "instructions", "ref-cycles", "context-switches"]);
    assert_eq!(gaps(&plan, 1), ["LimitReached branches (set branch), branch-misses (set branch)"]);
}

#[test]
fn each_kind_of_core_has_its_own_groups_and_slots_lead() {
    let plan = Host::intel(0xba).plan(&[events(&["{cycles,topdown-retiring}", "slots"])], 6);
    assert_eq!(groups(&plan), [vec![7 << 32, 0xc2], vec![4 << 32], vec![0x400, 0x8000]]);
    assert_eq!(granted(&plan, 0), ["cycles", "topdown-retiring", "cpu_core/slots/"]);
    assert_eq!(plan.series[0].recipe.parts.len(), 2);
}

#[test]
fn what_reaches_beyond_a_tenant_or_is_raw_is_refused() {
    let config = json!({"sets": ["kernel"], "events": ["irq:*", "irq:irq_handler_entry", "topdown-total-slots", "r20d1", "power/energy-pkg/"]});
    let plan = Host::intel(0x55).plan(&[tenant("a", config.clone()), rule(config)], 4);
    assert!(
        granted(&plan, 0).is_empty()
            && gaps(&plan, 0).iter().filter(|it| it.starts_with("NotAllowed")).count() == 4
    );
    assert_eq!(granted(&plan, 1), ["interrupts", "irq:irq_handler_entry", "topdown-total-slots"]);
    assert_eq!(gaps(&plan, 1)[1..], ["NotAllowed r20d1", "UnsupportedEvent power/energy-pkg/"]);
    assert!(plan.grants[1].gaps[1].remedy.contains("GenuineIntel-6-55-4"));
}

#[test]
fn a_custom_event_is_its_cpus_own_and_its_name_is_its_namespaces() {
    let custom = |event| {
        let entry = |event, model| json!({"name": "l3", "event": event, "cpuModels": [model]});
        json!({"custom": [entry("r99", "AuthenticAMD-25-11"), entry(event, "GenuineIntel-6-8F")]})
    };
    let rules = [
        tenant("a", custom("cpu/event=0xd1,umask=0x20/")),
        tenant("b", custom("r1")),
        tenant("a", custom("r2")),
    ];
    let plan = Host::intel(0x8f).plan(&rules, 4);
    assert_eq!(
        (groups(&plan), gaps(&plan, 2)),
        (vec![vec![0x20d1], vec![1]], vec!["InvalidEvent l3".into()])
    );
    let on_hybrid = |event| json!({"custom": [{"name": "x", "event": event, "cpuModels": ["GenuineIntel-6-BA"]}]});
    let plan = Host::intel(0xba).plan(&["r2c2", "cpu_core/r2c2/"].map(|it| rule(on_hybrid(it))), 4);
    assert_eq!((gaps(&plan, 0), groups(&plan)), (vec!["InvalidEvent x".into()], vec![vec![0x2c2]]));
    assert_eq!(gaps(&Host::zen(2).plan(&rules, 4), 0), ["UnsupportedCpu l3"]);
}

#[test]
fn any_policies_give_groups_that_fit_and_count_nothing_twice() {
    let pool = [
        "cycles",
        "cycles:u",
        "instructions",
        "branches",
        "LLC-loads",
        "dTLB-load-misses",
        "ref-cycles",
        "cs",
        "faults:k",
        "slots",
        "topdown-be-bound",
    ];
    let sets = ["os", "ipc", "branch", "cache", "tlb", "topdown", "numa"];
    let hosts = [
        Host::intel(0x55),
        Host::intel(0x8f),
        Host::intel(0xba),
        Host::zen(5),
        Host::arm(0x410f_d4f0),
    ];
    let catalogs = hosts.each_ref().map(Host::catalog);
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..150 {
        let mut some = |from: &[&'static str]| {
            let count = random.usize(1..5);
            random.choose_multiple(from.iter().copied(), count)
        };
        let rules: Vec<_> = (0..3)
            .map(|_| rule(json!({"sets": some(&sets), "events": [format!("{{{}}}", some(&pool).join(",")), some(&pool).join(",")]})))
            .collect();
        let (catalog, cap) = (random.choice(&catalogs).unwrap(), random.usize(2..33));
        let mut machine = Counters { free: random.usize(1..9), lacks: None };
        let all = plan(&rules, catalog, cap, &mut machine, &Plan::default());

        let counters: Vec<_> = all.counters().collect();
        assert!(counters.len() <= MAX_EVENTS);
        for counter in &counters {
            assert_eq!(
                counters
                    .iter()
                    .filter(|it| it.id == counter.id || it.encoding == counter.encoding)
                    .count(),
                1
            );
            let on_its_pmu = counters.iter().filter(|it| it.encoding.pmu == counter.encoding.pmu);
            assert!(!counter.encoding.needs_counter() || on_its_pmu.count() <= cap);
        }
        for group in &all.groups {
            assert!(machine.fits(&Vec::from_iter(group.iter().map(|it| it.encoding.clone()))));
            assert!(group[1..].iter().all(|it| !it.encoding.is_slots()));
        }
        for series in all.series.iter().filter(|it| !it.split) {
            let in_one = |part: &Part<_>| {
                all.groups
                    .iter()
                    .any(|group| part.inputs.iter().all(|id| group.iter().any(|it| it.id == *id)))
            };
            assert!(!series.recipe.parts.is_empty() && series.recipe.parts.iter().all(in_one));
        }
        // Whoever comes later takes nothing from the first, and the same rules change nothing.
        let first = plan(&rules[..1], catalog, cap, &mut machine, &all);
        assert_eq!((granted(&first, 0), gaps(&first, 0)), (granted(&all, 0), gaps(&all, 0)));
        assert!(first.counters().all(|it| counters.contains(&it)));
        assert_eq!(plan(&rules, catalog, cap, &mut machine, &all).groups, all.groups);
    }
}
