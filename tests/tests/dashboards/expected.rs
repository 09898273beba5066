//! What each query must give, worked out from the facts without PromQL.

use std::collections::BTreeSet;

use crate::facts::{Facts, Labels, MODEL, REVISION, Table, divide};
use crate::scene::{NODES, PODS};
use crate::shipped::{Query, View};

/// Of whole counts, and of the reports' times to a millisecond.
const ROUNDING: f64 = 1e-5;

const WORKLOAD: &str = "namespace job";
const SUSPECT: &str = "suspect_k8s_namespace_name suspect_k8s_pod_name";

/// The scene, as queries can know it at one moment.
#[derive(Default)]
pub struct Truth {
    pub facts: Facts,
    /// One for each series that is stored.
    pub series: Facts,
}

/// The rows, and which of them are to be shown.
pub enum Expected {
    All(Table),
    Highest(Table),
    Lowest(Table),
    /// One row, or none.
    Between(Table, Table),
}
use Expected::{All, Between, Highest, Lowest};

impl Expected {
    pub fn rows(&self) -> &Table {
        let (All(rows) | Highest(rows) | Lowest(rows) | Between(rows, _)) = self;
        rows
    }

    /// Rows of equal rank may stand in for each other. Only a ranking must be in order.
    pub fn allows(&self, found: &[(Labels, f64)], top: usize, is_ranking: bool) -> bool {
        let is_close = |a: f64, b: f64| (a - b).abs() <= ROUNDING * b.abs();
        let mut wanted = Vec::from_iter(self.rows().values().copied());
        wanted.sort_by(|a, b| b.total_cmp(a));
        let top = top.min(wanted.len());
        let wanted = match (self, found) {
            (Between(low, high), [(row, value)]) => {
                return low.get(row).is_some_and(|low| (*low..=high[row]).contains(value));
            }
            (Highest(_), _) => &wanted[..top],
            (Lowest(_), _) => &wanted[wanted.len() - top..],
            _ => &wanted[..],
        };
        let mut values = Vec::from_iter(found.iter().map(|it| it.1));
        if !is_ranking {
            values.sort_by(|a, b| b.total_cmp(a));
        }
        values.len() == wanted.len()
            && values.iter().zip(wanted).all(|(a, b)| is_close(*a, *b))
            && found.iter().all(|(row, a)| self.rows().get(row).is_some_and(|b| is_close(*a, *b)))
    }
}

pub fn of(query: &Query, view: &View, truth: &Truth) -> Expected {
    let picked = |name| view.picked(&query.variables, name);
    let narrow = |facts: &Facts, variable, label| match picked(variable) {
        Some(values) => facts.with(label, values),
        None => facts.clone(),
    };
    let on_nodes = narrow(&truth.facts, "node", "node");
    let chosen = narrow(&narrow(&on_nodes, "namespace", "namespace"), "workload", "job");
    let name = query.name.as_str();
    let expected = match query.source.as_str() {
        "cluster" => cluster(name, &chosen, &on_nodes),
        "workload" => pods(name, &chosen, "node pod")
            .or_else(|| workload(name, &chosen))
            .or_else(|| canary(name, &chosen, picked("baseline")?[0]))
            .map(All),
        "node" => pods(name, &chosen, "job namespace pod").map(All).or_else(|| node(name, &chosen)),
        "health" if name == "Series" => {
            Some(Highest(narrow(&truth.series, "node", "node").without("node", "").count("node")))
        }
        "health" => health(name, &chosen, &narrow(&truth.facts, "node", "instance"), &truth.facts),
        "rules" => rule(name, &truth.facts).map(All),
        _ => None,
    };
    let expected = expected.or_else(|| percentile(name, &chosen));
    expected.unwrap_or_else(|| panic!("nothing is expected of {}: {name}", query.source))
}

fn map(table: Table, change: impl Fn(f64) -> f64) -> Table {
    table.into_iter().map(|(labels, value)| (labels, change(value))).collect()
}

