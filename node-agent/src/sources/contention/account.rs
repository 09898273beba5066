//! One workload's exported totals. A few neighbours have a series each, and the rest share one.

use std::rc::Rc;
use std::time::Duration;

use podpmu_pmu::waits::BUCKETS;

use super::Exposure;
use super::waits::{Entry, Neighbour, Waits};
use crate::budget::weight_after;
use crate::export::{Metric, Point};
use crate::sources::kinds::{DELAY, THROTTLED, WAIT};

pub const MAX_SUSPECTS: usize = 5;
/// A neighbour gets a series for causing more than this part of an interval in waits.
const WORTH_NAMING: u64 = 1000;

/// The metrics that all workloads have.
pub struct Common([Metric; 5]);

impl Default for Common {
    fn default() -> Self {
        let series =
            [(&DELAY, ""), (&THROTTLED, ""), (&WAIT, "self"), (&WAIT, "system"), (&WAIT, "rest")];
        Self(series.map(|(kind, by)| Metric::of_kind(kind, ["", by])))
    }
}

impl Common {
    /// For an interval in which no wait was timed.
    pub fn unmeasured(&self, time: u64) -> Point<'_> {
        let (metric, coverage) = (&self.0[0], Some(0.0));
        Point { metric, start: time, time, total: None, previous: None, coverage, buckets: &[] }
    }
}

struct Seat {
    who: Rc<Neighbour>,
    metric: Metric,
    start: u64,
    total: u64,
    /// What it has caused in the last interval.
    latest: u64,
    reported: Option<(u64, u64)>,
}

pub struct WaitAccount {
    /// Its neighbours are those since the last report. The rest is totals.
    pub waits: Waits,
    seats: Vec<Seat>,
    start: u64,
    /// The time of the last report, and its totals of the common metrics.
    reported: Option<(u64, [u64; 5])>,
    reported_buckets: [u64; BUCKETS],
    /// When the interval began. Times are Unix nanoseconds.
    opened: u64,
    exposure: Exposure,
    /// All pauses from before it was wanted.
    paused_before: Duration,
    was_thinned: bool,
}

impl WaitAccount {
    pub fn new(now: u64) -> Self {
        Self {
            waits: Waits::default(),
            seats: Vec::new(),
            start: now,
            reported: None,
            reported_buckets: [0; BUCKETS],
            opened: now,
            exposure: Exposure::default(),
            paused_before: Duration::ZERO,
            was_thinned: false,
        }
    }

    /// Begins an interval after a time in which it was not wanted.
    pub fn reopen(&mut self, time: u64, exposure: Exposure) {
        (self.opened, self.exposure) = (self.opened.max(time), exposure);
        self.paused_before = exposure.paused;
    }

    /// The weight makes up for only so much of the last pause as it has lived through.
    pub fn add(&mut self, entry: Entry<'_>, weight: f64, now: Exposure) {
        let lived = now.paused.saturating_sub(self.paused_before);
        self.waits.add(entry, weight.min(weight_after(lived)));
    }

    /// The share of the time since the last call in which waits were timed, while that is not
    /// all of it and once more.
    pub fn coverage(&mut self, now: Exposure) -> Option<f64> {
        let before = std::mem::replace(&mut self.exposure, now);
        let (timed, paused) =
            (now.timed.saturating_sub(before.timed), now.paused.saturating_sub(before.paused));
        let was_thinned = std::mem::replace(&mut self.was_thinned, !paused.is_zero());
        match self.was_thinned {
            true => Some(timed.div_duration_f64(timed + paused)),
            false => was_thinned.then_some(1.0),
        }
    }

    /// How many series it has in Prometheus, where a histogram has a sum and a count as well.
    pub fn series(&self) -> usize {
        4 + self.seats.len() + self.waits.delay_buckets.len() + 2
    }

    /// Takes back all since the last report, which was a part only.
    pub fn discard_interval(&mut self, time: u64) {
        let [delay_sum, throttled, own, system, rest] = self.reported.unwrap_or_default().1;
        let delay_buckets = self.reported_buckets;
        self.waits =
            Waits { throttled, own, system, rest, delay_sum, delay_buckets, ..Waits::default() };
        self.opened = time;
        if self.reported.is_none() {
            self.start = time;
        }
    }

    /// A seat changes hands only for a much worse neighbour, since each change is a new series.
    fn seat(&mut self, span: u64, is_present: impl Fn(&Neighbour) -> bool) {
        for seat in &mut self.seats {
            seat.latest = self.waits.neighbours.remove(&seat.who).unwrap_or(0);
        }
        self.seats.retain(|it| it.latest > 0 || is_present(&it.who));
        for (who, nanos) in self.waits.take_neighbours() {
            let is_worth_it = nanos > span / WORTH_NAMING;
            if is_worth_it && self.seats.len() == MAX_SUSPECTS {
                let weakest = (0..MAX_SUSPECTS).min_by_key(|&it| self.seats[it].latest);
                let beaten = weakest.filter(|&it| nanos / 2 > self.seats[it].latest);
                self.waits.rest += beaten.map_or(0, |it| self.seats.remove(it).latest);
            }
            if is_worth_it && self.seats.len() < MAX_SUSPECTS {
                self.seats.push(Seat {
                    metric: metric_of(&who),
                    who,
                    start: self.opened,
                    total: 0,
                    latest: nanos,
                    reported: None,
                });
            } else {
                self.waits.rest += nanos;
            }
        }
    }

