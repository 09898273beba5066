//! Reports that wait to be sent. A newer one takes the place of an older one of the same workload,
//! so a Collector that is away costs no memory for each interval.

use std::collections::BTreeMap;

use foldhash::HashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Line {
    pub workload: u64,
    /// A report that lacks a total does not make up for one that has it.
    pub is_partial: bool,
}

pub struct Entry {
    turn: u64,
    /// Present if a later report may take this one's place.
    replaceable_by: Option<Line>,
    pub bytes: Vec<u8>,
}

#[derive(Default)]
pub struct Outbox {
    waiting: BTreeMap<u64, Entry>,
    /// The turn of each line's replaceable report, whether that waits or is being sent.
    latest: HashMap<Line, u64>,
    next_turn: u64,
}

impl Outbox {
    pub fn put(&mut self, line: Line, bytes: Vec<u8>, irreplaceable: bool) {
        let replaced = [Line { is_partial: true, ..line }, line]
            .map(|it| self.latest.remove(&it).and_then(|turn| self.waiting.remove(&turn)));
        // Keeping its place means that a slow Collector starves nobody. But the first places are
        // also the first to be dropped.
        let place = replaced.into_iter().flatten().map(|entry| entry.turn).min();
        let turn = place.filter(|_| !irreplaceable).unwrap_or(self.next_turn);
        self.next_turn += 1;
        let replaceable_by = (!irreplaceable).then_some(line);
        self.latest.extend(replaceable_by.map(|line| (line, turn)));
        self.waiting.insert(turn, Entry { turn, replaceable_by, bytes });
    }

    /// The oldest reports: as many as fit in `bytes`, and at least one if any waits.
    pub fn take(&mut self, bytes: usize) -> Vec<Entry> {
        let (mut batch, mut size) = (Vec::new(), 0);
        while let Some(next) = self.waiting.first_entry() {
            size += next.get().bytes.len();
            if size > bytes && !batch.is_empty() {
                break;
            }
            batch.push(next.remove());
        }
        batch
    }

    /// Ends a batch that was sent or given up.
    pub fn finish(&mut self, batch: &[Entry]) {
        for entry in batch {
            if let Some(line) = entry.replaceable_by.filter(|_| !self.is_replaced(entry)) {
                self.latest.remove(&line);
            }
        }
    }

    pub fn put_back(&mut self, batch: Vec<Entry>) {
        for entry in batch {
            if !self.is_replaced(&entry) {
                self.waiting.insert(entry.turn, entry);
            }
        }
    }

    /// How many of the newest reports fit in `bytes`.
    pub fn newest_within(&self, bytes: usize) -> usize {
        let sums = self.waiting.values().rev().scan(0, |sum, it| {
            *sum += it.bytes.len();
            Some(*sum)
        });
        sums.take_while(|&sum| sum <= bytes).count()
    }

    /// Drops the oldest reports beyond `limit`, and says how many.
    pub fn truncate(&mut self, limit: usize) -> usize {
        let excess = self.waiting.len().saturating_sub(limit);
        let dropped: Vec<_> =
            (0..excess).filter_map(|_| self.waiting.pop_first()).map(|(_, entry)| entry).collect();
        self.finish(&dropped);
        excess
    }

    fn is_replaced(&self, entry: &Entry) -> bool {
        entry.replaceable_by.is_some_and(|line| self.latest.get(&line) != Some(&entry.turn))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(batch: &[Entry]) -> String {
        Vec::from_iter(batch.iter().map(|entry| String::from_utf8_lossy(&entry.bytes))).join(" ")
    }

    fn whole(workload: u64) -> Line {
        Line { workload, is_partial: false }
    }

    #[test]
    fn a_report_without_a_total_leaves_the_last_one_with_it() {
        let mut outbox = Outbox::default();
        for report in ["w1", "p2", "w3", "p4", "p5"] {
            outbox.put(Line { workload: 1, is_partial: report < "w" }, report.into(), false);
        }
        assert_eq!(text(&outbox.take(99)), "w3 p5");
    }

    #[test]
    fn the_last_to_end_is_the_last_to_be_dropped() {
        let mut outbox = Outbox::default();
        for (workload, report, is_last) in [(1, "a1", false), (2, "b1", true), (1, "a2", true)] {
            outbox.put(whole(workload), report.into(), is_last);
        }
        assert_eq!((outbox.truncate(1), text(&outbox.take(99))), (1, "a2".into()));
    }

    #[test]
    fn a_long_outage_keeps_the_first_and_the_latest_report() {
        let mut outbox = Outbox::default();
        for interval in 0..1000 {
            let batch = outbox.take(99);
            outbox.put(whole(1), format!("a{interval}").into(), interval == 0);
            outbox.put(whole(2), format!("b{interval}").into(), interval == 0);
            outbox.put_back(batch);
        }
        let batch = outbox.take(99);
        assert_eq!(text(&batch), "a0 b0 a999 b999");
        outbox.finish(&batch);
        assert!(outbox.latest.is_empty() && outbox.waiting.is_empty());
    }

    #[test]
    fn one_workloads_reports_leave_in_order() {
        let mut outbox = Outbox::default();
        for (report, irreplaceable) in [("a1", false), ("a2", true), ("a3", false)] {
            outbox.put(whole(1), report.into(), irreplaceable);
        }
        assert_eq!(text(&outbox.take(99)), "a2 a3");
    }

    #[test]
    fn batches_and_the_backlog_keep_to_their_limits() {
        let mut outbox = Outbox::default();
        (0..6)
            .for_each(|workload| outbox.put(whole(workload), format!("w{workload}").into(), false));
        assert_eq!(outbox.truncate(outbox.newest_within(9)), 2);
        assert_eq!((text(&outbox.take(5)), text(&outbox.take(1))), ("w2 w3".into(), "w4".into()));
    }
}