fn only(table: Table, keep: impl Fn(f64) -> bool) -> Table {
    table.into_iter().filter(|it| keep(it.1)).collect()
}

impl Facts {
    fn cpu(&self) -> Self {
        self.of("perf.cpu_clock")
    }

    fn ipc(&self, by: &str) -> Table {
        self.of("perf.instructions").per(&self.of("perf.cycles"), by)
    }

    fn mpki(&self, event: &str, by: &str) -> Table {
        map(self.of(&format!("perf.{event}")).per(&self.of("perf.instructions"), by), |it| 1e3 * it)
    }

    fn slots(&self, member: &str, by: &str) -> Table {
        self.of(&format!("perf.topdown_{member}")).per(&self.of("perf.topdown_slots"), by)
    }

    fn waiting(&self, by: &str) -> Table {
        self.of("contention.wait").with("by", &["pod", "rest", "system"]).per(&self.cpu(), by)
    }

    fn throttling(&self, by: &str) -> Table {
        self.of("contention.throttled").per(&self.cpu(), by)
    }

    fn blame(&self, by: &str) -> Table {
        self.of("contention.wait").with("by", &["pod"]).sum(&format!("{by} {SUSPECT}"))
    }

    fn utilization(&self) -> Table {
        self.of("uncore.memory.utilization").sum("node socket")
    }
}

/// A rank at a bucket's very end can be rounded into the next bucket that has anything.
fn percentile(name: &str, it: &Facts) -> Option<Expected> {
    let (metric, percent) = match name.split_once(": p")? {
        ("Run-queue delay", percent) => ("contention.delay.bucket", percent),
        ("Load latency, in cycles", percent) => ("memory.load_latency.bucket", percent),
        _ => return None,
    };
    let (buckets, share) = (it.of(metric), percent.parse::<f64>().ok()? / 100.0);
    Some(Between(buckets.quantile(share - ROUNDING), buckets.quantile(share + ROUNDING)))
}

fn cluster(name: &str, it: &Facts, nodes: &Facts) -> Option<Expected> {
    Some(match name {
        "Containers" => All(it.cpu().containers()),
        "CPUs in use" => All(it.cpu().sum("")),
        "Waiting for others" => All(it.waiting("")),
        "Instructions per cycle" => All(it.ipc("")),
        "Waiting most for others" => Highest(it.waiting(WORKLOAD)),
        "Throttled most" => Highest(it.throttling(WORKLOAD)),
        "Missing the last-level cache most" => Highest(it.mpki("llc_misses", WORKLOAD)),
        "Most bound by the back end" => Highest(it.slots("backend_bound", WORKLOAD)),
        "Suspects" => Highest(it.blame("")),
        "Using most CPUs" => Highest(it.cpu().sum(WORKLOAD)),
        "Holding most cache" => Highest(it.of("llc.occupancy").level(WORKLOAD)),
        "Using most memory bandwidth" => Highest(it.of("memory.traffic").sum(WORKLOAD)),
        "Nodes with most waiting" => Highest(it.waiting("node")),
        "Sockets nearest their peak bandwidth" => Highest(nodes.utilization()),
        _ => return None,
    })
}

/// The panels that the workload's and the node's dashboards share.
fn pods(name: &str, it: &Facts, pod: &str) -> Option<Table> {
    Some(match name {
        "CPUs in use" => it.cpu().sum(pod),
        "Waiting for others" => it.waiting(pod),
        "Throttled by its own limit" => it.throttling(pod),
        "Wait by cause" => it.of("contention.wait").sum("by"),
        "Instructions per cycle" => it.ipc(pod),
        "Last-level cache misses per 1,000 instructions" => it.mpki("llc_misses", pod),
        "Last-level cache held" => it.of("llc.occupancy").level(pod),
        "Memory bandwidth" => it.of("memory.traffic").sum(pod),
        "Memory by NUMA node" => it.of("numa.memory").level("numa_node"),
        _ => return None,
    })
}

