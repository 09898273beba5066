//! Which counters each machine opens, and what known counts come to.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::*;
use crate::export::{Ledger, Metrics};
use crate::plan::Wants;
use crate::plan::fixture::{Host, rule};
use crate::sources::books::{Book, Flow};

struct Run {
    uncore: Uncore,
    books: Books,
    topology: Topology,
    /// As `pmu config cpu`.
    opened: Vec<String>,
}

impl Run {
    /// Every counter counts 900 in each interval.
    fn start(roots: &Roots, config: Value) -> Self {
        let (mut uncore, topology, opened) =
            (Uncore::default(), Topology::read(&roots.sys), RefCell::new(Vec::new()));
        let open = |encoding: &Encoding, cpu| {
            opened
                .borrow_mut()
                .push(format!("{} {:x} {cpu}", encoding.pmu.name, encoding.config[0]));
            Ok(Box::new(|| Some(Delta { count: 900, ..Delta::default() })) as Counter)
        };
        let rules = [rule(config.clone()), rule(config)];
        (0..2).for_each(|_| uncore.apply(&rules, roots, &topology, open));
        let books =
            Books { workloads: BTreeMap::new(), node: Ledger::new(0), metrics: Metrics::default() };
        Self { uncore, books, topology, opened: opened.take() }
    }

    fn read(&mut self) -> Vec<String> {
        self.uncore.read(&mut self.books, &self.topology, true);
        let ledgers = [&mut self.books.node]
            .into_iter()
            .chain(self.books.workloads.values_mut().map(|it| &mut it.ledger));
        let points = ledgers.flat_map(|it| it.close_interval(1));
        points
            .map(|it| format!("{} {}", it.metric.event, it.total.unwrap() as f64 * it.metric.scale))
            .collect()
    }
}

