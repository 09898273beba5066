//! The verdicts, on modelled figures.

use podpmu_crds::session::{Container, Domain, Period};
use serde_json::Value;

use super::findings::Cause::{self, *};
use super::*;

const MIB: f32 = 1_048_576.0;

fn usage(mut fields: Value) -> Usage {
    fields["name"] = json!(name("victim"));
    serde_json::from_value(fields).unwrap()
}

fn name(pod: &str) -> Container {
    Container {
        namespace: "ns".into(),
        pod: pod.into(),
        pod_uid: pod.into(),
        container: "main".into(),
    }
}

fn judge(usage: &Usage, traces: &[Trace]) -> (Vec<Cause>, String) {
    let findings = Verdict::of(usage, Some("100m"), traces).findings;
    (
        findings.iter().map(|it| it.cause).collect(),
        Vec::from_iter(findings.into_iter().flat_map(|it| it.suspects)).join(" "),
    )
}

#[test]
fn a_wait_names_a_neighbour_only_if_it_matters_and_is_mostly_that_ones() {
    let of = |waits: &[f64]| {
        Vec::from_iter(
            waits
                .iter()
                .zip(["a", "b", "c", "d"])
                .map(|(wait, pod)| json!({"namespace": "ns", "pod": pod, "wait": wait})),
        )
    };
    for (cpu, waits, causes, suspects) in [
        (0.5, json!({"neighbours": of(&[0.48, 0.01])}), vec![Neighbour], "ns/a"),
        (0.3, json!({"neighbours": of(&[0.35, 0.3])}), vec![Neighbour], "ns/a ns/b"),
        (0.2, json!({"neighbours": of(&[0.2; 4])}), vec![Neighbour], ""),
        (0.5, json!({"neighbours": of(&[0.05]), "system": 0.45}), vec![Neighbour], ""),
        (0.2, json!({"neighbours": of(&[0.2]), "system": 0.6}), vec![Neighbour], "ns/a"),
        (0.1, json!({"neighbours": of(&[0.02]), "throttled": 0.88}), vec![OwnLimit], ""),
        (
            0.2,
            json!({"neighbours": of(&[0.2]), "throttled": 0.6}),
            vec![OwnLimit, Neighbour],
            "ns/a",
        ),
        (1.0, json!({"own": 3.0}), vec![OwnThreads], ""),
        (8.0, json!({"neighbours": of(&[0.3])}), vec![], ""),
        (0.0001, json!({"neighbours": of(&[0.003])}), vec![], ""),
        (0.0, json!({}), vec![], ""),
    ] {
        let usage = usage(json!({"events": {"cpu-clock": cpu}, "waits": waits}));
        assert_eq!(judge(&usage, &[]), (causes, suspects.into()), "{waits}");
    }
}

#[test]
fn the_hardware_tells_memory_from_the_front_end_and_from_remote_numa() {
    let slots = |part: &str, share: f64| json!({"topdown-slots": 1e10, format!("topdown-{part}-bound"): share * 1e10, "llc-misses": 4e6});
    for (mut events, mut rest, causes) in [
        (slots("memory", 0.45), json!({}), vec![Memory]),
        (slots("memory", 0.2), json!({}), vec![]),
        (slots("backend", 0.6), json!({}), vec![Memory]),
        (slots("frontend", 0.4), json!({}), vec![FrontEnd]),
        (json!({"llc-misses": 2e7}), json!({}), vec![Memory]),
        (
            json!({"numa-remote-accesses": 3e6, "numa-local-accesses": 1e6}),
            json!({}),
            vec![RemoteNuma],
        ),
        (json!({"numa-remote-accesses": 3e3, "numa-local-accesses": 1e3}), json!({}), vec![]),
        (json!({}), json!({"traffic": 1e9, "remoteTraffic": 6e8}), vec![RemoteNuma]),
        (
            json!({}),
            json!({"numaCpu": {"0": 1, "1": 0}, "numaMemory": {"0": 1e8, "1": 9e8}}),
            vec![RemoteNuma],
        ),
        (
            json!({}),
            json!({"numaCpu": {"0": 0.5, "1": 0.5}, "numaMemory": {"0": 1e8, "1": 9e8}}),
            vec![],
        ),
    ] {
        (events["cycles"], events["instructions"], events["cpu-clock"]) =
            (json!(2e9), json!(1e9), json!(1));
        rest["events"] = events;
        assert_eq!(judge(&usage(rest.clone()), &[]).0, causes, "{rest}");
        rest["events"]["cpu-clock"] = json!(0.001);
        assert_eq!(judge(&usage(rest), &[]).0, []);
    }
}

#[test]
fn what_was_not_measured_is_not_called_fine() {
    let starved = usage(json!({"events": {"cpu-clock": 0}, "waits": {}, "starvedThreads": 2}));
    assert_eq!(judge(&starved, &[]).0, [Starved]);
    let usage = usage(json!({"events": {"cpu-clock": 1}}));
    assert_eq!(
        Verdict::of(&usage, None, &[]).lines()[2..],
        [
            "  Nothing found.",
            "  Not checked: waits for a CPU, memory, the front end, remote NUMA, a fall in IPC."
        ]
    );
}

/// A quarter of an hour in which each of IPC, MiB of cache and GB/s changes once, and wobbles by 5%.
struct Model {
    random: fastrand::Rng,
    changed_ago: f32,
}