fn workload(name: &str, it: &Facts) -> Option<Table> {
    let loads = |part| it.of(&format!("memory.load_latency.{part}"));
    Some(match name.split_once(": ").unwrap_or((name, "")) {
        ("Suspects", _) => it.blame(""),
        ("Misses per 1,000 instructions", legend) => {
            let event = match legend {
                "L1 data cache" => "l1_dcache_load_misses",
                "last-level cache" => "llc_misses",
                "branches" => "branch_misses",
                "data TLB" => "dtlb_walks",
                "instruction TLB" => "itlb_walks",
                _ => return None,
            };
            it.mpki(event, "")
        }
        ("Top-down" | "Top-down in detail", legend) => it.slots(&legend.replace(' ', "_"), ""),
        ("Loads from remote memory", _) => {
            let all = it.filter(|it| it.metric.starts_with("perf.numa_"));
            it.of("perf.numa_remote_accesses").per(&all, "node pod")
        }
        ("CPUs by NUMA node", _) => it.of("numa.cpu_time").sum("numa_node"),
        ("Mean load latency by source, in cycles", _) => {
            loads("sum").per(&loads("count"), "source")
        }
        ("Sampled loads by source", _) => loads("count").sum("source"),
        _ => return None,
    })
}

fn canary(name: &str, it: &Facts, baseline: &str) -> Option<Table> {
    let kind = &format!("{MODEL} {REVISION}");
    Some(match name {
        "Instructions per cycle by revision" => it.ipc(kind),
        "Instructions per cycle against the baseline" => {
            let others = it.without(REVISION, baseline).ipc(kind);
            map(divide(&others, &it.with(REVISION, &[baseline]).ipc(MODEL)), |it| it - 1.0)
        }
        "Last-level cache misses per 1,000 instructions by revision" => it.mpki("llc_misses", kind),
        "CPUs per pod by revision" => Facts::from(it.cpu().sum(&format!("pod {kind}"))).mean(kind),
        _ => return None,
    })
}

fn node(name: &str, it: &Facts) -> Option<Expected> {
    let estimate = it.of("memory.estimated_traffic");
    Some(All(match name {
        "Who waits for whom" => return Some(Highest(it.blame("job namespace pod"))),
        "Memory traffic" => it.of("uncore.memory.traffic").sum("socket direction"),
        "Share of peak bandwidth" => it.utilization(),
        "Estimated traffic by pod: socket {{socket}}: {{namespace}}/{{pod}}" => {
            estimate.without("pod", "").sum("socket namespace pod")
        }
        "Estimated traffic by pod: socket {{socket}}: the rest" => {
            estimate.with("pod", &[""]).sum("socket")
        }
        "Traffic between sockets" => it.of("uncore.interconnect.traffic").sum("socket"),
        "Power" => it.of("uncore.energy").sum("socket part"),
        _ => return None,
    }))
}

fn health(name: &str, it: &Facts, agents: &Facts, everywhere: &Facts) -> Option<Expected> {
    let own = it.with("job", &["default/podpmu-agent", "default/podpmu-operator"]);
    let having = |metric| All(it.of(metric).containers());
    Some(match name {
        "Nodes by the state of their agent" => All(everywhere.of("operator.nodes").sum("agent")),
        "Policies by readiness" => All(everywhere.of("operator.policies").sum("ready")),
        "The operator's writes" => All(everywhere.of("operator.writes").sum("outcome")),
        "Own CPU" => Highest(own.cpu().sum("node container")),
        "CPU in the kernel's hooks" => {
            Highest(agents.of("agent.cpu.estimated_hook_time").sum("instance"))
        }
        "Own memory" => Highest(own.of("numa.memory").sum("node container")),
        "Context switches" => Highest(it.of("perf.context_switches").sum("node")),
        "Containers measured: reported" => All(agents.of("agent.containers").sum("")),
        "Containers measured: os" => having("perf.context_switches"),
        "Containers measured: contention" => having("contention.wait"),
        "Containers measured: ipc" => having("perf.instructions"),
        "Containers measured: cache" => having("perf.llc_references"),
        "Containers measured: topdown" => having("perf.topdown_retiring"),
        "Containers measured: cache occupancy" => having("llc.occupancy"),
        "Containers measured: memory bandwidth" => having("memory.traffic"),
        "Counter coverage by group" => All(it.of("coverage").mean("group")),
        "Lowest counter coverage" => Lowest(it.of("coverage").mean("node group")),
        "Export trouble: failed requests" => All(agents.of("agent.export.failures").sum("")),
        "Export trouble: dropped: {{reason}}" => All(agents.of("agent.dropped").sum("reason")),
        "Samples: kept" => All(it.of("sampling.samples").sum("")),
        "Samples: lost" => All(it.of("sampling.lost").sum("")),
        _ => return None,
    })
}

