//! Names the places in code that samples have hit, and remembers the functions.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_pmu::process::MappedFile;

use super::files::{Files, Visit};
use super::maps::Image;
use crate::export::profile::Frame;
use crate::symbols::KernelSymbols;

const MAX_KNOWN_BYTES: usize = 8 << 20;
const FULL_LIFETIME: Duration = Duration::from_secs(60);
/// Modules come and go.
const KERNEL_LIFETIME: Duration = Duration::from_secs(600);

/// Sorted addresses whose names only a container's file has.
pub struct Question {
    /// For a JIT, the process.
    pub thread: u32,
    /// Absent for a JIT.
    pub file: Option<MappedFile>,
    pub label: Arc<str>,
    pub addresses: Vec<u64>,
}

/// The functions that have those addresses, in their order.
pub struct Answer {
    content: Option<u64>,
    functions: Vec<(Range<u64>, Frame)>,
}

impl Answer {
    /// Call it with the addresses in order, and one `cursor` that starts at 0.
    pub fn frame_at(&self, address: u64, cursor: &mut usize) -> Option<&Frame> {
        *cursor += self.functions[*cursor..].iter().position(|it| address < it.0.end)?;
        Some(&self.functions[*cursor].1)
    }
}

impl Question {
    pub fn ask(self, visit: &mut Visit<'_>) -> Option<Answer> {
        let found = if let Some(mapped) = &self.file {
            let file = visit.open(self.thread, mapped)?;
            let found = visit
                .shelf
                .with_table(&file, &mapped.path, |it| it.functions_at(&file, &self.addresses));
            found.map(|(content, functions)| (Some(content), functions))
        } else {
            let file = visit.open_perf_map(self.thread)?;
            visit.shelf.with_jit_map(&file, |map| {
                let name = |&it: &u64| (it..it.saturating_add(1), map.function_at(&file, it));
                (None, self.addresses.iter().map(name).collect())
            })
        };
        let (content, functions) = visit.note(found)?;
        let functions =
            functions.into_iter().map(|(range, name)| (range, Frame::new(name, &self.label)));
        Some(Answer { content, functions: functions.collect() })
    }
}

#[derive(Default)]
pub struct Names {
    /// By a file's content, and then by where a function starts: its end, and its frame.
    known: HashMap<u64, BTreeMap<u64, (u64, Frame)>>,
    known_bytes: usize,
    full_since: Option<Instant>,
    kernel: Option<(KernelSymbols, Instant)>,
}

impl Names {
    pub fn read_kernel(&mut self, files: &mut Files) -> &KernelSymbols {
        self.kernel.take_if(|it| it.1.elapsed() > KERNEL_LIFETIME);
        let read = || {
            Some(KernelSymbols::read(BufReader::with_capacity(
                1 << 16,
                std::fs::File::open("/proc/kallsyms").ok()?,
            )))
        };
        &self
            .kernel
            .get_or_insert_with(|| {
                (files.trusted(read).flatten().unwrap_or_default(), Instant::now())
            })
            .0
    }

    pub fn kernel_is_hidden(&self) -> bool {
        self.kernel.as_ref().is_some_and(|it| it.0.is_empty())
    }

    pub fn known(&self, image: &Image, offset: u64) -> Option<&Frame> {
        let (_, (end, frame)) =
            self.known.get(&image.content.get()?)?.range(..=offset).next_back()?;
        (offset < *end).then_some(frame)
    }

    pub fn learn(&mut self, image: &Image, answer: &Answer) {
        let Some(content) = answer.content else { return };
        image.content.set(Some(content));
        if self.known_bytes > MAX_KNOWN_BYTES {
            // The functions met first are mostly the hot ones, so they stay for a while.
            if self.full_since.get_or_insert_with(Instant::now).elapsed() < FULL_LIFETIME {
                return;
            }
            (self.known, self.known_bytes, self.full_since) = Default::default();
        }
        let known = self.known.entry(content).or_default();
        for (range, frame) in &answer.functions {
            if known.insert(range.start, (range.end, frame.clone())).is_none() {
                self.known_bytes += frame.bytes();
            }
        }
    }
}
