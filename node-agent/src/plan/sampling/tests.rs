use podpmu_pmu::sampling::{Layout, Record};
use serde_json::{Value, json};

use super::*;
use crate::plan::fixture::{Host, rule};

fn grants(host: &Host, has_pmu: bool, configs: &[Value]) -> Vec<Grant> {
    let open = |measure: Measure| match measure.trigger.events[0].0.needs_counter() {
        true if !has_pmu => Err(Problem::no_hardware_pmu()),
        _ => Ok(Rc::new(measure)),
    };
    plan(&Vec::from_iter(configs.iter().cloned().map(rule)), &host.catalog(), open)
}

fn summary(grant: &Grant) -> String {
    let views = grant.views.iter().map(|it| it.measure.name.label());
    Vec::from_iter(views.chain(grant.gaps.iter().map(|it| it.reason.clone()))).join(" ")
}

#[test]
fn only_cycles_fall_back_to_the_timer() {
    let events = ["cycles:u", "llc-misses", "task-clock", "numa-remote-accesses"];
    let config = [json!({"sampling": events.map(|it| json!({"event": it}))})];
    let host = Host::intel(0x8f);
    assert_eq!(
        summary(&grants(&host, true, &config)[0]),
        "cycles:u llc-misses cpu-clock numa-remote-accesses"
    );
    assert_eq!(
        summary(&grants(&host, false, &config)[0]),
        "cpu-clock:u cpu-clock NoHardwarePmu NoHardwarePmu NoHardwarePmu"
    );
}

#[test]
fn a_namespace_shares_its_ceiling_and_another_policys_sampler_is_free() {
    let tenant = |name, most, rates: &[u32]| {
        let sampling = Vec::from_iter(rates.iter().map(|it| json!({"frequency": it})));
        json!({"policy": {"namespace": name, "name": "p"}, "maxSamplingFrequency": most, "sampling": sampling})
    };
    let configs = [
        json!({"sampling": [{"frequency": 99}]}),
        tenant("a", 100, &[99, 90]),
        tenant("a", 100, &[20, 10]),
        tenant("b", 0, &[99]),
    ];
    let grants = grants(&Host::zen(4), true, &configs);
    assert_eq!(
        Vec::from_iter(grants.iter().map(summary)),
        ["cycles", "cycles cycles", "cycles CeilingReached", "CeilingReached"]
    );
    assert!(Rc::ptr_eq(&grants[0].views[0].measure, &grants[1].views[0].measure));
}

#[test]
fn each_thread_is_served_by_one_sampler_and_only_the_cluster_adds_kernel_frames() {
    let narrow = json!({"frequency": 99, "processes": ["a-very-long-program-name"], "threads": ["work*", "gc"]});
    let configs = [
        json!({"sampling": [{"threads": ["gc", "main"]}]}),
        json!({"policy": {"namespace": "a", "name": "p"}, "sampling": [narrow]}),
    ];
    let views =
        Vec::from_iter(grants(&Host::zen(4), true, &configs).into_iter().flat_map(|it| it.views));
    let served = |process: &str, thread: &str| {
        let [process, thread] = [process, thread].map(|it| TaskName::new(it.as_bytes()));
        [0, 1].map(|at| serves(&views, &views[at].measure, process, thread))
    };
    assert_eq!(served("a-very-long-pro", "worker-1"), [None, Some(false)]);
    assert_eq!(served("a-very-long-pro", "gc"), [None, Some(true)]);
    assert_eq!(served("a-very-long-pro", "main"), [Some(true), None]);
    assert_eq!(served("a-very-long", "worker-1"), [None, None]);
    assert_eq!(served("a-very-long-pro", "gc-2"), [None, None]);
}

#[test]
fn of_ibss_records_only_slow_loads_count() {
    const FIELDS: u64 = 0x4000 | 0x8000 | 0x8_0000; // weight, source and physical address
    let host = Host::zen(4).with_pmu("ibs_op", "type:11", &[], &[]);
    let view = grants(&host, true, &[json!({"loadLatency": {}})]).remove(0).views.remove(0);
    // As amd/ibs.c fills them in: a hit in remote memory, in L2 and in L1, and then no load at all.
    let (remote, l2, l1) =
        (0x102 << 5 | 0xd << 33 | 1 << 37 | 1 << 43, 0x22 << 5 | 2 << 33, 0xa << 5 | 1 << 33);
    let records =
        [(700, 2 | remote), (128, 2 | l2), (129, 2 | l2), (0, 2 | l1), (700, 4 | remote), (0, 1)];
    let words =
        records.into_iter().flat_map(|(cycles, source)| [9 | 32 << 48, cycles, source, 0x1000]);
    let bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
    let loads = Layout::new(FIELDS, 1).decode_all(&bytes).filter_map(|(_, record)| match record {
        Record::Sample(it) => Some((view.measure.value_of(&it)?, it.source.level())),
        _ => None,
    });
    assert_eq!(Vec::from_iter(loads), [(700, "remote_memory"), (129, "l2")]);
}

#[test]
fn load_latency_is_encoded_as_each_driver_takes_it() {
    let config = [json!({"loadLatency": {"thresholdCycles": 200, "period": 1001}})];
    let encoded = |host: Host| {
        let grant = grants(&host, true, &config).remove(0);
        let Some(view) = grant.views.first() else { return summary(&grant) };
        let Measure { trigger: Trigger { events, rate, .. }, slower_than, .. } = &*view.measure;
        let (event, leader) = (events[0].0.config, events[0].1.as_ref().map(|it| it.config[0]));
        format!("{:#x} {} {leader:x?} {rate:?} {slower_than:?}", event[0], event[1])
    };
    let (loads, aux) =
        ("mem-loads:event=0xcd,umask=0x1,ldlat=3", "mem-loads-aux:event=0x03,umask=0x82");
    assert_eq!(
        encoded(Host::intel(0x55).with_pmu("cpu", "", &[], &[loads])),
        "0x1cd 200 None Period(1001) None"
    );
    assert_eq!(
        encoded(Host::intel(0x8f).with_pmu("cpu", "", &[], &[loads, aux])),
        "0x1cd 200 Some(8203) Period(1001) None"
    );
    let ibs = Host::zen(4).with_pmu("ibs_op", "type:11", &["cnt_ctl:config:19"], &[]);
    assert_eq!(encoded(ibs), "0x80000 0 None Period(1008) Some(200)");
    assert_eq!(encoded(Host::zen(4)), "UnsupportedCpu");
}
