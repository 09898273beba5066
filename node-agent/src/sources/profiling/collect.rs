//! One round: takes the rings' records in the order of their times, and files each sample.

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::process::{self, Mapping};
use podpmu_pmu::sampling::{Access, MemoryNodes, Record, Sample};
use podpmu_pmu::{Problem, Reason, monotonic_nanos};

use super::files::{Door, Files, Visit};
use super::names::{Names, Question};
use super::processes::Processes;
use super::recording::Recording;
use super::{Container, Profiler};
use crate::export::profile::Labels;
use crate::plan::sampling::Measure;

/// Short enough to find most processes still there, and long enough to cost little.
const ROUND: Duration = Duration::from_millis(200);
/// Nanoseconds that the engine gets to select a new cgroup before its samples are judged.
const LAG: u64 = 10_000_000;
/// A file that has been opened before is asked for new names in every so many rounds.
const NAMING_ROUNDS: u64 = 10;
/// A profile leaves early at this size, so that it fits in any Collector's request.
const MAX_PROFILE_BYTES: usize = 512 << 10;
/// All leave early when they have this together.
const MAX_NODE_BYTES: usize = 12 << 20;
/// Of one container in one round. Its other processes are looked at one by one.
const MAX_MAPPINGS_AHEAD: usize = 10_000;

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
        let Some(due) = &mut self.due else { return outcome };
        *due = Instant::now() + ROUND;
        // Whatever led to a record of this time or before was written before the rings are read.
        let until = monotonic_nanos().saturating_sub(if to_the_end { 0 } else { LAG });
        self.samplers.fetch();
        self.owners.start_round();
        let mut seen = self.look_ahead(tree);
        let Some(files) = &mut self.files else { return outcome };
        self.samplers.take_until(until, |measure, time, record| match (measure, record) {
            (Some(measure), Record::Sample(sample)) => {
                let owner = self.owners.of(sample.cgroup, tree);
                if let Some(container) = owner.and_then(|it| self.containers.get_mut(&it)) {
                    let look = |door: &mut Door, thread| {
                        seen.remove(&thread).or_else(|| files.mappings(door, thread))
                    };
                    container.file(measure, time, &sample, &mut self.processes, look, &self.nodes);
                }
            }
            (_, record) => self.processes.apply(time, record),
        });
        let all_are_full =
            self.containers.values().map(Container::bytes).sum::<usize>() > MAX_NODE_BYTES;
        let most = if all_are_full { 0 } else { MAX_PROFILE_BYTES };
        outcome
            .full
            .extend(self.containers.iter().filter(|it| it.1.bytes() > most).map(|it| *it.0));
        self.rounds += 1;
        let is_due = |key: CgroupId, it: &Container| {
            (self.rounds + key).is_multiple_of(NAMING_ROUNDS)
                || it.recordings.iter().any(Recording::has_new_code)
        };
        let (urgent, others): (Vec<_>, Vec<_>) =
            self.containers.iter_mut().partition(|it| to_the_end || it.1.bytes() > most);
        name_places(urgent.into_iter().map(|it| it.1), &mut self.names, files, None);
        let others = others.into_iter().filter(|it| is_due(*it.0, it.1));
        name_places(
            others.map(|it| it.1),
            &mut self.names,
            files,
            Some(Instant::now() + ROUND / 2),
        );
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
            }
        }
        self.containers
            .values_mut()
            .for_each(|it| outcome.status_may_differ |= it.door.take_news());
        self.processes.end_round(until);
        outcome
    }

    /// Notes which processes are about to run another program, and gives the mappings of the
    /// threads that are sampled for the first time. On a busy node each wait for the inspector
    /// takes a time slice, so these are read in one go.
    fn look_ahead(&mut self, tree: &Tree) -> HashMap<u32, Vec<Mapping>> {
        let (mut met, mut wanted) = (HashSet::default(), HashMap::<_, Vec<_>>::default());
        for (time, record) in self.samplers.waiting() {
            match record {
                Record::Named { pid, by_exec: true, .. } => {
                    _ = self.processes.execs.insert(pid, time)
                }
                Record::Forked { pid, parent_pid, .. } if pid != parent_pid => _ = met.insert(pid),
                Record::Sample(it) if self.processes.is_unknown(it.pid) && met.insert(it.pid) => {
                    self.owners
                        .of(it.cgroup, tree)
                        .into_iter()
                        .for_each(|key| wanted.entry(key).or_default().push(it.tid));
                }
                _ => {}
            }
        }
        let Some(files) = self.files.as_mut().filter(|_| !wanted.is_empty()) else {
            return HashMap::default();
        };
        let jobs = self.containers.iter_mut().filter_map(|(key, container)| {
            let (threads, mut room) = (wanted.remove(key)?, MAX_MAPPINGS_AHEAD);
            let look = move |visit: &mut Visit<'_>| {
                let read = |thread| {
                    let mappings = visit.note(process::mappings(thread)).unwrap_or_default();
                    room = room.checked_sub(mappings.len())?;
                    Some((thread, mappings))
                };
                Vec::from_iter(threads.into_iter().map_while(read))
            };
            Some((&mut container.door, look))
        });
        files.run_all(jobs.collect(), None).into_iter().flatten().flatten().collect()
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

/// With a `deadline`, what is not reached waits for another round. Without, it stays unnamed.
fn name_places<'a>(
    containers: impl Iterator<Item = &'a mut Container>,
    names: &mut Names,
    files: &mut Files,
    deadline: Option<Instant>,
) {
    let (mut jobs, mut asking) = (Vec::new(), Vec::new());
    for Container { views, recordings, door, .. } in containers {
        let with_kernel = views.iter().any(|it| it.kernel_frames);
        let questions = Vec::from_iter(
            recordings.iter_mut().flat_map(|it| it.questions(names, files, with_kernel)),
        );
        if !questions.is_empty() {
            let ask = |visit: &mut Visit<'_>| {
                Vec::from_iter(questions.into_iter().map(|it: Question| it.ask(visit)))
            };
            jobs.push((door, ask));
            asking.push(recordings);
        }
    }
    for (recordings, answers) in asking.into_iter().zip(files.run_all(jobs, deadline)) {
        if answers.is_some() || deadline.is_none() {
            let mut answers = answers.into_iter().flatten();
            recordings.iter_mut().for_each(|it| it.settle(&mut answers, names));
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
        mut look: impl FnMut(&mut Door, u32) -> Option<Vec<Mapping>>,
        nodes: &MemoryNodes,
    ) {
        let &Sample { pid, tid, cpu, .. } = sample;
        let Some(value) = measure.value_of(sample) else { return };
        if pid == 0 {
            let (message, remedy) =
                ("the processes are outside the agent's PID namespace", "Run it in the host's.");
            self.door.complain(Problem::new(Reason::PermissionDenied, message, remedy));
        }
        let (process, thread) = (processes.name(pid, time), processes.name(tid, time));
        if !self
            .views
            .iter()
            .any(|it| Rc::ptr_eq(&it.measure, measure) && it.shows(process, thread))
        {
            return;
        }
        let mut look = |thread| look(&mut self.door, thread);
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
