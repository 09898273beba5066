//! One interval as rows and columns.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use podpmu_crds::printable;
use podpmu_crds::session::{Thread, Usage, Waits};
use serde_json::{Map, json};

use super::By;
use super::columns::{Column, NAME, OF_CONTAINERS, OF_THREADS, Value};
use super::feed::Data;
use crate::why::cpu_suspects;

pub struct View {
    pub by: By,
    pub sort: String,
    pub is_reversed: bool,
    pub filter: String,
}

pub struct Heading {
    pub key: &'static str,
    pub title: String,
    /// Absent for a column of text.
    pub format: Option<fn(f64) -> String>,
}

#[derive(Clone, Debug, PartialEq, PartialOrd)]
enum Cell {
    Absent,
    /// With whether it is the sum of only some of the row's members.
    Number(f64, bool),
    Text(Label),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    Id(u32),
    Name(String),
}

pub struct Row(Vec<Cell>);

/// A column that no row has a value for is left out.
pub struct Sheet {
    pub headings: Vec<Heading>,
    pub rows: Vec<Row>,
}

impl Label {
    fn text(&self) -> String {
        match self {
            Self::Id(id) => id.to_string(),
            Self::Name(name) => printable(name, 253),
        }
    }
}

impl<T> Column<T> {
    fn cell(&self, members: &[&T]) -> Cell {
        match self.value {
            Value::Sum(part) => match Vec::from_iter(members.iter().filter_map(|it| part(it))) {
                parts if parts.is_empty() => Cell::Absent,
                parts => Cell::Number(parts.iter().sum(), parts.len() < members.len()),
            },
            Value::Ratio(parts) => match members
                .iter()
                .filter_map(|it| parts(it))
                .fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]])
            {
                [above, below] if below > 0.0 => Cell::Number(above / below, false),
                _ => Cell::Absent,
            },
        }
    }
}

