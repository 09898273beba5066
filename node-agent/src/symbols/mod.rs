//! The names of functions, from files that a container controls.
//!
//! A table holds only where each function and its name are, and a name is read when it is wanted.
//! Nothing is mapped: a file that shrinks would then kill the reader.

mod demangle;
mod elf;
mod go;
mod jit;
mod kernel;
mod window;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use self::demangle::demangle;
pub use self::jit::JitMap;
pub use self::kernel::KernelSymbols;
use self::window::Window;

const MAX_FUNCTIONS: usize = 1 << 20;
/// Where one function in so many is wanted, reading through all the names is faster.
const DENSE: usize = 50;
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

/// Reads names from a table's file.
struct Lookup<'a> {
    strings: Window<'a>,
    /// Go has its names' places in another part of the file.
    records: Window<'a>,
}

impl Table {
    pub fn read(file: &File) -> Self {
        elf::read(file).unwrap_or_default()
    }

    pub fn bytes(&self) -> usize {
        self.lists.iter().map(|it| size_of_val(&*it.entries)).sum()
    }

    /// For each of the sorted offsets: the function there, or else the stretch around it that has
    /// none. Offsets that have the same share one entry.
    pub fn functions_at(&self, file: &File, offsets: &[u64]) -> Vec<(Range<u64>, Option<String>)> {
        let (mut found, mut named) = (Vec::<(Range<u64>, _)>::new(), Vec::new());
        for &offset in offsets {
            if !found.last().is_some_and(|it| it.0.contains(&offset)) {
                let (range, function) = self.find(offset);
                named.extend(function.map(|(list, entry)| (list, entry, found.len())));
                found.push((range, None));
            }
        }
        // In the file's order, so that one read serves many where they are close.
        named.sort_unstable_by_key(|it| (it.0, it.1.name));
        let functions: usize = self.lists.iter().map(|it| it.entries.len()).sum();
        let mut lookup = Lookup::new(
            file,
            if named.len() * DENSE > functions { Window::wide } else { Window::narrow },
        );
        for (list, entry, at) in named {
            found[at].1 = lookup.symbol(&self.lists[list], entry).map(demangle);
        }
        found
    }

    /// With the position of the function's list.
    fn find(&self, offset: u64) -> (Range<u64>, Option<(usize, Entry)>) {
        let mut unnamed = 0..u64::MAX;
        for (position, list) in self.lists.iter().enumerate() {
            let next = list.rank(offset);
            unnamed.end =
                unnamed.end.min(list.entries.get(next).map_or(u64::MAX, |it| it.start.into()));
            let Some(&entry) = list.entries[..next].last() else { continue };
            let (start, end) =
                (u64::from(entry.start), u64::from(entry.start) + u64::from(entry.size));
            if offset < end {
                return (start.max(unnamed.start)..end.min(unnamed.end), Some((position, entry)));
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
        let mut lookup = Lookup::new(file, Window::wide);
        let mut offsets = Vec::new();
        for list in &self.lists {
            let mut entries = list.entries.clone();
            entries.sort_unstable_by_key(|it| it.name);
            entries.retain(|&it| lookup.symbol(list, it).is_some_and(is_meant));
            offsets.extend(entries.iter().map(|it| u64::from(it.start)));
        }
        offsets.sort_unstable();
        offsets.dedup();
        offsets
    }
}

impl<'a> Lookup<'a> {
    fn new(file: &'a File, window: fn(&'a File) -> Window<'a>) -> Self {
        Self { strings: window(file), records: window(file) }
    }

    fn symbol(&mut self, list: &List, entry: Entry) -> Option<String> {
        let at = match &list.names {
            Names::Strings(start) => start.checked_add(entry.name.into())?,
            Names::Go(names) => names.position(&mut self.records, entry.name)?,
        };
        self.strings.text(at, 0)
    }
}

impl List {
    /// How many entries start at or before the offset. A table is seldom in the cache, and
    /// functions are spread evenly, so a guess saves most of a binary search's misses.
    fn rank(&self, offset: u64) -> usize {
        let (all, is_before) = (&self.entries[..], |it: &Entry| u64::from(it.start) <= offset);
        let (Some(first), Some(last)) = (all.first(), all.last()) else { return 0 };
        let into = offset.clamp(first.start.into(), last.start.into()) - u64::from(first.start);
        let guess = (into * all.len() as u64 / (u64::from(last.start - first.start) + 1)) as usize;
        let (mut low, mut high, mut step) = (guess, guess + 1, 2);
        while (low > 0 && !is_before(&all[low])) || all.get(high).is_some_and(is_before) {
            (low, high) = if is_before(&all[low]) {
                (high, all.len().min(high + step))
            } else {
                (low.saturating_sub(step), low)
            };
            step *= 4;
        }
        low + all[low..high].partition_point(is_before)
    }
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
        let [(_, None), (range, found)] = &table.functions_at(&file, &[0, offset, offset + 1])[..]
        else {
            panic!()
        };
        assert_eq!((range.start, found.as_deref()), (offset, Some(name)));
    }

    #[test]
    fn the_guess_ends_where_a_binary_search_does() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let (count, mut number) = (random.usize(..60), || random.u32(..) >> random.u8(..32));
            let mut entries =
                Vec::from_iter((0..count).map(|_| Entry { start: number(), size: 1, name: 0 }));
            entries.sort_by_key(|it| it.start);
            let offset = u64::from(number());
            let expected = entries.partition_point(|it| u64::from(it.start) <= offset);
            assert_eq!(List { entries, names: Names::Strings(0) }.rank(offset), expected);
        }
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
            assert!(table.functions_at(&file, &[offset])[0].0.contains(&offset));
            with_functions += table.lists.len();
        }
        assert!(with_functions > 100);
    }
}
