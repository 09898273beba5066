//! The samplers that are open, and what they have lost.

use std::rc::Rc;

use podpmu_pmu::counters::trial;
use podpmu_pmu::cpus::Cpu;
use podpmu_pmu::events::Catalog;
use podpmu_pmu::sampling::{Access, Record, Ring, Sampler, Waker};
use podpmu_pmu::{Problem, Reason, machine};

use crate::export::{Ledger, Metrics, Point, SeriesId, unix_nanos};
use crate::plan::SessionId;
use crate::plan::sampling::Measure;
use crate::sources::kinds::{SAMPLES_LOST, THROTTLES};

pub struct Open {
    measure: Rc<Measure>,
    sampler: Sampler,
    /// Since the last report.
    lost: u64,
    throttles: u64,
    /// Enabled and running, at the last report.
    times: (u64, u64),
    has_warned: bool,
}

pub struct Samplers {
    pub waker: Waker,
    open: Vec<Open>,
    /// The notices of processes, and whether they tell of data too.
    watch: Option<(Sampler, bool)>,
    cpus: Vec<Cpu>,
    ledger: Ledger,
}

impl Samplers {
    pub fn new() -> Result<Self, Problem> {
        Ok(Self {
            waker: Waker::new()?,
            open: Vec::new(),
            watch: None,
            cpus: Vec::new(),
            ledger: Ledger::new(0),
        })
    }

    pub fn any(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn any_has_addresses(&self) -> bool {
        self.open.iter().any(|it| it.measure.trigger.access != Access::Nothing)
    }

    /// Gives those that [`Self::open`] may take back. They run until they are dropped.
    pub fn close_all(&mut self, cpus: &[Cpu]) -> Vec<Open> {
        self.ledger.read_at = unix_nanos();
        let cpus = Vec::from_iter(cpus.iter().map(|cpu| cpu.in_zone(0)));
        if self.cpus != cpus {
            (self.cpus, self.watch) = (cpus, None);
            self.open.clear();
        }
        std::mem::take(&mut self.open)
    }

    pub fn open(
        &mut self,
        measure: Measure,
        old: &mut Vec<Open>,
        catalog: &Catalog,
    ) -> Result<Rc<Measure>, Problem> {
        let open = match old.iter().position(|it| *it.measure == measure) {
            Some(at) => old.swap_remove(at),
            None => {
                self.check(&measure, catalog)?;
                let sampler = Sampler::open(&measure.trigger, &self.cpus, &self.waker)?;
                Open {
                    measure: Rc::new(measure),
                    sampler,
                    lost: 0,
                    throttles: 0,
                    times: (0, 0),
                    has_warned: false,
                }
            }
        };
        let measure = Rc::clone(&open.measure);
        self.open.push(open);
        Ok(measure)
    }

    /// Some events open, and then give nothing that is of use.
    fn check(&self, measure: &Measure, catalog: &Catalog) -> Result<(), Problem> {
        if measure.slower_than.is_some() && machine::kernel_is_older_than([6, 1]) {
            let message = "this kernel does not decode IBS's loads";
            return Err(Problem::new(Reason::UnsupportedEvent, message, "Use Linux 6.1 or newer."));
        }
        let mut events = measure.trigger.events.iter().map(|it| &it.0);
        match events.find(|it| it.needs_counter() && !measure.is_latency()) {
            Some(event) => trial::opens(event, &self.cpus).and_then(|()| trial::calibrate(catalog)),
            None => Ok(()),
        }
    }

    /// Says whether that is a change, so that notices may have been missed.
    pub fn watch_processes(&mut self, with_data: Option<bool>) -> Result<bool, Problem> {
        if self.watch.as_ref().map(|it| it.1) == with_data {
            return Ok(false);
        }
        self.watch = None;
        let open = |data| Sampler::of_processes(data, &self.cpus, &self.waker).map(|it| (it, data));
        self.watch = with_data.map(open).transpose()?;
        Ok(true)
    }

    pub fn fetch(&mut self) {
        let all = self
            .open
            .iter_mut()
            .map(|it| &mut it.sampler)
            .chain(self.watch.iter_mut().map(|it| &mut it.0));
        all.flat_map(|it| &mut it.rings).for_each(Ring::fetch);
    }

    /// The fetched records that have not been taken, the notices of processes first.
    pub fn waiting(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let all = self.watch.iter().map(|it| &it.0).chain(self.open.iter().map(|it| &it.sampler));
        all.flat_map(|it| &it.rings).flat_map(Ring::waiting)
    }

    /// Gives the samples, and the notices of processes, in the order of their times.
    pub fn take_until(
        &mut self,
        until: u64,
        mut each: impl FnMut(Option<&Rc<Measure>>, u64, Record<'_>),
    ) {
        let mut records = Vec::new();
        for ring in self.watch.iter_mut().flat_map(|it| &mut it.0.rings) {
            ring.take_until(until, |time, record| records.push((time, None, record)));
        }
        for Open { measure, sampler, lost, throttles, .. } in &mut self.open {
            for ring in &mut sampler.rings {
                ring.take_until(until, |time, record| match record {
                    Record::Lost(count) => *lost += count,
                    Record::Throttled => *throttles += 1,
                    _ => records.push((time, Some(&*measure), record)),
                });
            }
        }
        // Each ring's are in order already, which this sort makes use of.
        records.sort_by_key(|it| it.0);
        records.into_iter().for_each(|(time, measure, record)| each(measure, time, record));
    }

    pub fn count_as_lost(&mut self, measure: &Rc<Measure>, samples: usize) {
        self.open
            .iter_mut()
            .filter(|it| Rc::ptr_eq(&it.measure, measure))
            .for_each(|it| it.lost += samples as u64);
    }

    pub fn take_lost(&mut self, session: SessionId) -> u64 {
        let own = self.open.iter_mut().filter(|it| it.measure.session == Some(session));
        own.map(|it| std::mem::take(&mut it.lost)).sum()
    }

    pub fn close_interval(
        &mut self,
        metrics: &mut Metrics,
        time: u64,
    ) -> impl Iterator<Item = Point<'_>> {
        for open in self.open.iter_mut().filter(|it| it.measure.session.is_none()) {
            let event = open.measure.name.label();
            // Not every output has the metrics.
            if open.lost + open.throttles > 0 && !std::mem::replace(&mut open.has_warned, true) {
                tracing::warn!(
                    "sampling {event:?} has lost {} samples, and was throttled {} times. Sample less often.",
                    open.lost,
                    open.throttles
                );
            }
            let takes_turns = open.measure.trigger.events.iter().any(|it| it.0.needs_counter())
                || open.measure.is_latency();
            let now = if takes_turns { open.sampler.times() } else { (0, 0) };
            let before = std::mem::replace(&mut open.times, now);
            let times = (now.0.saturating_sub(before.0), now.1.saturating_sub(before.1));
            let series = |kind| SeriesId(kind, 0, event.clone().into());
            self.ledger.write_timed(
                metrics,
                series(&SAMPLES_LOST),
                std::mem::take(&mut open.lost),
                times,
            );
            self.ledger.write(metrics, series(&THROTTLES), std::mem::take(&mut open.throttles));
        }
        self.ledger.close_interval(time)
    }
}