impl Model {
    fn trace(&mut self, pod: &str, domain: u32, [before, after]: [[f32; 3]; 2]) -> Trace {
        let period = |step: u16| {
            let ago = f32::from(step) * 15.0 + 2.0;
            let [ipc, cache, traffic] = if ago >= self.changed_ago { before } else { after }
                .map(|it| it * (0.95 + self.random.f32() / 10.0));
            let domains = vec![Domain {
                id: domain,
                occupancy: Some(cache * MIB),
                traffic: Some(traffic * 1e9),
            }];
            Period { ago, seconds: 15.0, cycles: 2e9, instructions: ipc * 2e9, domains }
        };
        Trace { name: name(pod), age: None, periods: (0..60).rev().map(period).collect() }
    }
}

fn at_ipc(ipc: f64) -> Usage {
    usage(json!({"events": {"cpu-clock": 1, "cycles": 2e9, "instructions": ipc * 2e9}}))
}

const HURT: [[f32; 3]; 2] = [[1.5, 20.0, 1.0], [0.9, 6.0, 2.0]];
const STEADY: [[f32; 3]; 2] = [[1.0, 30.0, 8.0]; 2];
const GREEDY: [[f32; 3]; 2] = [[1.0, 2.0, 0.1], [1.0, 16.0, 0.2]];

#[test]
fn a_fall_names_who_took_the_cache_or_the_bandwidth_of_that_domain_and_nobody_on_weak_evidence() {
    let streaming = [[1.0, 2.0, 0.5], [1.0, 2.0, 20.0]];
    let (own_change, spread) =
        ([[1.5, 20.0, 1.0], [0.9, 20.0, 1.0]], [[1.0, 2.0, 0.1], [1.0, 7.0, 0.1]]);
    for seed in 0..50 {
        let mut model = Model {
            random: fastrand::Rng::with_seed(seed),
            changed_ago: 40.0 + seed as f32 * 14.0,
        };
        for (case, victim, others, suspects) in [
            ("a thief of cache", HURT, vec![("big", 0, STEADY), ("hog", 0, GREEDY)], "ns/hog"),
            ("a stream", own_change, vec![("big", 0, STEADY), ("hog", 0, streaming)], "ns/hog"),
            (
                "another domain",
                HURT,
                vec![("big", 0, STEADY), ("hog", 1, GREEDY), ("far", 1, streaming)],
                "",
            ),
            ("it has kept its cache", own_change, vec![("hog", 0, GREEDY)], ""),
            (
                "many took a little",
                HURT,
                vec![("a", 0, spread), ("b", 0, spread), ("c", 0, spread)],
                "",
            ),
        ] {
            let mut traces = vec![model.trace("victim", 0, victim)];
            traces.extend(
                others.into_iter().map(|(pod, domain, levels)| model.trace(pod, domain, levels)),
            );
            assert_eq!(
                judge(&at_ipc(0.9), &traces),
                (vec![IpcFall], suspects.into()),
                "{case}, seed {seed}"
            );
        }
        let traces = [model.trace("victim", 0, [HURT[0]; 2]), model.trace("hog", 0, GREEDY)];
        assert_eq!(judge(&at_ipc(1.4), &traces).0, []);
        assert_eq!(
            judge(&at_ipc(0.9), &traces),
            (vec![IpcFall], String::new()),
            "it has only just begun"
        );
    }
}

#[test]
fn a_neighbour_without_a_past_is_a_suspect_only_if_it_is_new() {
    let mut model = Model { random: fastrand::Rng::with_seed(1), changed_ago: 120.0 };
    let mut traces = [model.trace("victim", 0, HURT), model.trace("hog", 0, GREEDY)];
    traces[1].periods.retain(|it| it.ago < 100.0);
    assert_eq!(judge(&at_ipc(0.9), &traces).1, "");
    traces[1].age = Some(125.0);
    let lines = Verdict::of(&at_ipc(0.9), None, &traces).lines().join("\n");
    assert!(
        lines.contains("Suspect: ns/hog had cache 1")
            && lines.contains("(was 0 B)")
            && lines.contains("not proof"),
        "{lines}"
    );
    traces[0].periods.iter_mut().for_each(|it| it.domains.clear());
    assert_eq!(judge(&at_ipc(0.9), &traces), (vec![IpcFall], String::new()));
}

#[test]
fn a_neighbour_that_was_only_restarted_or_replaced_is_no_suspect() {
    let mut model = Model { random: fastrand::Rng::with_seed(1), changed_ago: 120.0 };
    for successor in ["big", "big-2"] {
        let [mut old, mut new] = ["big", successor].map(|it| model.trace(it, 0, STEADY));
        old.periods.retain(|it| it.ago > 120.0);
        new.periods.retain(|it| it.ago < 100.0);
        new.age = Some(125.0);
        let traces = [model.trace("victim", 0, HURT), old, new];
        assert_eq!(judge(&at_ipc(0.9), &traces), (vec![IpcFall], String::new()));
        assert_eq!(
            Verdict::of(&at_ipc(0.9), None, &traces).lines().concat().contains("(was 0 B)"),
            successor != "big"
        );
    }
}

#[test]
fn a_pod_whose_ipc_always_swings_or_that_was_idle_has_no_baseline_to_fall_from() {
    let mut model = Model { random: fastrand::Rng::with_seed(1), changed_ago: 60.0 };
    let mut swinging = model.trace("victim", 0, HURT);
    swinging.periods.iter_mut().step_by(2).for_each(|it| it.instructions = 0.9 * it.cycles);
    let mut idle = model.trace("victim", 0, HURT);
    idle.periods
        .iter_mut()
        .filter(|it| it.ago > 60.0)
        .for_each(|it| (it.cycles, it.instructions) = (2e6, 3e6));
    assert_eq!([swinging, idle].map(|it| judge(&at_ipc(0.9), &[it]).0), [[]; 2]);
}
