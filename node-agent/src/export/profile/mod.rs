//! A container's samples of one event, and the forms in which they leave. No address is among them.

pub mod folded;
mod otlp;
mod pprof;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use podpmu_pmu::process::Name;

pub use self::otlp::Batch;
pub use self::pprof::Pprof;

/// What stands for the kernel among the files.
pub const KERNEL: &str = "[kernel]";

#[derive(Debug, PartialEq, Eq)]
struct Function {
    name: Box<str>,
    file: Arc<str>,
    is_named: bool,
}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame(Arc<Function>);

impl Frame {
    /// Code without a name goes by its file's, in brackets.
    pub fn new(name: Option<String>, file: &Arc<str>) -> Self {
        let is_named = name.is_some();
        let name = name.unwrap_or_else(|| match file.rsplit_once('/') {
            Some((_, last)) => format!("[{last}]"),
            None => file.to_string(),
        });
        Self(Arc::new(Function { name: name.into(), file: Arc::clone(file), is_named }))
    }

    pub fn unknown() -> Self {
        thread_local!(static UNKNOWN: Frame = Frame::new(None, &"[unknown]".into()));
        UNKNOWN.with(Self::clone)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn file(&self) -> &str {
        &self.0.file
    }

    pub fn is_named(&self) -> bool {
        self.0.is_named
    }

    /// Roughly, with its place in a map.
    pub fn bytes(&self) -> usize {
        128 + self.0.name.len()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Labels {
    pub pid: u32,
    pub tid: u32,
    pub process: Name,
    pub thread: Name,
    pub cpu: u32,
    /// Of the data, where the event has an address.
    pub area: Option<Arc<str>>,
    pub node: Option<u32>,
    pub source: Option<&'static str>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Value {
    Text(String),
    Number(u32),
}

impl Labels {
    fn pairs(&self) -> impl Iterator<Item = (&'static str, Value)> {
        let name = |it: Name| {
            Some(Value::Text(String::from_utf8_lossy(it.bytes()).into()))
                .filter(|_| it != Name::default())
        };
        let all = [
            ("process.pid", Some(Value::Number(self.pid))),
            ("process.executable.name", name(self.process)),
            ("thread.id", Some(Value::Number(self.tid))),
            ("thread.name", name(self.thread)),
            ("cpu.logical_number", Some(Value::Number(self.cpu))),
            ("podpmu.memory.area", self.area.as_deref().map(|it| Value::Text(it.into()))),
            ("podpmu.memory.numa_node", self.node.map(Value::Number)),
            ("podpmu.memory.source", self.source.map(|it| Value::Text(it.into()))),
        ];
        all.into_iter().filter_map(|(key, value)| Some((key, value?)))
    }
}

/// With positions in its profile's stacks and labels.
#[derive(Clone, Copy)]
pub struct Sample {
    pub stack: u32,
    pub labels: u32,
    pub time: u64,
    pub value: u64,
}

/// Times are Unix nanoseconds.
pub struct Profile {
    pub name: String,
    pub unit: &'static str,
    /// Where every sample has the same.
    pub period: Option<u64>,
    pub start: u64,
    pub end: u64,
    pub frames: Vec<Frame>,
    /// Positions in the frames, innermost first.
    pub stacks: Vec<Vec<u32>>,
    pub labels: Vec<Labels>,
    pub samples: Vec<Sample>,
}

impl Profile {
    /// Each load's source and cycles.
    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, u64)> {
        self.samples
            .iter()
            .filter_map(|it| Some((self.labels[it.labels as usize].source?, it.value)))
    }

    /// Calls `each` with the samples that have one stack and the same labels, in the order of time.
    fn for_each_kind(&self, each: impl FnMut(&[Sample])) {
        let mut samples = self.samples.clone();
        samples.sort_by_key(|it| (it.stack, it.labels));
        samples.chunk_by(|a, b| (a.stack, a.labels) == (b.stack, b.labels)).for_each(each);
    }
}

/// The tables that OTLP and pprof have in common. In both, the number 0 stands for nothing.
struct Tables {
    strings: IndexSet<String, RandomState>,
    /// The strings of the files.
    files: IndexSet<usize, RandomState>,
    /// Each one's string and file.
    functions: IndexSet<(usize, usize), RandomState>,
    /// Roughly what they take when encoded.
    bytes: usize,
}

impl Default for Tables {
    fn default() -> Self {
        Self {
            strings: [String::new()].into_iter().collect(),
            files: IndexSet::default(),
            functions: IndexSet::default(),
            bytes: 0,
        }
    }
}

impl Tables {
    fn string(&mut self, text: &str) -> usize {
        self.strings.get_index_of(text).unwrap_or_else(|| {
            self.bytes += text.len() + 24;
            self.strings.insert_full(text.into()).0
        })
    }

    /// The number of each frame's function, which is also that of its location.
    fn functions(&mut self, frames: &[Frame]) -> Vec<usize> {
        let mut numbers = Vec::with_capacity(frames.len());
        for same in frames.chunk_by(|a, b| a.0.file == b.0.file) {
            let file = self.string(same[0].file());
            let file = self.files.insert_full(file).0 + 1;
            for frame in same {
                let name = self.string(frame.name());
                numbers.push(self.functions.insert_full((name, file)).0 + 1);
            }
        }
        numbers
    }
}
