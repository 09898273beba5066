//! Whether a container's IPC has fallen below its own past, and who had its cache meanwhile.
//!
//! That two things happened together is no proof, so a neighbour is only ever a suspect.

use std::collections::BTreeMap;
use std::ops::Range;

use podpmu_crds::session::{Domain, Period, Trace, Usage};

use super::findings::{Cause, Finding, ipc, is_busy};
use crate::units::{self, percent};

/// A fall is to this part of the baseline or less.
const FALL: f64 = 0.8;
/// A baseline has so many periods, and three quarters of them are this far above the present.
const BASELINE_PERIODS: usize = 4;
const CLEARLY_ABOVE: f64 = 1.15;
/// A period counts if the container was at least this busy, beside now. Idle code has another IPC.
const COMPARABLE: f64 = 0.25;
/// The part of its cache that the container must have lost.
const LOST: f64 = 0.2;
/// A suspect has this part of all that the neighbours have gained.
const DOMINANT: f64 = 0.5;
/// Bytes a second: the least that a suspect has gained, and that its victim needs.
const TRAFFIC: [f64; 2] = [1e9, 50e6];
const LISTED: usize = 3;

/// Seconds ago.
type Window = Range<f64>;

/// A figure during the baseline, and since the fall.
#[derive(Clone, Copy, Default)]
struct Change {
    before: Option<f64>,
    after: Option<f64>,
}

impl Change {
    fn gain(self) -> Option<f64> {
        Some(self.after? - self.before?)
    }

    fn add(&mut self, other: Self) {
        let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
        *self =
            Self { before: sum(self.before, other.before), after: sum(self.after, other.after) };
    }

    fn text(self, format: fn(f64) -> String) -> Option<String> {
        let before = self.before.map_or(String::new(), |it| format!(" (was {})", format(it)));
        Some(format(self.after?) + &before)
    }
}

/// Of one cache domain.
#[derive(Clone, Copy)]
struct Holding {
    cache: Change,
    traffic: Change,
}

impl Holding {
    fn text(&self) -> String {
        let cache = self.cache.text(units::bytes).map(|it| format!("cache {it}"));
        let traffic = self.traffic.text(units::bandwidth).map(|it| format!("memory {it}"));
        Vec::from_iter(cache.into_iter().chain(traffic)).join(", ")
    }
}

fn quantile(periods: &[&Period], share: f64) -> f64 {
    let mut values = Vec::from_iter(periods.iter().map(|it| ipc_of(it)));
    values.sort_by(f64::total_cmp);
    values[((values.len() - 1) as f64 * share).round() as usize]
}

fn ipc_of(period: &Period) -> f64 {
    f64::from(period.instructions / period.cycles)
}

/// Gives nothing without enough history, and no finding if the IPC is as it was.
pub fn fall(usage: &Usage, own: Option<&Trace>, all: &[Trace]) -> Option<Option<Finding>> {
    let (now, cycles, own) = (ipc(usage)?, usage.event("cycles")?, own?);
    let periods =
        Vec::from_iter(own.periods.iter().filter(|it| f64::from(it.cycles) >= COMPARABLE * cycles));
    if periods.len() < BASELINE_PERIODS {
        return None;
    }
    // The fall began after the last period that was nearer to the good times than to the present.
    let between = (quantile(&periods, 0.9) + now) / 2.0;
    let before =
        &periods[..periods.iter().rposition(|it| ipc_of(it) > between).map_or(0, |it| it + 1)];
    if !is_busy(usage) || before.len() < BASELINE_PERIODS {
        return Some(None);
    }
    let baseline = quantile(before, 0.5);
    if now > FALL * baseline || quantile(before, 0.25) < CLEARLY_ABOVE * now {
        return Some(None);
    }
    let (first, since) = (before[0], f64::from(before[before.len() - 1].ago));
    let line = format!(
        "Its IPC is {now:.2}, {} below its own baseline of {baseline:.2}, since about {since:.0} s ago.",
        percent(1.0 - now / baseline)
    );
    let mut finding = Finding::new(Cause::IpcFall, line);
    blame(&mut finding, own, all, &[since..f64::from(first.ago + first.seconds), 0.0..since]);
    Some(Some(finding))
}

/// The mean over a window. Before its birth a container had nothing; any other hole is not known.
fn mean(trace: &Trace, window: &Window, value: impl Fn(&Period) -> Option<f32>) -> Option<f64> {
    let unborn = trace.age.map_or(0.0, |age| (window.end - age.max(window.start)).max(0.0));
    let inside =
        trace.periods.iter().filter(|it| window.contains(&f64::from(it.ago + it.seconds / 2.0)));
    let weighted =
        inside.filter_map(|it| Some((f64::from(value(it)? * it.seconds), f64::from(it.seconds))));
    let (sum, known) = weighted.fold((0.0, unborn), |a, b| (a.0 + b.0, a.1 + b.1));
    (known > (window.end - window.start) / 4.0).then(|| sum / known)
}