fn suspect(members: &[&Usage]) -> Cell {
    let with_waits =
        members.iter().filter_map(|it| Some((it.event("cpu-clock")?, it.waits.as_ref()?)));
    let worst = |(cpu, waits): (f64, &'_ Waits)| cpu_suspects(cpu, waits).next().cloned();
    let worst = with_waits.filter_map(worst).max_by(|a, b| a.wait.total_cmp(&b.wait));
    worst.map_or(Cell::Absent, |it| Cell::Text(Label::Name(format!("{}/{}", it.namespace, it.pod))))
}

impl Sheet {
    pub fn of(data: &Data, view: &View) -> Self {
        let name = |it: &String| Label::Name(it.clone());
        let mut sheet = match data {
            Data::Containers(all) => {
                let keys = match view.by {
                    By::Node => &["node"][..],
                    By::Container => &["namespace", "pod", "container", "node"],
                    _ => &["namespace", "pod", "node"],
                };
                let label = |node, it: &Usage, key| match key {
                    "namespace" => name(&it.name.namespace),
                    "pod" => name(&it.name.pod),
                    "container" => name(&it.name.container),
                    _ => name(node),
                };
                let items = all
                    .iter()
                    .map(|(node, it)| (keys.iter().map(|&key| label(node, it, key)).collect(), it));
                Self::grouped(
                    keys,
                    items,
                    &OF_CONTAINERS,
                    Some(suspect).filter(|_| view.by != By::Node),
                    view,
                )
            }
            Data::Threads(all) => {
                let keys = &["container", "pid", "process", "tid", "thread"]
                    [..if view.by == By::Thread { 5 } else { 3 }];
                let labels = |it: &Thread| {
                    [
                        name(&it.container),
                        Label::Id(it.pid),
                        name(&it.process),
                        Label::Id(it.tid),
                        name(&it.name),
                    ]
                };
                let items = all.iter().map(|it| (labels(it)[..keys.len()].to_vec(), it));
                Self::grouped(keys, items, &OF_THREADS, None::<fn(&[&Thread]) -> Cell>, view)
            }
        };
        sheet.sort(view);
        sheet.drop_empty_columns();
        sheet
    }

    fn grouped<'a, T: 'a>(
        keys: &[&'static str],
        items: impl Iterator<Item = (Vec<Label>, &'a T)>,
        columns: &[Column<T>],
        suspect: Option<impl Fn(&[&T]) -> Cell>,
        view: &View,
    ) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        items.for_each(|(labels, item)| groups.entry(labels).or_default().push(item));
        let filter = view.filter.to_lowercase();
        groups
            .retain(|labels, _| labels.iter().any(|it| it.text().to_lowercase().contains(&filter)));
        let row = |(labels, members): (Vec<Label>, Vec<&T>)| {
            let numbers = columns.iter().map(|it| it.cell(&members));
            Row(labels
                .into_iter()
                .map(Cell::Text)
                .chain(numbers)
                .chain(suspect.iter().map(|it| it(&members)))
                .collect())
        };
        let text = |key: &'static str| Heading { key, title: key.to_uppercase(), format: None };
        let numbers = columns.iter().map(|it| Heading {
            key: it.key,
            title: it.title.into(),
            format: Some(it.format),
        });
        let headings = keys
            .iter()
            .copied()
            .map(text)
            .chain(numbers)
            .chain(suspect.iter().map(|_| text("suspect")));
        Self { headings: headings.collect(), rows: groups.into_iter().map(row).collect() }
    }

    /// The rows come in the order of their names, and those without a value stay last.
    fn sort(&mut self, view: &View) {
        let Some(at) = self.headings.iter().position(|it| it.key == view.sort) else {
            return if view.is_reversed {
                self.rows.reverse()
            };
        };
        let sign = if view.is_reversed { 1.0 } else { -1.0 };
        let key = |row: &Row| {
            if let Cell::Number(number, _) = row.0[at] { sign * number } else { f64::INFINITY }
        };
        self.rows.sort_by(|a, b| key(a).total_cmp(&key(b)));
    }

    fn drop_empty_columns(&mut self) {
        for at in (0..self.headings.len()).rev() {
            if self.rows.iter().all(|it| it.0[at] == Cell::Absent) && !self.rows.is_empty() {
                self.headings.remove(at);
                self.rows.iter_mut().for_each(|it| drop(it.0.remove(at)));
            }
        }
    }

    pub fn sort_keys(&self) -> Vec<&'static str> {
        [NAME]
            .into_iter()
            .chain(self.headings.iter().filter(|it| it.format.is_some()).map(|it| it.key))
            .collect()
    }

    /// What is not measured is a dash, and a sum that lacks some of its parts has a plus.
    pub fn texts(&self, row: &Row) -> Vec<String> {
        let text = |(cell, heading): (&Cell, &Heading)| match (cell, heading.format) {
            (Cell::Number(number, is_part), Some(format)) => {
                format(*number) + if *is_part { "+" } else { "" }
            }
            (Cell::Text(label), _) => label.text(),
            _ => "-".into(),
        };
        row.0.iter().zip(&self.headings).map(text).collect()
    }

    /// No cell has a space, so that `awk` and `sort` find the columns.
    pub fn lines(&self) -> Vec<String> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(self.headings.iter().map(|it| &it.title));
        for row in &self.rows {
            let cells = self.texts(row).into_iter().zip(&self.headings);
            table.add_row(cells.map(|(text, heading)| match heading.format {
                _ if text.is_empty() => "-".into(),
                Some(_) => text.replace(' ', ""),
                None => text.replace(' ', "_"),
            }));
        }
        for (column, heading) in table.column_iter_mut().zip(&self.headings) {
            column.set_padding((0, 2));
            if heading.format.is_some() {
                column.set_cell_alignment(CellAlignment::Right);
            }
        }
        table.lines().map(|it| it.trim_end().into()).collect()
    }

    pub fn objects(&self) -> Vec<Map<String, serde_json::Value>> {
        let object = |row: &Row| {
            let (mut object, mut partial) = (Map::new(), Vec::<&str>::new());
            for (cell, Heading { key, .. }) in row.0.iter().zip(&self.headings) {
                partial.extend(matches!(cell, Cell::Number(_, true)).then_some(*key));
                let value = match cell {
                    Cell::Absent => continue,
                    Cell::Number(number, _) => json!(number),
                    Cell::Text(Label::Id(id)) => json!(id),
                    Cell::Text(Label::Name(name)) => json!(name),
                };
                object.insert((*key).into(), value);
            }
            object.extend((!partial.is_empty()).then(|| ("partial".into(), json!(partial))));
            object
        };
        self.rows.iter().map(object).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn data() -> Data {
        let usage = |pod, container, rest: serde_json::Value| {
            let name = json!({"namespace": "shop", "pod": pod, "container": container});
            (
                "n1".into(),
                Usage {
                    name: serde_json::from_value(name).unwrap(),
                    ..serde_json::from_value(rest).unwrap()
                },
            )
        };
        Data::Containers(vec![
            usage(
                "web",
                "app",
                json!({"events": {"cpu-clock": 1.0, "cycles": 3e9, "instructions": 6e9}, "occupancy": 1_048_576}),
            ),
            usage(
                "web",
                "pro xy",
                json!({"events": {"cpu-clock": 0.5, "cycles": 1e9, "instructions": 1e9}}),
            ),
            usage("web", "log", json!({"events": {"cpu-clock": 0.5, "instructions": 9e9}})),
            usage("db", "\u{1b}[2J", json!({"events": {"cpu-clock": 3.0}})),
        ])
    }

    fn words(by: By, sort: &str, is_reversed: bool, filter: &str) -> Vec<String> {
        let sheet =
            Sheet::of(&data(), &View { by, sort: sort.into(), is_reversed, filter: filter.into() });
        sheet.lines().iter().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")).collect()
    }

    #[test]
    fn a_row_adds_up_what_was_measured_and_says_if_that_is_not_all() {
        assert_eq!(
            words(By::Pod, "cpu", false, ""),
            [
                "NAMESPACE POD NODE CPU IPC CACHE",
                "shop db n1 3.000 - -",
                "shop web n1 2.000 1.75 1.00MiB+"
            ]
        );
        let view =
            View { by: By::Node, sort: NAME.into(), is_reversed: false, filter: String::new() };
        assert_eq!(
            json!(Sheet::of(&data(), &view).objects()),
            json!([{"node": "n1", "cpu": 5.0, "ipc": 1.75, "cache": 1_048_576.0, "partial": ["cache"]}])
        );
    }

    #[test]
    fn rows_without_a_value_sort_last_either_way_and_names_stay_text() {
        let containers = |is_reversed| {
            Vec::from_iter(
                words(By::Container, "ipc", is_reversed, "")[1..]
                    .iter()
                    .map(|it| it.split(' ').nth(2).unwrap().to_owned()),
            )
        };
        assert_eq!(containers(false), ["app", "pro_xy", "\\u{1b}[2J", "log"]);
        assert_eq!(containers(true)[..2], ["pro_xy", "app"]);
        assert_eq!(
            words(By::Container, NAME, false, "PRO X")[1..],
            ["shop web pro_xy n1 0.500 1.00"]
        );
    }
}