    /// A neighbour that is no longer present gives up its series.
    pub fn close_interval<'a>(
        &'a mut self,
        time: u64,
        common: &'a Common,
        is_present: impl Fn(&Neighbour) -> bool,
    ) -> impl Iterator<Item = Point<'a>> {
        let time = Point::time_after(None, self.opened, time);
        self.seat(time - self.opened, is_present);
        let Waits { delay_sum, throttled, own, system, rest, .. } = self.waits;
        let totals = [delay_sum, throttled, own, system, rest];
        let before = self.reported.replace((time, totals));
        (self.opened, self.reported_buckets) = (time, self.waits.delay_buckets);
        let point = move |metric: &'a Metric, start, total, previous, buckets| Point {
            metric,
            start,
            time,
            total: Some(total),
            previous,
            coverage: None,
            buckets,
        };
        let (start, buckets) = (self.start, &self.reported_buckets);
        let fixed = common.0.iter().enumerate().map(move |(at, metric)| {
            let buckets = if metric.bounds.is_empty() { &[][..] } else { buckets };
            point(metric, start, totals[at], before.map(|it| (it.0, it.1[at])), buckets)
        });
        fixed.chain(self.seats.iter_mut().map(move |seat| {
            seat.total += seat.latest;
            let previous = seat.reported.replace((time, seat.total));
            point(&seat.metric, seat.start, seat.total, previous, &[])
        }))
    }
}

fn metric_of(who: &Neighbour) -> Metric {
    let by = if who.cgroup.is_empty() { "pod" } else { "cgroup" };
    Metric::of_kind(&WAIT, ["", by]).with([
        ("suspect.k8s.pod.uid", &who.uid),
        ("suspect.k8s.namespace.name", &who.namespace),
        ("suspect.k8s.pod.name", &who.name),
        ("suspect.cgroup", &who.cgroup),
    ])
}

#[cfg(test)]
mod tests {
    use super::super::Holder;
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    fn wait_for(account: &mut WaitAccount, pod: usize, nanos: u64) {
        let who = Neighbour { uid: pod.to_string(), ..Neighbour::default() };
        account.waits.add(Entry::Held(&Holder::Neighbour(who.into()), nanos), 1.0);
    }

    fn seated(account: &WaitAccount) -> String {
        Vec::from_iter(account.seats.iter().map(|it| it.who.uid.as_str())).join(" ")
    }

    #[test]
    fn a_container_makes_up_for_no_pause_from_before_its_time() {
        let after =
            |seconds| Exposure { paused: Duration::from_secs(seconds), ..Exposure::default() };
        let totals = [0, 52, 58, 60].map(|born| {
            let mut account = WaitAccount::new(0);
            account.reopen(0, after(born));
            account.add(
                Entry::Held(&Holder::Own, 100),
                weight_after(Duration::from_secs(8)),
                after(60),
            );
            account.waits.own
        });
        assert_eq!(totals, [500, 500, 200, 100]);
    }

    #[test]
    fn a_seat_goes_to_a_much_worse_neighbour_and_is_freed_by_one_that_has_gone() {
        let (mut account, common) = (WaitAccount::new(0), Common::default());
        let mut interval = |millis: &[u64], gone: &str| {
            (0..).zip(millis).for_each(|(pod, it)| wait_for(&mut account, pod, it * 1_000_000));
            account.close_interval(account.opened + SECOND, &common, |it| it.uid != gone).count();
            seated(&account)
        };
        assert_eq!(interval(&[1, 60], ""), "1");
        assert_eq!(interval(&[50, 60, 40, 30, 20, 10], ""), "1 0 2 3 4");
        assert_eq!(interval(&[50, 60, 40, 30, 20, 39], ""), "1 0 2 3 4");
        assert_eq!(interval(&[50, 60, 40, 30, 20, 41], ""), "1 0 2 3 5");
        assert_eq!(interval(&[], "2"), "1 0 3 5");
    }

    #[test]
    fn under_any_churn_the_series_stay_few_and_add_up_to_all_waits() {
        let (mut account, common) = (WaitAccount::new(0), Common::default());
        let (mut random, mut given, mut exported) = (fastrand::Rng::with_seed(7), 0, 0);
        for second in 1..300 {
            for _ in 0..random.usize(..40) {
                let scale = random.u32(10..30);
                let nanos = random.u64(..1 << scale);
                wait_for(&mut account, second + random.usize(..30), nanos);
                given += nanos;
            }
            let points =
                Vec::from_iter(account.close_interval(second as u64 * SECOND, &common, |_| true));
            assert!(points.len() <= 5 + MAX_SUSPECTS);
            exported += points
                .iter()
                .map(|it| it.total.unwrap() - it.previous.unwrap_or_default().1)
                .sum::<u64>();
        }
        assert_eq!(exported, given);
    }
}
