//! What `kubectl podpmu` asks an agent, and the answers.
//!
//! Each is one line of JSON, and each request has one [`Answer`]. What a request turns on lasts
//! as long as its connection, and is not exported. Rates are per second, since the request before.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Gap, Sampling};

/// On the loopback address of the agent's pod.
pub const PORT: u16 = 8082;
/// An agent ends a session that has been silent for so long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How far back [`Request::History`] goes.
pub const HISTORY: Duration = Duration::from_secs(15 * 60);

pub type Answer<T> = Result<T, String>;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Counts these sets, beside what the policies do. Gives a [`Reading`] with only its gaps.
    Watch { scope: Scope, sets: Vec<String> },
    /// Gives a [`Reading`].
    Read,
    /// Gives [`Threads`]: those in the watched scope, or whose name or process's name has this part.
    ReadThreads { name: Option<String> },
    /// Gives a [`Trace`] for each container in the watched scope, and for others that have RDT's data.
    History,
    /// Starts to sample. Gives [`Samples`] with only its gaps.
    Profile { scope: Scope, sampling: Sampling, pprof: bool },
    /// Gives the [`Samples`] since the request before. The `last` brings the pprof.
    ReadSamples { last: bool },
    /// Gives a list of [`crate::checks::Check`].
    Doctor,
}

/// Each field narrows it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Scope {
    pub namespace: Option<String>,
    pub pod_uid: Option<String>,
    pub container: Option<String>,
}

impl Scope {
    pub fn has(&self, it: &Container) -> bool {
        let fields = [
            (&self.namespace, &it.namespace),
            (&self.pod_uid, &it.pod_uid),
            (&self.container, &it.container),
        ];
        fields.iter().all(|(wanted, found)| wanted.as_ref().is_none_or(|it| it == *found))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    pub container: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Reading {
    pub containers: Vec<Usage>,
    pub gaps: Vec<Gap>,
}

/// What was not measured is absent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub name: Container,
    /// By perf's name, or that of a set's member. `cpu-clock` is in CPUs.
    pub events: BTreeMap<String, f64>,
    /// Bytes of last-level cache.
    pub occupancy: Option<f64>,
    /// Bytes to and from memory, and the part of those that is known to be another node's.
    pub traffic: Option<f64>,
    pub remote_traffic: Option<f64>,
    pub waits: Option<Waits>,
    /// Those that are runnable now, if none has had a CPU.
    pub starved_threads: u32,
    /// By NUMA node: CPUs in use, and bytes.
    pub numa_cpu: BTreeMap<u32, f64>,
    pub numa_memory: BTreeMap<u32, f64>,
}

impl Usage {
    pub fn event(&self, name: &str) -> Option<f64> {
        self.events.get(name).copied()
    }
}

/// How many threads were waiting for a CPU on average, by the cause.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Waits {
    pub throttled: f64,
    pub own: f64,
    pub system: f64,
    /// The worst first.
    pub neighbours: Vec<Neighbour>,
    pub rest: f64,
    /// The seconds of a wait that was not throttled, if there was any.
    pub mean_delay: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub struct Neighbour {
    pub namespace: String,
    pub pod: String,
    pub wait: f64,
}

impl Waits {
    /// For all but its own pod and its limit.
    pub fn for_others(&self) -> f64 {
        self.system + self.rest + self.neighbours.iter().map(|it| it.wait).sum::<f64>()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Threads {
    pub threads: Vec<Thread>,
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Thread {
    pub container: String,
    /// As the node knows them.
    pub pid: u32,
    pub tid: u32,
    pub process: String,
    pub name: String,
    pub cpu: f64,
    /// Runnable and not running, for any cause.
    pub wait: Option<f64>,
    pub switches: Option<f64>,
    pub faults: f64,
    /// Cycles and instructions over the same time, which may be a part only.
    pub ipc: Option<[f64; 2]>,
}

/// What the policies have measured in one run of a container.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trace {
    pub name: Container,
    /// Seconds since it started, if the agent saw that.
    pub age: Option<f64>,
    /// The oldest first.
    pub periods: Vec<Period>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Period {
    /// Seconds since its end, and its length.
    pub ago: f32,
    pub seconds: f32,
    /// Each a second. Both are 0 if they were not measured.
    pub cycles: f32,
    pub instructions: f32,
    pub domains: Vec<Domain>,
}

/// A container's part of one last-level cache: bytes, and bytes a second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Domain {
    pub id: u32,
    pub occupancy: Option<f32>,
    pub traffic: Option<f32>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Samples {
    pub count: u64,
    /// Those that found no room. They may be any pod's.
    pub lost: u64,
    /// Of the values in `folded`.
    pub unit: String,
    /// Lines of `EVENT;WORKLOAD;PROCESS;THREAD;OUTERMOST;…;INNERMOST VALUE`.
    pub folded: String,
    /// In Base64.
    pub pprof: Option<String>,
    /// Whether to ask for the last now: the pod has no container left, or the pprof is full.
    pub must_end: bool,
    pub gaps: Vec<Gap>,
}
