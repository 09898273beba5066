//! A perf map: a line of `START SIZE NAME` for each function that a runtime has compiled.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;

use super::{MAX_TABLE_BYTES, Window, demangle};

const MAX_FUNCTIONS: usize = 1 << 18;
const MAX_LINE_BYTES: u64 = 64 << 10;

#[derive(Default)]
pub struct JitMap {
    /// By each function's start: its end, and where its line is.
    functions: BTreeMap<u64, (u64, u64)>,
    read_to: u64,
    /// With its place. Most runtimes only append, but a JVM writes the whole file anew.
    last_line: Option<(u64, String)>,
    pub is_too_large: bool,
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let (start, rest) = line.trim().split_once(char::is_whitespace)?;
    let ((size, name), start) = (rest.trim_start().split_once(char::is_whitespace)?, hex(start)?);
    Some((start..start.checked_add(hex(size)?)?, name.trim_start()))
}

impl JitMap {
    pub fn bytes(&self) -> usize {
        48 * self.functions.len()
    }

    /// Takes in the whole lines that are new.
    pub fn update(&mut self, mut file: &File) {
        if self
            .last_line
            .as_ref()
            .is_some_and(|(at, line)| Window::narrow(file).text(*at, b'\n').as_ref() != Some(line))
        {
            *self = Self::default();
        }
        if file.seek(SeekFrom::Start(self.read_to)).is_err() {
            return;
        }
        let (mut reader, mut line, mut last) = (BufReader::new(file), Vec::new(), None);
        loop {
            self.is_too_large =
                self.read_to > MAX_TABLE_BYTES || self.functions.len() >= MAX_FUNCTIONS;
            line.clear();
            let mut limited = reader.by_ref().take(MAX_LINE_BYTES);
            let is_whole = limited.read_until(b'\n', &mut line).is_ok()
                && (line.ends_with(b"\n") || limited.limit() == 0);
            if self.is_too_large || !is_whole {
                break;
            }
            if let Some((code, _)) = parse(&String::from_utf8_lossy(&line)) {
                // The memory has been used again.
                while let Some((&start, _)) =
                    self.functions.range(..code.end).next_back().filter(|it| it.1.0 > code.start)
                {
                    self.functions.remove(&start);
                }
                self.functions.insert(code.start, (code.end, self.read_to));
            }
            last = Some(self.read_to);
            self.read_to += line.len() as u64;
        }
        if let Some(at) = last {
            self.last_line = Window::narrow(file).text(at, b'\n').map(|line| (at, line));
        }
    }

    pub fn function_at(&self, file: &File, address: u64) -> Option<String> {
        let (_, &(_, at)) =
            self.functions.range(..=address).next_back().filter(|it| address < it.1.0)?;
        let line = Window::narrow(file).text(at, b'\n')?;
        parse(&line).filter(|it| it.0.contains(&address)).map(|it| demangle(it.1.into()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_map_may_grow_reuse_memory_and_be_written_anew() {
        let (file, mut map) = (tempfile::tempfile().unwrap(), JitMap::default());
        let mut names = |text: &str| {
            file.write_all_at(text.as_bytes(), 0).unwrap();
            map.update(&file);
            [0x100, 0x11f, 0x120]
                .map(|it| map.function_at(&file, it).unwrap_or("-".into()))
                .join(",")
        };
        let first = "100 20 JS:*a b.js:1\r\nnonsense\n0x0120 0x0008  void c()";
        assert_eq!(names(first), "JS:*a b.js:1,JS:*a b.js:1,-");
        assert_eq!(names(&format!("{first}\n110 10 new\n")), "-,new,void c()");
        assert_eq!(
            names(&format!("100 21 {}\n", "x".repeat(99))),
            ["x".repeat(99).as_str(); 3].join(",")
        );
    }
}
