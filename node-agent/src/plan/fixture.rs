//! Machines for tests: sysfs as Linux's drivers write it, and a model of a PMU's counters.

use std::fs;

use podpmu_pmu::events::{Catalog, Encoding, Pmu, Roots};
use podpmu_pmu::{Problem, Reason};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Machine, Plan, Rule, plan};

const X86_FORMATS: &str = "umask:config:8-15 edge:config:18 inv:config:23 cmask:config:24-31";
const INTEL_FORMATS: &str = "event:config:0-7 any:config:21 offcore_rsp:config1:0-63 ldlat:config1:0-15 frontend:config1:0-23";
const INTEL_EVENTS: &str =
    "cache-references:event=0x2e,umask=0x4f cache-misses:event=0x2e,umask=0x41";
const SKYLAKE_TOPDOWN: &str = "topdown-total-slots:event=0x3c,umask=0x0,any=1 topdown-total-slots.scale:2 \
    topdown-slots-issued:event=0xe,umask=0x1 topdown-slots-retired:event=0xc2,umask=0x2 \
    topdown-fetch-bubbles:event=0x9c,umask=0x1 topdown-recovery-bubbles:event=0xd,umask=0x3,cmask=1,any=1";
const LEVEL_1: &str = "slots:event=0x00,umask=0x4 topdown-retiring:event=0x00,umask=0x80 \
    topdown-bad-spec:event=0x00,umask=0x81 topdown-fe-bound:event=0x00,umask=0x82 topdown-be-bound:event=0x00,umask=0x83";
const LEVEL_2: &str = "topdown-heavy-ops:event=0x00,umask=0x84 topdown-br-mispredict:event=0x00,umask=0x85 \
    topdown-fetch-lat:event=0x00,umask=0x86 topdown-mem-bound:event=0x00,umask=0x87";
const ATOM_TOPDOWN: &str = "topdown-retiring:event=0xc2 topdown-bad-spec:event=0x73 topdown-fe-bound:event=0x71 topdown-be-bound:event=0x74";
const NEOVERSE_EVENTS: &str = "cpu_cycles:event=0x0011 br_mis_pred:event=0x0010 br_retired:event=0x0021 \
    remote_access:event=0x0031 dtlb_walk:event=0x0034 itlb_walk:event=0x0035 ll_cache_rd:event=0x0036 \
    ll_cache_miss_rd:event=0x0037 op_retired:event=0x003a op_spec:event=0x003b \
    stall_slot_backend:event=0x003d stall_slot_frontend:event=0x003e";

pub struct Host(TempDir);

