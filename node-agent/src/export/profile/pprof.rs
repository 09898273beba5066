//! All of a run's profiles as one in pprof's format, with a column for each event.

use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use prost::Message;

use super::{Labels, Profile, Tables, Value};
use crate::export::Identity;

/// Pairs of a stack and its labels.
const MAX_ROWS: usize = 1 << 20;

#[derive(Default)]
pub struct Pprof {
    tables: Tables,
    /// The strings of each column's type and unit.
    columns: IndexSet<[usize; 2], RandomState>,
    stacks: IndexSet<Vec<u64>, RandomState>,
    /// Each with the string of its workload.
    labels: IndexSet<(usize, Labels), RandomState>,
    rows: IndexMap<(usize, usize), Vec<i64>, RandomState>,
    span: Option<(u64, u64)>,
}

impl Pprof {
    pub fn is_full(&self) -> bool {
        self.rows.len() >= MAX_ROWS
    }

    pub fn add(&mut self, identity: &Identity, profile: &Profile) {
        let column = self
            .columns
            .insert_full([&*profile.name, profile.unit].map(|it| self.tables.string(it)))
            .0;
        let (functions, workload) =
            (self.tables.functions(&profile.frames), self.tables.string(&identity.label));
        profile.for_each_kind(|same| {
            let stack = profile.stacks[same[0].stack as usize]
                .iter()
                .map(|&it| functions[it as usize] as u64);
            let labels = (workload, profile.labels[same[0].labels as usize].clone());
            let key =
                (self.stacks.insert_full(stack.collect()).0, self.labels.insert_full(labels).0);
            let row = self.rows.entry(key).or_default();
            row.resize(row.len().max(column + 1), 0);
            row[column] =
                same.iter().fold(row[column], |sum, it| sum.saturating_add_unsigned(it.value));
        });
        let (start, end) = self.span.unwrap_or((profile.start, profile.end));
        self.span = Some((start.min(profile.start), end.max(profile.end)));
    }

    pub fn encode(mut self) -> Vec<u8> {
        if self.columns.is_empty() {
            // pprof takes a profile without samples, but not one without a column.
            self.columns.insert(["samples", "count"].map(|it| self.tables.string(it)));
        }
        let labels = Vec::from_iter(self.labels.iter().map(|(workload, labels)| {
            let mut all =
                vec![Label { key: self.tables.string("workload") as i64, text: *workload as i64 }];
            // As text, since pprof drops a number that is 0.
            all.extend(labels.pairs().map(|(key, value)| {
                let text = match value {
                    Value::Text(text) => text,
                    Value::Number(number) => number.to_string(),
                };
                Label {
                    key: self.tables.string(key) as i64,
                    text: self.tables.string(&text) as i64,
                }
            }));
            all
        }));
        let sample = |((stack, at), mut values): ((usize, usize), Vec<i64>)| {
            values.resize(self.columns.len(), 0);
            Sample { locations: self.stacks[stack].clone(), values, labels: labels[at].clone() }
        };
        let ((start, end), functions) =
            (self.span.unwrap_or_default(), || (1..).zip(&self.tables.functions));
        let file = File {
            sample_types: self
                .columns
                .iter()
                .map(|&[name, unit]| ValueType { name: name as i64, unit: unit as i64 })
                .collect(),
            samples: self.rows.into_iter().map(sample).collect(),
            mappings: (1..)
                .zip(&self.tables.files)
                .map(|(id, &it)| Mapping { id, file: it as i64, has_functions: true })
                .collect(),
            locations: functions()
                .map(|(id, it)| Location {
                    id,
                    mapping: it.1 as u64,
                    lines: vec![Line { function: id }],
                })
                .collect(),
            functions: functions().map(|(id, it)| Function { id, name: it.0 as i64 }).collect(),
            strings: self.tables.strings.iter().cloned().collect(),
            time_nanos: start as i64,
            duration_nanos: (end - start) as i64,
            default_sample_type: self.columns[0][0] as i64,
        };
        file.encode_to_vec()
    }
}

// The fields of pprof's profile.proto that are used here.

#[derive(Message)]
struct File {
    #[prost(message, repeated, tag = 1)]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated)]
    samples: Vec<Sample>,
    #[prost(message, repeated)]
    mappings: Vec<Mapping>,
    #[prost(message, repeated)]
    locations: Vec<Location>,
    #[prost(message, repeated)]
    functions: Vec<Function>,
    #[prost(string, repeated)]
    strings: Vec<String>,
    #[prost(int64, tag = 9)]
    time_nanos: i64,
    #[prost(int64)]
    duration_nanos: i64,
    #[prost(int64, tag = 14)]
    default_sample_type: i64,
}

#[derive(Message)]
struct ValueType {
    #[prost(int64)]
    name: i64,
    #[prost(int64)]
    unit: i64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated)]
    locations: Vec<u64>,
    #[prost(int64, repeated)]
    values: Vec<i64>,
    #[prost(message, repeated)]
    labels: Vec<Label>,
}

#[derive(Clone, Message)]
struct Label {
    #[prost(int64)]
    key: i64,
    #[prost(int64)]
    text: i64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64)]
    id: u64,
    #[prost(int64, tag = 5)]
    file: i64,
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    mapping: u64,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64)]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64)]
    id: u64,
    #[prost(int64)]
    name: i64,
}