fn holding(trace: &Trace, domain: u32, windows: &[Window; 2]) -> Holding {
    let change = |pick: fn(&Domain) -> Option<f32>| {
        let [before, after] = windows
            .each_ref()
            .map(|it| mean(trace, it, |it| pick(it.domains.iter().find(|it| it.id == domain)?)));
        Change { before, after }
    };
    Holding { cache: change(|it| it.occupancy), traffic: change(|it| it.traffic) }
}

/// The runs of one container become one trace. They come in the order of their starts.
fn join_runs(all: &[Trace]) -> impl Iterator<Item = Trace> {
    let mut joined = BTreeMap::<_, Trace>::new();
    for run in all {
        let known = joined.entry((&run.name.pod_uid, &run.name.container));
        known
            .and_modify(|it| it.periods.extend_from_slice(&run.periods))
            .or_insert_with(|| run.clone());
    }
    joined.into_values()
}

fn blame(finding: &mut Finding, own: &Trace, all: &[Trace], windows: &[Window; 2]) {
    let ids = own.periods.last().into_iter().flat_map(|it| &it.domains).map(|it| it.id);
    let weight = |it: &Holding| it.cache.before.or(it.traffic.before).unwrap_or(-1.0);
    let home = ids
        .map(|id| (id, holding(own, id, windows)))
        .max_by(|a, b| weight(&a.1).total_cmp(&weight(&b.1)));
    let Some((domain, ours)) = home.filter(|it| weight(&it.1) >= 0.0) else {
        return finding
            .lines
            .push("Nobody is named, since no policy has measured its cache with rdt.".into());
    };
    if ours.text().is_empty() {
        return finding
            .lines
            .push("It is too recent to name anybody. Ask again in a minute.".into());
    }
    let (mut pods, mut departed) = (BTreeMap::<String, Holding>::new(), Vec::new());
    for trace in join_runs(all).filter(|it| it.name.pod_uid != own.name.pod_uid) {
        let theirs = holding(&trace, domain, windows);
        if theirs.cache.after.or(theirs.traffic.after).is_some_and(|it| it > 0.0) {
            let pod = pods.entry(format!("{}/{}", trace.name.namespace, trace.name.pod));
            pod.and_modify(|it| (it.cache.add(theirs.cache), it.traffic.add(theirs.traffic)).0)
                .or_insert(theirs);
        } else {
            departed.push(theirs);
        }
    }
    // One that has only taken another's place has added nothing.
    let dominates = |it: &Holding, pick: fn(&Holding) -> Change, least: f64| {
        let gains = || pods.values().filter_map(|it| pick(it).gain());
        let net =
            gains().sum::<f64>() - departed.iter().filter_map(|it| pick(it).before).sum::<f64>();
        let most = DOMINANT * gains().filter(|&it| it > 0.0).sum::<f64>();
        pick(it).gain().is_some_and(|gain| gain >= least && gain > most && net >= DOMINANT * gain)
    };
    let lost = ours
        .cache
        .gain()
        .map(|it| -it)
        .filter(|&it| it > 0.0 && Some(it / LOST) >= ours.cache.before);
    let needs_memory =
        ours.traffic.before.into_iter().chain(ours.traffic.after).any(|it| it >= TRAFFIC[1]);
    let is_suspect = |it: &Holding| {
        lost.is_some_and(|lost| dominates(it, |it| it.cache, lost / 2.0))
            || (needs_memory
                && dominates(it, |it| it.traffic, TRAFFIC[0].max(it.traffic.before.unwrap_or(0.0))))
    };
    let mut pods = Vec::from_iter(pods.iter().map(|(name, it)| (is_suspect(it), name, it)));
    let size = |it: &Holding| it.cache.after.or(it.traffic.after).unwrap_or(0.0);
    pods.sort_by(|a, b| b.0.cmp(&a.0).then(size(b.2).total_cmp(&size(a.2))));

    finding.lines.push(format!("In cache domain {domain} since then, it had {}.", ours.text()));
    for (is_suspect, name, theirs) in pods.into_iter().take(LISTED) {
        finding.lines.push(format!(
            "{} {name} had {}.",
            if is_suspect { "Suspect:" } else { "Beside it," },
            theirs.text()
        ));
        finding.suspects.extend(is_suspect.then(|| name.clone()));
    }
    finding.lines.push(match finding.suspects.is_empty() {
        true => "No neighbour's change explains it. Its own work may have changed.".into(),
        false => {
            "That is evidence and not proof: its own work may have changed at the same time.".into()
        }
    });
}