impl Host {
    fn write(&self, path: &str, text: &str) {
        let path = self.0.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, format!("{text}\n")).unwrap();
    }

    /// The lists are of `file:content`.
    pub fn with_pmu(self, name: &str, own: &str, formats: &[&str], events: &[&str]) -> Self {
        for (folder, lists) in [("", &[own][..]), ("format/", formats), ("events/", events)] {
            for (file, text) in lists
                .iter()
                .flat_map(|it| it.split_whitespace())
                .filter_map(|it| it.split_once(':'))
            {
                self.write(&format!("sys/bus/event_source/devices/{name}/{folder}{file}"), text);
            }
        }
        self
    }

    /// Each socket is a NUMA node and a cache domain.
    pub fn with_sockets(self, sockets: u32, cpus_each: u32) -> Self {
        self.write("sys/devices/system/cpu/online", &format!("0-{}", sockets * cpus_each - 1));
        for cpu in 0..sockets * cpus_each {
            for file in ["topology/physical_package_id", "cache/index3/id"] {
                self.write(
                    &format!("sys/devices/system/cpu/cpu{cpu}/{file}"),
                    &(cpu / cpus_each).to_string(),
                );
            }
        }
        self
    }

    /// A capture in the folder that PODPMU_SAMPLES names.
    pub fn unpacked(archive: &str) -> Self {
        let (host, samples) =
            (Self(TempDir::new().unwrap()), std::env::var("PODPMU_SAMPLES").unwrap());
        let mut tar = std::process::Command::new("tar");
        tar.args(["--strip-components=1", "-xf", &format!("{samples}/{archive}")]);
        assert!(tar.current_dir(&host.0).status().unwrap().success());
        host
    }

    fn x86(vendor: &str, family: u32, model: u32, stepping: u32) -> Self {
        let host = Self(TempDir::new().unwrap());
        let cpuinfo = format!(
            "vendor_id: {vendor}\ncpu family: {family}\nmodel: {model}\nstepping: {stepping}"
        );
        host.write("proc/cpuinfo", &cpuinfo);
        host.write("sys/kernel/tracing/events/irq/irq_handler_entry/id", "77");
        host.with_pmu(
            "power",
            "type:9 cpumask:0",
            &["event:config:0-7"],
            &["energy-pkg:event=0x02"],
        )
    }

    pub fn intel(model: u32) -> Self {
        let (host, formats) =
            (Self::x86("GenuineIntel", 6, model, 4), [X86_FORMATS, INTEL_FORMATS]);
        let topdown = match model {
            0x97 | 0x9a | 0xb7 | 0xba | 0xbf | 0xaa | 0xac | 0xbd => {
                return host
                    .with_pmu(
                        "cpu_core",
                        "type:4 cpus:0-3",
                        &formats,
                        &[INTEL_EVENTS, LEVEL_1, LEVEL_2],
                    )
                    .with_pmu(
                        "cpu_atom",
                        "type:7 cpus:4-11",
                        &formats,
                        &[INTEL_EVENTS, ATOM_TOPDOWN],
                    );
            }
            0x8f | 0xcf | 0xad | 0xae => [LEVEL_1, LEVEL_2],
            0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7 => [LEVEL_1, ""],
            0xaf | 0xb6 | 0xbe => [ATOM_TOPDOWN, ""],
            _ => [SKYLAKE_TOPDOWN, ""],
        };
        host.with_pmu("cpu", "type:4", &formats, &[INTEL_EVENTS, topdown[0], topdown[1]])
    }

    pub fn amd(family: u32, model: u32) -> Self {
        Self::x86("AuthenticAMD", family, model, 0).with_pmu(
            "cpu",
            "type:4",
            &[X86_FORMATS, "event:config:0-7,32-35"],
            &[],
        )
    }

    /// The EPYC of that generation.
    pub fn zen(generation: usize) -> Self {
        let (family, model) = [(23, 0x31), (25, 0x01), (25, 0x11), (26, 0x02)][generation - 2];
        Self::amd(family, model)
    }

    pub fn arm(midr: u64) -> Self {
        let host = Self(TempDir::new().unwrap());
        host.write(
            "sys/devices/system/cpu/cpu0/regs/identification/midr_el1",
            &format!("{midr:#018x}"),
        );
        host.with_pmu(
            "armv8_pmuv3_0",
            "type:8 cpus:0-63",
            &["event:config:0-15"],
            &[NEOVERSE_EVENTS],
        )
    }

    pub fn roots(&self) -> Roots {
        let tables = std::env::var_os("PODPMU_EVENT_TABLES").unwrap_or("/nonexistent".into());
        Roots { sys: self.0.path().join("sys"), tables: tables.into() }
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::read(&self.roots())
    }

    pub fn plan(&self, rules: &[Rule], free: usize) -> Plan {
        plan(rules, &self.catalog(), 32, &mut Counters { free, lacks: None }, &Plan::default())
    }
}

/// A PMU whose counters are all alike, but for Intel's own for top-down.
pub struct Counters {
    pub free: usize,
    /// The config of an event that does not open.
    pub lacks: Option<u64>,
}

impl Machine for Counters {
    fn is_in_use(&self, _: &Pmu) -> bool {
        true
    }

    fn opens(&mut self, encoding: &Encoding) -> Result<(), Problem> {
        let is_lacking = encoding.needs_counter() && self.lacks == Some(encoding.config[0]);
        if is_lacking { Err(Problem::new(Reason::UnsupportedEvent, "ENOENT", "")) } else { Ok(()) }
    }

    fn fits(&mut self, encodings: &[Encoding]) -> bool {
        let ordinary = encodings.iter().filter(|it| it.takes_shared_counter());
        ordinary.count() <= self.free
            && encodings.iter().all(|it| {
                it.pmu == encodings[0].pmu && it.leader().is_none_or(|it| encodings.contains(&it))
            })
    }
}

/// A cluster policy's, unless the config says otherwise.
pub fn rule(mut config: Value) -> Rule {
    for (field, default) in [("policy", json!({"name": "p"})), ("intervalMillis", json!(1000))] {
        config.as_object_mut().unwrap().entry(field).or_insert(default);
    }
    Rule::new("p".into(), 1, serde_json::from_value(config).unwrap()).unwrap()
}
