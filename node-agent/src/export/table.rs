//! One interval as a table of rates, for people.

use std::collections::BTreeSet;

use comfy_table::{CellAlignment, presets};
use podpmu_crds::printable;

use super::Report;

#[derive(Default)]
pub struct Table(Vec<Row>);

struct Row {
    label: String,
    cells: Vec<Cell>,
}

struct Cell {
    event: String,
    rate: f64,
    coverage: Option<f64>,
}

impl Table {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, report: &Report<'_>) {
        let mut cells: Vec<Cell> = Vec::new();
        for point in report.points {
            let (Some(total), metric) = (point.total, point.metric) else { continue };
            let (event, rate) = match (metric.gauge, point.buckets) {
                (true, _) => (metric.event.clone(), total as f64 * metric.scale),
                (false, []) => (format!("{}/s", metric.event), point.rate().unwrap_or_default()),
                // A histogram shows as its mean so far.
                (false, buckets) => match buckets.iter().sum::<u64>() {
                    0 => continue,
                    count => (metric.event.clone(), total as f64 * metric.scale / count as f64),
                },
            };
            match cells.iter_mut().find(|it| it.event == event) {
                Some(cell) => cell.rate += rate,
                None => cells.push(Cell { event, rate, coverage: point.coverage }),
            }
        }
        self.0.push(Row { label: printable(&report.identity.label, 200), cells });
    }

    /// The busiest come first.
    pub fn render(mut self) -> String {
        if self.is_empty() {
            return "Nothing to show: there is no container or cgroup below the cgroup root."
                .into();
        }
        let cells = self.0.iter().flat_map(|row| &row.cells);
        let events: BTreeSet<_> =
            cells.map(|cell| (cell.event != "cpu-clock/s", cell.event.clone())).collect();
        let events: Vec<_> = events.into_iter().map(|(_, event)| event).collect();
        let first_rate = |row: &Row| {
            events.first().and_then(|event| row.cell(event)).map_or(0.0, |cell| cell.rate)
        };
        self.0.sort_by(|a, b| {
            first_rate(b).total_cmp(&first_rate(a)).then_with(|| a.label.cmp(&b.label))
        });

        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(
            ["WORKLOAD".into()].into_iter().chain(events.iter().map(|event| printable(event, 200))),
        );
        for row in &self.0 {
            let cells = events.iter().map(|event| row.cell(event).map_or("-".into(), Cell::text));
            table.add_row([row.label.clone()].into_iter().chain(cells));
        }
        table
            .column_iter_mut()
            .skip(1)
            .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt() + "\n"
    }
}

impl Row {
    fn cell(&self, event: &str) -> Option<&Cell> {
        self.cells.iter().find(|cell| cell.event == event)
    }
}

impl Cell {
    fn text(&self) -> String {
        let number = match self.rate {
            rate if self.event.ends_with("-clock/s") => format!("{rate:.3}"),
            rate if self.event.starts_with("contention.") => format!("{rate:.6}"),
            rate @ 1e9.. => format!("{:.2}G", rate / 1e9),
            rate @ 1e6.. => format!("{:.2}M", rate / 1e6),
            rate if rate > 0.0 && rate < 1.0 => format!("{rate:.2}"),
            rate => format!("{rate:.0}"),
        };
        match self.coverage {
            Some(share) if share < 1.0 => format!("{number} ({:.0}%)", (share * 100.0).floor()),
            _ => number,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Identity, Metric, NodeIdentity, Point, Subject};
    use super::*;

    #[test]
    fn rows_show_the_last_intervals_rates_with_their_coverage() {
        let (node, cycles) =
            (NodeIdentity::new("n".into(), false, Vec::new()), Metric::for_test("cycles"));
        let mut table = Table::default();
        for (path, total, coverage) in [("/idle", None, 0.0), ("/\u{1b}busy", Some(7_000_000), 0.5)]
        {
            let identity = Identity::new(&node, &Subject::Cgroup { path: path.as_ref(), id: 1 });
            let previous = Some((1_000_000_000, 1_000_000));
            let point = Point {
                metric: &cycles,
                start: 0,
                time: 3_000_000_000,
                total,
                previous,
                coverage: Some(coverage),
                buckets: &[],
            };
            table.add(&Report { key: 1, identity: &identity, points: &[point], closing: false });
        }
        let text = table.render();
        let words: Vec<_> = text.split_whitespace().collect();
        assert_eq!(words, ["WORKLOAD", "cycles/s", "/\\u{1b}busy", "3.00M", "(50%)", "/idle", "-"]);
    }
}
