//! Which events of which PMUs make each of a socket's metrics.

use std::borrow::Cow;

use podpmu_pmu::cpu_model::CpuModel;
use podpmu_pmu::events::{Catalog, Class, Encoding, parse};
use podpmu_pmu::{Problem, Reason};

use crate::export::Kind;
use crate::sources::kinds::{ENERGY, INTERCONNECT, SOCKET_EVENTS, SOCKET_TRAFFIC};

pub const SETS: [&str; 3] = ["memory", "interconnect", "power"];
pub const CACHE_LINE: f64 = 64.0;

/// One series on each socket. Its counters add up.
#[derive(Clone, Debug, PartialEq)]
pub struct Measure {
    pub kind: Kind,
    pub word: Cow<'static, str>,
    pub encodings: Vec<Encoding>,
    /// What one count adds to the series, before the kind's scale.
    pub factor: f64,
}

/// The PMU and the events for reads and for writes, where each count is a cache line. The first
/// that a machine has is taken, since its others see the same traffic.
const CONTROLLERS: &[(&str, &[&str], &[&str])] = &[
    ("imc", &["cas_count_read"], &["cas_count_write"]),
    (
        "imc",
        &["cas_count_read_sch0", "cas_count_read_sch1"],
        &["cas_count_write_sch0", "cas_count_write_sch1"],
    ),
    ("imc", &["data_reads"], &["data_writes"]),
    ("imc_free_running", &["data_read"], &["data_write"]),
    ("amd_umc", &["event=0x0a,rdwrmask=1"], &["event=0x0a,rdwrmask=2"]),
    // The mesh's requests to memory, which have no direction.
    ("arm_cmn", &["hnf_mc_reqs"], &[]),
];

/// The counters of these events on every instance of a PMU, and their scale in sysfs.
fn on(catalog: &Catalog, pmu: &str, events: &[&str]) -> Option<(Vec<Encoding>, f64)> {
    let (mut encodings, mut scale) = (Vec::new(), None);
    for event in events {
        for instance in catalog.instances(pmu) {
            let found = match event.contains('=') {
                true => catalog.on_pmu(instance, None, &Vec::from_iter(event.split(','))),
                false => catalog.on_pmu(instance, Some(event), &[]),
            };
            let found = found.ok()??;
            scale = Some(found.scale);
            encodings.extend(found.encodings);
        }
    }
    Some((encodings, scale?))
}

fn measure(kind: Kind, word: &'static str, encodings: Vec<Encoding>, factor: f64) -> Measure {
    Measure { kind, word: word.into(), encodings, factor }
}

fn memory(catalog: &Catalog) -> Option<Vec<Measure>> {
    CONTROLLERS.iter().find_map(|(pmu, reads, writes)| {
        // Their scale in sysfs gives MiB, and would count the line's size twice.
        let traffic = |word, events| {
            Some(measure(SOCKET_TRAFFIC, word, on(catalog, pmu, events)?.0, CACHE_LINE))
        };
        match writes.is_empty() {
            true => Some(vec![traffic("", reads)?]),
            false => Some(vec![traffic("read", reads)?, traffic("write", writes)?]),
        }
    })
}

fn interconnect(catalog: &Catalog) -> Option<Vec<Measure>> {
    let CpuModel::X86 { family: 6, model, .. } = catalog.cores().next()?.model else { return None };
    // Data flits sent: QPI's have 8 bytes, and nine of UPI's carry a cache line.
    let (pmu, event, bytes) = match model {
        0x3f | 0x4f => ("qpi", "event=0x00,umask=0x02", 8.0),
        0x55 | 0x6a | 0x8f | 0xcf | 0xad | 0xaf => {
            ("upi", "event=0x02,umask=0x0f", CACHE_LINE / 9.0)
        }
        _ => return None,
    };
    Some(vec![measure(INTERCONNECT, "", on(catalog, pmu, &[event])?.0, bytes)])
}

fn energy(catalog: &Catalog, word: &'static str, event: &str) -> Option<Vec<Measure>> {
    let (encodings, joules) = on(catalog, "power", &[event])?;
    Some(vec![measure(ENERGY, word, encodings, joules / ENERGY.scale)])
}

/// Each part of the set, with what a status calls it.
pub fn of_set(name: &str, catalog: &Catalog) -> Vec<(String, Result<Vec<Measure>, Problem>)> {
    let parts = match name {
        "memory" => vec![("", memory(catalog))],
        "interconnect" => vec![("", interconnect(catalog))],
        "power" => vec![
            (" of the package", energy(catalog, "package", "energy-pkg")),
            (" of DRAM", energy(catalog, "dram", "energy-ram")),
        ],
        _ => return vec![(name.into(), Err(crate::plan::unknown_set()))],
    };
    let unsupported = || {
        Problem::new(
            Reason::UnsupportedCpu,
            "unsupported: this machine has no uncore PMU that is known to count it",
            "It takes bare metal, and the kernel's driver: intel_uncore, amd_uncore, rapl or arm-cmn.",
        )
    };
    parts
        .into_iter()
        .map(|(part, found)| (format!("uncore {name}{part}"), found.ok_or_else(unsupported)))
        .collect()
}

pub fn of_events(text: &str, catalog: &Catalog) -> Result<Vec<Measure>, Problem> {
    let mut measures = Vec::new();
    for spec in parse(text)?.concat() {
        for event in catalog.resolve(&spec)? {
            let is_socket_wide = |it: &Encoding| {
                it.pmu.class == Class::Msr
                    || (it.pmu.class == Class::Other && it.pmu.cpus.is_some())
            };
            if !event.encodings.iter().all(is_socket_wide) {
                return Err(Problem::new(
                    Reason::InvalidEvent,
                    "it is no uncore event",
                    "Move it to counters.events.",
                ));
            }
            let kind = Kind { scale: event.scale, ..SOCKET_EVENTS };
            measures.push(Measure {
                kind,
                word: event.name.into(),
                encodings: event.encodings,
                factor: 1.0,
            });
        }
    }
    Ok(measures)
}
