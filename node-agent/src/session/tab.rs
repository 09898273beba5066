//! What one session has counted in one workload since it last asked.

use std::collections::BTreeMap;
use std::time::Instant;

use podpmu_crds::session::{self, Usage};
use podpmu_pmu::topology::Topology;

use super::SessionId;
use crate::export::{Point, unix_nanos};
use crate::sources::RdtTotals;
use crate::sources::contention::{MAX_SUSPECTS, Waits};
use crate::sources::counters::Account;
use crate::sources::counters::isolation::Audit;

pub struct Tab {
    pub session: SessionId,
    pub account: Account,
    pub audit: Audit,
    pub waits: Option<Waits>,
    /// Nanoseconds of CPU time, by zone.
    pub clock: BTreeMap<usize, u64>,
    /// When it last asked, and RDT's totals then.
    asked: Option<(Instant, RdtTotals)>,
}

impl Tab {
    pub fn new(session: SessionId) -> Self {
        Self {
            session,
            account: Account::default(),
            audit: Audit::default(),
            waits: None,
            clock: BTreeMap::new(),
            asked: None,
        }
    }

    /// Gives nothing the first time, since it is not known over which time those counts came in.
    pub fn close(&mut self, now: Instant, rdt: RdtTotals, topology: &Topology) -> Option<Usage> {
        let (waits, clock) =
            (self.waits.as_mut().map(std::mem::take), std::mem::take(&mut self.clock));
        let rate = |it: Point<'_>| {
            Some((it.metric.event.clone(), it.rate().filter(|_| it.metric.is_portable())?))
        };
        let events = self.account.close_interval(unix_nanos()).filter_map(rate).collect();
        let (then, before) = self.asked.replace((now, rdt))?;
        let seconds = now.duration_since(then).as_secs_f64();
        let rate = |now: Option<u64>, before: Option<u64>| {
            Some(now?.checked_sub(before?)? as f64 / seconds)
        };
        let mut numa_cpu = BTreeMap::new();
        for (zone, nanos) in
            clock.into_iter().filter_map(|it| Some((topology.zones.get(it.0)?, it.1)))
        {
            *numa_cpu.entry(zone.node).or_default() += nanos as f64 / 1e9 / seconds;
        }
        Some(Usage {
            events,
            occupancy: rdt.occupancy.map(|it| it as f64),
            traffic: rate(rdt.traffic, before.traffic),
            remote_traffic: rate(rdt.remote_traffic, before.remote_traffic),
            waits: waits.map(|it| averaged(it, seconds)),
            numa_cpu,
            ..Usage::default()
        })
    }
}

fn averaged(mut waits: Waits, seconds: f64) -> session::Waits {
    let threads = |nanos: u64| nanos as f64 / 1e9 / seconds;
    let (all, count) = (waits.take_neighbours(), waits.delay_buckets.iter().sum::<u64>());
    let (named, others) = all.split_at(all.len().min(MAX_SUSPECTS));
    session::Waits {
        throttled: threads(waits.throttled),
        own: threads(waits.own),
        system: threads(waits.system),
        neighbours: Vec::from_iter(named.iter().map(|(who, nanos)| session::Neighbour {
            namespace: who.namespace.clone(),
            pod: who.name.clone(),
            wait: threads(*nanos),
        })),
        rest: threads(waits.rest + others.iter().map(|it| it.1).sum::<u64>()),
        mean_delay: (count > 0).then(|| waits.delay_sum as f64 / 1e9 / count as f64),
    }
}

#[cfg(test)]
mod tests {
    use podpmu_pmu::counters::Delta;

    use super::*;
    use crate::plan::Part;
    use crate::sources::counters::Counted;

    #[test]
    fn an_event_that_had_no_turn_before_the_first_read_has_a_rate_at_the_second() {
        let (mut tab, start) = (Tab::new(1), unix_nanos() - 1_000_000_000_000);
        tab.account.keep([(Counted::for_test("cycles", vec![Part::sum([1])]), start)].into_iter());
        let mut close = |count, running| {
            tab.account.add(1, Delta { count, enabled: 10, running, ..Delta::default() });
            tab.close(Instant::now(), RdtTotals::default(), &Topology::default())
        };
        assert_eq!(close(0, 0), None);
        assert_eq!(close(5000, 10).unwrap().events["cycles"].round(), 5.0);
    }
}
