//! Names the places in code that samples have hit, and remembers the functions.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::files::{Door, Files};
use super::processes::Image;
use crate::export::profile::Frame;
use crate::symbols::KernelSymbols;

const MAX_KNOWN_BYTES: usize = 12 << 20;
/// Modules come and go.
const KERNEL_LIFETIME: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Names {
    /// By a file's content, and then by where a function starts: its end, and its frame.
    known: HashMap<u64, BTreeMap<u64, (u64, Frame)>>,
    known_bytes: usize,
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

    /// One frame for each offset in the file.
    pub fn of_file(
        &mut self,
        files: &mut Files,
        door: &mut Door,
        thread: u32,
        image: &Rc<Image>,
        offsets: Vec<u64>,
    ) -> Vec<Frame> {
        let (path, label, count) =
            (image.file.path.clone(), Arc::clone(&image.label), offsets.len());
        let found = files.with_mapped(door, thread, &image.file, move |shelf, file| {
            shelf.with_table(file, &path, |table| {
                let mut functions: Vec<(std::ops::Range<u64>, Frame)> = Vec::new();
                for offset in offsets {
                    let same = functions.last().filter(|it| it.0.contains(&offset)).cloned();
                    functions.push(same.unwrap_or_else(|| {
                        let (range, name) = table.function_at(file, offset);
                        (range, Frame::new(name, &label))
                    }));
                }
                functions
            })
        });
        let Some((content, functions)) = found else {
            return vec![Frame::new(None, &image.label); count];
        };
        image.content.set(Some(content));
        if self.known_bytes > MAX_KNOWN_BYTES {
            (self.known, self.known_bytes) = Default::default();
        }
        let known = self.known.entry(content).or_default();
        for (range, frame) in &functions {
            if known.insert(range.start, (range.end, frame.clone())).is_none() {
                self.known_bytes += frame.bytes();
            }
        }
        functions.into_iter().map(|it| it.1).collect()
    }
}

/// Not remembered, since a runtime puts other code in the same place.
pub fn of_jit(files: &mut Files, door: &mut Door, thread: u32, addresses: Vec<u64>) -> Vec<Frame> {
    let (count, file) = (addresses.len(), Arc::from("[jit]"));
    let names = files.run(door, move |shelf| {
        shelf.with_jit_map(thread, |map, file| {
            Vec::from_iter(addresses.into_iter().map(|it| map.function_at(file, it)))
        })
    });
    names.unwrap_or_else(|| vec![None; count]).into_iter().map(|it| Frame::new(it, &file)).collect()
}
