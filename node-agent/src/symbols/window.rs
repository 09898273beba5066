//! Reads small things from a file, and keeps the bytes after each for the next.

use std::fs::File;
use std::os::unix::fs::FileExt;

const MAX_TEXT_BYTES: usize = 4096;

pub struct Window<'a> {
    file: &'a File,
    start: u64,
    bytes: Vec<u8>,
    /// The least to read at once.
    stride: usize,
}

impl<'a> Window<'a> {
    /// For a few things here and there.
    pub fn narrow(file: &'a File) -> Self {
        Self { file, start: 0, bytes: Vec::new(), stride: 256 }
    }

    /// For many, more or less in order.
    pub fn wide(file: &'a File) -> Self {
        Self { stride: 16 << 10, ..Self::narrow(file) }
    }

    fn held(&self, at: u64) -> &[u8] {
        let skip = at.checked_sub(self.start).and_then(|it| usize::try_from(it).ok());
        skip.and_then(|it| self.bytes.get(it..)).unwrap_or_default()
    }

    fn fill(&mut self, at: u64, length: usize) {
        self.bytes.resize(length.max(self.stride), 0);
        let read = self.file.read_at(&mut self.bytes, at).unwrap_or(0);
        self.bytes.truncate(read);
        self.start = at;
    }

    pub fn value<T: object::Pod>(&mut self, at: u64) -> Option<T> {
        if self.held(at).len() < size_of::<T>() {
            self.fill(at, size_of::<T>());
        }
        Some(*object::pod::from_bytes(self.held(at)).ok()?.0)
    }

    /// Up to the byte `end`. A long one is cut off.
    pub fn text(&mut self, at: u64, end: u8) -> Option<String> {
        let find = |held: &[u8]| held.iter().take(MAX_TEXT_BYTES).position(|&it| it == end);
        let mut length = find(self.held(at));
        for least in [0, MAX_TEXT_BYTES] {
            length = length.or_else(|| {
                self.fill(at, least);
                find(self.held(at))
            });
        }
        let held = self.held(at);
        let text = &held[..length.unwrap_or(held.len().min(MAX_TEXT_BYTES))];
        (!text.is_empty()).then(|| String::from_utf8_lossy(text).into_owned())
    }
}
