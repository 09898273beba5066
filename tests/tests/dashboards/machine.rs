//! A two-socket server for the real agent: its sysfs, counters, resctrl and sampled loads.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fuser::BackgroundSession;
use podpmu_pmu::sampling::Ring;
use podpmu_tests::{Process, Resctrl, program, until};
use tempfile::TempDir;

use crate::counters::{self, Counter};
use crate::model::{CORE, CPUS, IMC, LOST_SAMPLES, POWER, STEP, UPI};
use crate::scene::{Node, Run};

/// A name, a type, and events with their encodings.
type Pmu = (&'static str, u64, &'static [(&'static str, u64)]);
const PMUS: [Pmu; 4] = [
    (
        "cpu",
        CORE,
        &[
            ("cache-references", 0x4f2e),
            ("cache-misses", 0x412e),
            ("mem-loads", 0x01cd),
            ("slots", 0x0400),
            ("topdown-retiring", 0x8000),
            ("topdown-bad-spec", 0x8100),
            ("topdown-fe-bound", 0x8200),
            ("topdown-be-bound", 0x8300),
            ("topdown-heavy-ops", 0x8400),
            ("topdown-br-mispredict", 0x8500),
            ("topdown-fetch-lat", 0x8600),
            ("topdown-mem-bound", 0x8700),
        ],
    ),
    ("uncore_imc_0", IMC, &[("cas_count_read", 0x0304), ("cas_count_write", 0x0c04)]),
    ("uncore_upi_0", UPI, &[]),
    ("power", POWER, &[("energy-pkg", 2), ("energy-ram", 3)]),
];

pub struct Machine {
    // Unmounted before its folder is removed.
    _counters: BackgroundSession,
    folder: TempDir,
    resctrl: Resctrl,
    ring: File,
    steps: Arc<AtomicU64>,
    /// Those that have every kind of data, each with its one process.
    watched: Vec<(Run, u32)>,
}

impl Machine {
    pub fn new(node: &'static Node, runs: &[Run], processes: &[Process]) -> Self {
        let (folder, resctrl) = (TempDir::new().unwrap(), Resctrl::mount(64, &[0, 1]));
        let write = |path: &str, text: &str| {
            let path = folder.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        };
        describe_hardware(node, &write);
        let watched = runs.iter().cloned().zip(processes.iter().map(|it| it.0.id()));
        let watched = Vec::from_iter(watched.filter(|it| it.0.has_everything()));
        for (run, pid) in &watched {
            let [first, second] = CPUS.map(|it| run.memory(it));
            let stat = format!("files{}/memory.numa_stat", run.folder.display());
            write(&stat, &format!("anon N0={first} N1={second}"));
            // A runtime's own group has no time to fill.
            let mut model = resctrl.model();
            model.create(&run.id()).and_then(|()| model.assign(&run.id(), *pid)).unwrap();
            for domain in CPUS {
                model.set(&run.id(), domain as u32, "llc_occupancy", run.occupancy(domain));
            }
        }
        let ring = File::create_new(folder.path().join("ring")).unwrap();
        ring.set_len(1 << 20).unwrap();

        let steps = Arc::new(AtomicU64::new(0));
        let (runs, taken) = (runs.to_vec(), Arc::clone(&steps));
        let count = move |Counter { attr_type, config, cgroup, cpu }| {
            let rate = match runs.iter().find(|it| it.cgroup == cgroup) {
                Some(run) => run.rate(attr_type, config, cpu),
                // The agent checks the PMU with a loop of its own.
                None if cpu == u64::MAX => return 1_000_000,
                None => node.rate(attr_type, config, cpu),
            };
            // It would not trust one that has counted nothing.
            rate * STEP * (1 + taken.load(Ordering::Relaxed))
        };
        let _counters = counters::mount(&folder.path().join("counters"), node.turns, count);
        Self { _counters, folder, resctrl, ring, steps, watched }
    }

    pub fn host(&self, agent: &mut Command) {
        agent.env("LD_PRELOAD", program("pmu-shim.so")).env("PMU_MODEL", self.folder.path());
        agent.args(["--backend=cgroup", &self.resctrl.flag(), "--sys-root"]);
        agent.arg(self.folder.path().join("sys"));
    }

    /// The agent sees all of a step or none of it, since it is held between two reads.
    pub fn step(&self, agent: &Process) {
        let mut done = false;
        until("the agent to be idle", || {
            agent.while_stopped(|| {
                let read = |file| fs::read_to_string(agent.proc(file)).unwrap();
                until("the agent to stop", || read("status").contains("T (stopped)"));
                // x86-64's epoll_wait and epoll_pwait.
                done = ["232 ", "281 "].iter().any(|it| read("syscall").starts_with(it));
                if done {
                    self.advance();
                }
            });
            done
        });
    }

    fn advance(&self) {
        let steps = self.steps.fetch_add(1, Ordering::Relaxed) + 1;
        let mut records = vec![header(2, 4), 0, LOST_SAMPLES, 0, 0];
        for (run, pid) in &self.watched {
            for domain in CPUS {
                let [local, remote] = run.traffic(domain).map(|it| it * STEP * steps);
                let mut model = self.resctrl.model();
                model.set(&run.id(), domain as u32, "mbm_local_bytes", local);
                model.set(&run.id(), domain as u32, "mbm_total_bytes", local + remote);
            }
            for (level, cycles) in run.loads() {
                let (ids, load) = (u64::from(*pid) << 32 | u64::from(*pid), level << 33 | 2);
                // The code's address, the IDs, the time, the data's address, the CPU, an empty
                // chain, the latency, the source, the physical address and the cgroup.
                records.extend([header(9, 10), 0, ids, 0, 0, 0, 0, cycles, load, 0, run.cgroup]);
            }
        }
        // Every step's records are as long, and all fit without wrapping.
        let bytes = Vec::from_iter(records.into_iter().flat_map(u64::to_ne_bytes));
        let (length, data) = (bytes.len() as u64, rustix::param::page_size() as u64);
        self.ring.write_all_at(&bytes, data + (steps - 1) * length).unwrap();
        self.ring.write_all_at(&(steps * length).to_ne_bytes(), Ring::HEAD as u64).unwrap();
    }
}

/// Of a record of this type from user mode, with so many words after it.
fn header(kind: u64, words: u64) -> u64 {
    kind | 2 << 32 | (8 + 8 * words) << 48
}

fn describe_hardware(node: &Node, write: &impl Fn(&str, &str)) {
    let cpuinfo = "vendor_id: GenuineIntel\ncpu family: 6\nmodel: 143\nmodel name:";
    for path in ["proc/cpuinfo", "files/proc/cpuinfo"] {
        write(path, &format!("{cpuinfo} {}", node.model));
    }
    let system = "sys/devices/system";
    write(&format!("{system}/cpu/online"), "0-1");
    for cpu in CPUS.map(|it| it.to_string()) {
        write(&format!("{system}/cpu/cpu{cpu}/topology/physical_package_id"), &cpu);
        write(&format!("{system}/cpu/cpu{cpu}/cache/index3/id"), &cpu);
        write(&format!("{system}/node/node{cpu}/cpulist"), &cpu);
    }
    for (name, number, events) in PMUS {
        let write = |file: &str, text: &str| {
            write(&format!("sys/bus/event_source/devices/{name}/{file}"), text)
        };
        write("type", &number.to_string());
        write("format/event", "config:0-7");
        write("format/umask", "config:8-15");
        match number {
            CORE => write("format/ldlat", "config1:0-15"),
            _ => write("cpumask", "0-1"),
        }
        for (event, config) in events {
            write(&format!("events/{event}"), &format!("config={config}"));
            if number == POWER {
                write(&format!("events/{event}.scale"), "1e-3");
            }
        }
    }
}