fn rule(name: &str, it: &Facts) -> Option<Table> {
    const POD: &str = "node namespace pod";
    let busy = only(it.cpu().sum(POD), |cpus| cpus > 0.05);
    let held_up = |shares: Table| {
        shares.into_iter().filter(|(pod, share)| *share > 0.5 && busy.contains_key(pod)).collect()
    };
    Some(match name.trim_start_matches("job:podpmu_") {
        "cpus:rate5m" => it.cpu().sum(WORKLOAD),
        "wait_per_cpu_second:ratio_rate5m" => it.waiting(WORKLOAD),
        "throttled_per_cpu_second:ratio_rate5m" => it.throttling(WORKLOAD),
        "instructions_per_cycle:ratio_rate5m" => it.ipc(WORKLOAD),
        "llc_misses_per_kilo_instruction:ratio_rate5m" => it.mpki("llc_misses", WORKLOAD),
        "llc_occupancy_bytes:sum" => it.of("llc.occupancy").level(WORKLOAD),
        "memory_traffic_bytes:rate5m" => it.of("memory.traffic").sum(WORKLOAD),
        "PodpmuPodWaitsForCpu" => held_up(it.waiting(POD)),
        "PodpmuPodThrottled" => held_up(it.throttling(POD)),
        "PodpmuMemoryBandwidthSaturated" => only(it.utilization(), |it| it > 0.8),
        "PodpmuCountersScarce" => only(it.of("coverage").mean("node group"), |it| it < 0.1),
        "PodpmuReportsDropped" => {
            only(it.of("agent.dropped").sum("instance reason"), |it| it > 0.0)
        }
        "PodpmuAgentsDown" => {
            only(it.of("operator.nodes").with("agent", &["down", "missing"]).sum("agent"), |it| {
                it > 0.0
            })
        }
        "PodpmuNoLeader" => {
            let leads = it.of("operator.leader").0.iter().any(|it| it.value == 1.0);
            Table::from_iter((!leads).then(|| (Labels::new(), 1.0)))
        }
        _ => return None,
    })
}

/// What a variable must offer, given what is picked in the others.
pub fn choices(
    name: &str,
    picked: impl Fn(&str) -> Option<&'static [&'static str]>,
) -> Vec<String> {
    let is_picked = |name, value: &str| picked(name).is_none_or(|it| it.contains(&value));
    let pods = PODS.iter().filter(|it| !it.containers.is_empty());
    let all: BTreeSet<String> = match name {
        "node" => NODES.iter().map(|it| it.name.into()).collect(),
        "namespace" => pods.map(|it| it.namespace.into()).collect(),
        "workload" => {
            let safe = pods.filter(|it| !it.workload.contains('"'));
            safe.filter(|it| is_picked("namespace", it.namespace)).map(|it| it.job()).collect()
        }
        "baseline" => pods
            .filter(|it| is_picked("workload", &it.job()))
            .map(|it| it.revision.into())
            .collect(),
        _ => panic!("nothing is expected of the variable {name}"),
    };
    all.into_iter().collect()
}