fn all_sets() -> Value {
    json!({"uncoreSets": probes::SETS})
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn the_broadwell_capture() {
    let host = Host::unpacked("pmu-sysfs/broadwell-ep-2s.tar.gz");
    let mut run = Run::start(&host.roots(), all_sets());
    let on_both = |pmu: &str, count, config| {
        Vec::from_iter(
            (0..count).flat_map(|n| [0, 10].map(|cpu| format!("uncore_{pmu}_{n} {config} {cpu}"))),
        )
    };
    let power = vec!["power 2 0".into(), "power 2 10".into()];
    assert_eq!(
        run.opened,
        [on_both("imc", 5, "304"), on_both("imc", 5, "c04"), on_both("qpi", 2, "200"), power]
            .concat()
    );
    let socket_1: Vec<_> = run.read().into_iter().filter(|it| it.contains("[1")).collect();
    assert_eq!(
        socket_1,
        [
            "memory.estimated_traffic[1,rest] 576000",
            "uncore.energy[1,package] 0",
            "uncore.interconnect.traffic[1] 14400",
            "uncore.memory.traffic[1,read] 288000",
            "uncore.memory.traffic[1,write] 288000",
        ]
    );
    assert_eq!(run.uncore.gaps(0)[0].event.as_deref(), Some("uncore power of DRAM"));
}

const FORMAT: &[&str] = &["event:config:0-7 umask:config:8-15"];

/// CPUs 0 and 28 begin the two sockets.
fn xeon(model: u32, imc_events: &str) -> Host {
    let free_running = "read:event=0xff,umask=0x20 data_read:event=0xff,umask=0x20 data_write:event=0xff,umask=0x21";
    Host::intel(model)
        .with_sockets(2, 28)
        .with_pmu("uncore_imc_0", "type:20 cpumask:0,28", FORMAT, &[imc_events])
        .with_pmu("uncore_imc_free_running_0", "type:21 cpumask:0,28", FORMAT, &[free_running])
        .with_pmu("uncore_upi_0", "type:22 cpumask:0,28", FORMAT, &[])
}

fn sapphire_rapids() -> Host {
    xeon(
        0x8f,
        "cas_count_read:event=0x05,umask=0xcf cas_count_read.scale:6.103515625e-5 cas_count_write:event=0x05,umask=0xf0",
    )
}

#[test]
fn each_family_of_controllers_is_counted_once() {
    let granite = "cas_count_read_sch0:event=5,umask=0xcf cas_count_read_sch1:event=6,umask=0xcf \
        cas_count_write_sch0:event=5,umask=0xf0 cas_count_write_sch1:event=6,umask=0xf0";
    let umc = &["event:config:0-7 rdwrmask:config:8-9"];
    let zen = Host::zen(4)
        .with_sockets(2, 28)
        .with_pmu("amd_umc_0", "type:20 cpumask:0", umc, &[])
        .with_pmu("amd_umc_1", "type:21 cpumask:28", umc, &[]);
    for (host, on_cpu_28, read) in [
        (sapphire_rapids(), "uncore_imc_0 cf05, uncore_imc_0 f005, uncore_upi_0 f02", 57600),
        (
            xeon(0xad, granite),
            "uncore_imc_0 cf05, uncore_imc_0 cf06, uncore_imc_0 f005, uncore_imc_0 f006, uncore_upi_0 f02",
            115_200,
        ),
        (zen, "amd_umc_1 10a, amd_umc_1 20a", 57600),
    ] {
        let mut run = Run::start(&host.roots(), json!({"uncoreSets": ["memory", "interconnect"]}));
        assert_eq!(
            Vec::from_iter(run.opened.iter().filter_map(|it| it.strip_suffix(" 28"))).join(", "),
            on_cpu_28
        );
        let points = run.read();
        assert!(points.contains(&format!("uncore.memory.traffic[1,read] {read}")), "{points:?}");
        assert_eq!(
            points.contains(&"uncore.interconnect.traffic[1] 6400".into()),
            run.uncore.gaps(0).is_empty()
        );
    }
}

#[test]
fn a_named_event_follows_its_mask_and_its_scale() {
    let host = Host::zen(4).with_sockets(2, 2).with_pmu(
        "amd_l3",
        "type:20 cpumask:0-3",
        FORMAT,
        &["x:event=4 x.scale:4"],
    );
    let mut run = Run::start(&host.roots(), json!({"uncoreEvents": ["AMD_L3/x/", "cycles"]}));
    assert_eq!(run.opened.len(), 4);
    assert_eq!(run.read(), ["uncore.events[0,amd_l3/x/] 7200", "uncore.events[1,amd_l3/x/] 7200"]);
    assert_eq!(run.uncore.gaps(0)[0].reason, "InvalidEvent");
}

#[test]
fn an_unknown_cpu_is_unsupported_and_not_zero() {
    let mut run = Run::start(&xeon(0xf0, "").roots(), json!({"uncoreSets": ["interconnect"]}));
    assert!(run.read().is_empty() && run.uncore.gaps(0)[0].reason == "UnsupportedCpu");
}

#[test]
fn the_parts_add_up_to_what_the_socket_measured() {
    // Each socket reads 57,600 bytes, and writes as many.
    let parts = |local| {
        let mut run = Run::start(&sapphire_rapids().roots(), json!({"uncoreSets": ["memory"]}));
        let book = || Book { wants: Wants { estimate: true, ..Wants::default() }, ..Book::new(0) };
        let flows =
            Some([(0, Flow { local: Some(local), remote: Some(5000), anywhere: None })].into());
        run.books.workloads = [
            (1, Book { flows, ..book() }),
            (2, Book { misses: [(0, 225)].into(), ..book() }),
            (3, book()),
        ]
        .into();
        Vec::from_iter(
            run.read().iter().filter_map(|it| it.strip_prefix("memory.estimated_traffic")),
        )
        .join(" ")
    };
    assert_eq!(
        parts(20_000),
        "[0,rest] 66400 [1,rest] 110200 [0,mbm] 20000 [1,mbm] 5000 [0,llc_misses] 28800 [1,llc_misses] 0"
    );
    assert_eq!(
        parts(201_600),
        "[0,rest] 0 [1,rest] 110200 [0,mbm] 100800 [1,mbm] 5000 [0,llc_misses] 14400 [1,llc_misses] 0"
    );
}
