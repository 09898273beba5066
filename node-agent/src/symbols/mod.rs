//! The names of functions, from files that a container controls.
//!
//! A table holds only where each function and its name are, and a name is read when it is wanted.
//! Nothing is mapped: a file that shrinks would then kill the reader.

mod demangle;
mod elf;
mod go;
mod jit;
mod kernel;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use self::demangle::demangle;
pub use self::jit::JitMap;
pub use self::kernel::KernelSymbols;

const MAX_FUNCTIONS: usize = 1 << 20;
const MAX_SYMBOL_BYTES: usize = 4096;
/// Of one table in a file.
const MAX_TABLE_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy)]
struct Entry {
    /// As an offset in the file.
    start: u32,
    size: u32,
    /// From the start of its list's names.
    name: u32,
}

enum Names {
    /// Where the strings start in the file.
    Strings(u64),
    Go(go::Names),
}

struct List {
    /// By their starts. Of several names for one function, the best is last.
    entries: Vec<Entry>,
    names: Names,
}

/// The functions of one program or library. A file that is neither has none.
#[derive(Default)]
pub struct Table {
    lists: Vec<List>,
    /// Whether a list was left out for its size.
    pub is_too_large: bool,
}

impl List {
    fn symbol(&self, file: &File, entry: Entry) -> Option<String> {
        let at = match &self.names {
            Names::Strings(start) => start.checked_add(entry.name.into())?,
            Names::Go(names) => names.position(file, entry.name)?,
        };
        read_text(file, at, 0).filter(|it| !it.is_empty())
    }
}

impl Table {
    pub fn read(file: &File) -> Self {
        elf::read(file).unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.lists.iter().map(|it| size_of_val(&*it.entries)).sum()
    }

    /// The function at an offset in the file, or else the stretch around it that has none.
    pub fn function_at(&self, file: &File, offset: u64) -> (Range<u64>, Option<String>) {
        let mut unnamed = 0..u64::MAX;
        for list in &self.lists {
            let next = list.entries.partition_point(|it| u64::from(it.start) <= offset);
            unnamed.end =
                unnamed.end.min(list.entries.get(next).map_or(u64::MAX, |it| it.start.into()));
            let Some(&entry) = list.entries[..next].last() else { continue };
            let (start, end) =
                (u64::from(entry.start), u64::from(entry.start) + u64::from(entry.size));
            if offset < end {
                let range = start.max(unnamed.start)..end.min(unnamed.end);
                return (range, list.symbol(file, entry).map(demangle));
            }
            unnamed.start = unnamed.start.max(end);
        }
        (unnamed, None)
    }

    /// Where the functions start that have this symbol, or go by this name in a profile.
    pub fn offsets_of(&self, file: &File, wanted: &str) -> Vec<u64> {
        // Demangling is slow, and a mangled symbol has each word of its name in it.
        let last_word =
            wanted.rsplit(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap_or_default();
        let is_meant = |symbol: String| {
            symbol == wanted || (symbol.contains(last_word) && demangle(symbol) == wanted)
        };
        let found = self.lists.iter().flat_map(|list| {
            list.entries.iter().filter(|&&it| list.symbol(file, it).is_some_and(is_meant))
        });
        let mut offsets = Vec::from_iter(found.map(|it| u64::from(it.start)));
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }
}

/// Up to the byte `end`. A longer text is cut off.
fn read_text(file: &File, at: u64, end: u8) -> Option<String> {
    let mut bytes = Vec::new();
    for length in [256, MAX_SYMBOL_BYTES] {
        bytes.resize(length, 0);
        let read = file.read_at(&mut bytes, at).ok()?;
        bytes.truncate(bytes[..read].iter().position(|&it| it == end).unwrap_or(read));
        if bytes.len() < length {
            break;
        }
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn read_value<T: object::Pod>(file: &File, at: u64) -> Option<T> {
    let mut bytes = vec![0; size_of::<T>()];
    file.read_exact_at(&mut bytes, at).ok()?;
    Some(*object::pod::from_bytes(&bytes).ok()?.0)
}

/// Goes through an array in the file, a piece at a time.
fn read_array<T: object::Pod>(
    file: &File,
    at: u64,
    count: u64,
    mut each: impl FnMut(&T),
) -> Option<()> {
    const PIECE: u64 = 2048;
    let (size, mut bytes) = (size_of::<T>() as u64, Vec::new());
    for first in (0..count.min(MAX_TABLE_BYTES / size)).step_by(PIECE as usize) {
        bytes.resize((PIECE.min(count - first) * size) as usize, 0);
        file.read_exact_at(&mut bytes, at.checked_add(first * size)?).ok()?;
        object::pod::slice_from_all_bytes(&bytes).ok()?.iter().for_each(&mut each);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(never)]
    fn a_function_to_find() -> usize {
        std::hint::black_box(6)
    }

    #[test]
    fn a_function_is_found_by_its_name_and_named_by_its_place() {
        let file = File::open("/proc/self/exe").unwrap();
        let (table, name) = (Table::read(&file), std::any::type_name_of_val(&a_function_to_find));
        let address = a_function_to_find as fn() -> usize as usize as u64;
        let maps = podpmu_pmu::process::mappings(std::process::id()).unwrap();
        let code = maps.iter().find(|it| (it.start..it.end).contains(&address)).unwrap();
        let offset = address - code.start + code.offset;
        assert_eq!(table.offsets_of(&file, name), [offset]);
        let (range, found) = table.function_at(&file, offset + 1);
        assert_eq!((range.start, found.as_deref()), (offset, Some(name)));
        assert_eq!(table.function_at(&file, 0).1, None);
    }

    #[test]
    fn a_damaged_file_gives_no_panic_and_no_range_without_the_offset() {
        let (mut random, sound) = (fastrand::Rng::with_seed(6), std::fs::read("/bin/sh").unwrap());
        let (file, mut with_functions) = (tempfile::tempfile().unwrap(), 0);
        for _ in 0..300 {
            let mut bytes = sound.clone();
            for _ in 0..random.usize(..40) {
                // The headers are at either end.
                let at = random.usize(..2500);
                let at = if random.bool() { at } else { bytes.len() - 1 - at };
                bytes[at] = if random.bool() { 0xff } else { random.u8(..) };
            }
            file.write_all_at(&bytes, 0).unwrap();
            let (table, offset) = (Table::read(&file), random.u64(..bytes.len() as u64));
            assert!(table.function_at(&file, offset).0.contains(&offset));
            with_functions += table.lists.len();
        }
        assert!(with_functions > 100);
    }
}
