//! One round: takes the rings' records in the order of their times, and files each sample.

use std::rc::Rc;
use std::time::{Duration, Instant};

use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::monotonic_nanos;
use podpmu_pmu::sampling::{Access, MemoryNodes, Record, Sample};

use super::files::Files;
use super::processes::Processes;
use super::recording::Recording;
use super::{Container, Profiler};
use crate::export::profile::Labels;
use crate::plan::sampling::Measure;

/// Short enough to find most processes still there, and long enough to cost little.
const ROUND: Duration = Duration::from_millis(200);
/// Nanoseconds that the engine gets to select a new cgroup before its samples are judged.
const LAG: u64 = 10_000_000;
/// A profile leaves early at this size, so that it fits in any Collector's request.
const MAX_PROFILE_BYTES: usize = 512 << 10;
/// All leave early when they have this together.
const MAX_NODE_BYTES: usize = 16 << 20;

/// What a round has led to.
#[derive(Default)]
pub struct Outcome {
    /// Workloads whose profiles must be taken now, or else [`Profiler::abandon`]ed.
    pub full: Vec<CgroupId>,
    pub status_may_differ: bool,
}

impl Profiler {
    /// With `to_the_end` it leaves no sample for the next round.
    pub fn collect(&mut self, tree: &Tree, to_the_end: bool) -> Outcome {
        let mut outcome = Outcome::default();
        let (Some(files), Some(due)) = (&mut self.files, &mut self.due) else { return outcome };
        *due = Instant::now() + ROUND;
        // Whatever led to a record of this time or before was written before the rings are read.
        let until = monotonic_nanos().saturating_sub(if to_the_end { 0 } else { LAG });
        self.processes.execs.extend(self.samplers.fetch());
        self.owners.start_round();
        let mut touched = Vec::new();
        self.samplers.take_until(until, |measure, time, record| match (measure, record) {
            (Some(measure), Record::Sample(sample)) => {
                let Some(key) = self.owners.of(sample.cgroup, tree) else { return };
                if let Some(container) = self.containers.get_mut(&key) {
                    container.file(measure, time, &sample, &mut self.processes, files, &self.nodes);
                    touched.extend((touched.last() != Some(&key)).then_some(key));
                }
            }
            (_, record) => self.processes.apply(time, record),
        });
        touched.sort_unstable();
        touched.dedup();
        for &key in &touched {
            let Some(container) = self.containers.get_mut(&key) else { continue };

            for recording in &mut container.recordings {
                let with_kernel = container.views.iter().any(|it| it.kernel_frames);
                recording.name_places(&mut self.names, files, &mut container.door, with_kernel);
            }
            outcome.status_may_differ |= container.door.take_news();
            outcome.full.extend((container.bytes() > MAX_PROFILE_BYTES).then_some(key));
        }
        if !touched.is_empty()
            && self.containers.values().map(Container::bytes).sum::<usize>() > MAX_NODE_BYTES
        {
            outcome.full =
                self.containers.iter().filter(|it| it.1.bytes() > 0).map(|it| *it.0).collect();
        }
        for key in self.regions.watched() {
            if let Some(container) = self.containers.get_mut(&key) {
                let pids = container.cgroups.iter().flat_map(|&it| tree.extent(it).processes());
                outcome.status_may_differ |= self.regions.keep_up(
                    key,
                    pids.collect(),
                    &mut self.processes,
                    files,
                    &mut container.door,
                );
                outcome.status_may_differ |= container.door.take_news();
            }
        }
        self.processes.end_round(until);
        outcome
    }

    /// Counts the samples of a workload that cannot be named as lost.
    pub fn abandon(&mut self, key: CgroupId) {
        for recording in
            self.containers.get_mut(&key).into_iter().flat_map(|it| it.recordings.drain(..))
        {
            self.samplers.count_as_lost(&recording.measure, recording.len());
        }
    }
}

impl Container {
    fn bytes(&self) -> usize {
        self.recordings.iter().map(|it| it.bytes).sum()
    }

    fn file(
        &mut self,
        measure: &Rc<Measure>,
        time: u64,
        sample: &Sample<'_>,
        processes: &mut Processes,
        files: &mut Files,
        nodes: &MemoryNodes,
    ) {
        let &Sample { pid, tid, cpu, .. } = sample;
        let Some(value) = measure.value_of(sample) else { return };
        let (process, thread) = (processes.name(pid, time), processes.name(tid, time));
        if !self
            .views
            .iter()
            .any(|it| Rc::ptr_eq(&it.measure, measure) && it.shows(process, thread))
        {
            return;
        }
        let mut look = |thread| files.mappings(&mut self.door, thread);
        let maps = processes.maps(pid, tid, time, &mut look);
        let mut labels =
            Labels { pid, tid, process, thread, cpu, area: None, node: None, source: None };
        if measure.trigger.access != Access::Nothing {
            labels.area = Some(processes.area(pid, tid, time, sample.address, &mut look));
            labels.node = nodes.node_of(sample.physical_address);
            labels.source = measure.is_latency().then(|| sample.source.level());
        }
        let at =
            self.recordings.iter().position(|it| Rc::ptr_eq(&it.measure, measure)).unwrap_or_else(
                || {
                    self.recordings.push(Recording::new(Rc::clone(measure)));
                    self.recordings.len() - 1
                },
            );
        self.recordings[at].add(&sample.chain, maps.as_deref(), labels, time, value);
    }
}
