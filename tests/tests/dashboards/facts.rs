//! What is true of the scene, and the arithmetic from that to what a query should give.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

pub const REVISION: &str = "podpmu_workload_revision";
pub const MODEL: &str = "host_cpu_model_name";

pub type Labels = BTreeMap<String, String>;
pub type Table = BTreeMap<Labels, f64>;

#[derive(Clone, Debug)]
pub struct Fact {
    /// OTLP's name, after `podpmu.`.
    pub metric: String,
    /// Its own and its Resource's.
    pub labels: Labels,
    /// A gauge's level, or a sum's growth in a second.
    pub value: f64,
    pub is_level: bool,
}

impl Fact {
    pub fn get(&self, label: &str) -> &str {
        self.labels.get(label).map_or("", String::as_str)
    }

    /// `by` has spaces between its names.
    fn key(&self, by: &str) -> Labels {
        let pairs = by.split_whitespace().filter_map(|it| self.labels.get_key_value(it));
        pairs.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Facts(pub Vec<Rc<Fact>>);

impl Facts {
    pub fn add(&mut self, metric: &str, mut labels: Labels, more: &[(&str, &str)], value: f64) {
        labels.extend(more.iter().map(|&(name, value)| (name.into(), value.into())));
        self.0.push(Fact { metric: metric.into(), labels, value, is_level: false }.into());
    }

    /// Turns totals into rates. A sum that is new has none yet.
    pub fn since(&self, earlier: &Self, seconds: f64) -> Self {
        let earlier =
            BTreeMap::from_iter(earlier.0.iter().map(|it| ((&it.metric, &it.labels), it.value)));
        let rate = |it: &Rc<Fact>| match it.is_level {
            true => Some(it.clone()),
            false => {
                let value = (it.value - earlier.get(&(&it.metric, &it.labels))?) / seconds;
                Some(Fact { value, ..Fact::clone(it) }.into())
            }
        };
        Self(self.0.iter().filter_map(rate).collect())
    }

    /// With the model's word in place of the agent's, wherever it has one.
    pub fn overruled_by(&self, model: &Self) -> Self {
        let known = BTreeSet::from_iter(model.0.iter().map(|it| (&it.metric, it.get("node"))));
        let others = self.filter(|it| !known.contains(&(&it.metric, it.get("node"))));
        Self([&others.0[..], &model.0].concat())
    }

    pub fn filter(&self, keep: impl Fn(&Fact) -> bool) -> Self {
        Self(self.0.iter().filter(|it| keep(it)).cloned().collect())
    }

    pub fn of(&self, metric: &str) -> Self {
        self.filter(|it| it.metric == metric)
    }

    pub fn with(&self, label: &str, values: &[&str]) -> Self {
        self.filter(|it| values.contains(&it.get(label)))
    }

    pub fn without(&self, label: &str, value: &str) -> Self {
        self.filter(|it| it.get(label) != value)
    }

    /// Those of the runs that are in `other` too.
    pub fn beside(&self, other: &Self) -> Self {
        let runs = BTreeSet::from_iter(other.0.iter().map(|it| it.get("instance")));
        self.filter(|it| runs.contains(it.get("instance")))
    }

    pub fn fold(&self, by: &str, fold: impl Fn(&[f64]) -> f64) -> Table {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        self.0.iter().for_each(|it| groups.entry(it.key(by)).or_default().push(it.value));
        groups.into_iter().map(|(key, values)| (key, fold(&values))).collect()
    }

    pub fn sum(&self, by: &str) -> Table {
        self.fold(by, |it| it.iter().sum())
    }

    pub fn max(&self, by: &str) -> Table {
        self.fold(by, |it| it.iter().copied().fold(f64::MIN, f64::max))
    }

    pub fn mean(&self, by: &str) -> Table {
        self.fold(by, |it| it.iter().sum::<f64>() / it.len() as f64)
    }

    pub fn count(&self, by: &str) -> Table {
        self.fold(by, |it| it.len() as f64)
    }

    /// Of a container's runs, only the larger counts.
    pub fn level(&self, by: &str) -> Table {
        Self::from(self.max("node namespace job pod container cache_domain numa_node")).sum(by)
    }

    pub fn containers(&self) -> Table {
        Self::from(self.sum("pod container")).count("")
    }

    pub fn per(&self, below: &Self, by: &str) -> Table {
        divide(&self.beside(below).sum(by), &below.beside(self).sum(by))
    }

    /// Of a histogram's buckets, within each of which the values are taken to be even.
    pub fn quantile(&self, share: f64) -> Table {
        let buckets =
            self.sum("le").into_iter().map(|it| (it.0["le"].parse::<f64>().unwrap(), it.1));
        let mut buckets = Vec::from_iter(buckets.chain([(0.0, 0.0)]));
        buckets.sort_by(|a, b| a.0.total_cmp(&b.0));
        let rank = share * buckets.last().unwrap().1;
        let found = buckets.array_windows().find(|[_, upper]| rank > 0.0 && upper.1 >= rank);
        let value = found.map(|[(low, below), (high, up_to)]| match high.is_finite() {
            true => low + (high - low) * (rank - below) / (up_to - below),
            false => *low,
        });
        Table::from_iter(value.map(|it| (Labels::new(), it)))
    }
}

impl From<Table> for Facts {
    fn from(table: Table) -> Self {
        let mut facts = Self::default();
        table.into_iter().for_each(|(labels, value)| facts.add("", labels, &[], value));
        facts
    }
}

/// Each row of `above` by the row of `below` whose labels it has. Nothing is divided by 0.
pub fn divide(above: &Table, below: &Table) -> Table {
    let quotient = |(labels, value): (&Labels, &f64)| {
        let mut rows = below.iter().filter(|it| *it.1 > 0.0);
        let divisor = rows.find(|it| it.0.iter().all(|(name, value)| labels[name] == *value))?.1;
        Some((labels.clone(), value / divisor))
    };
    above.iter().filter_map(quotient).collect()
}
