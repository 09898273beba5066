//! The table that Go's runtime needs for its own tracebacks, and that stripping leaves in. The
//! layout is that of `pcHeader` and `moduledata` in `runtime/symtab.go`, from Go 1.18 on.

use std::fs::File;

use object::{LittleEndian as Little, U32, U64};

use super::elf::{Code, Section};
use super::{List, MAX_FUNCTIONS, Window, read_array};

type Word = U64<Little>;

// Positions of words in the header.
const FUNCTION_COUNT: usize = 1;
const TEXT_START: usize = 3;
const NAMES: usize = 4;
const FUNCTIONS: usize = 8;
/// In the module's data, which starts with the header's address.
const MODULE_TEXT_START: usize = 22;

pub struct Names {
    records: u64,
    strings: u64,
}

impl Names {
    /// Each function's record has its entry, and then the place of its name.
    pub fn position(&self, records: &mut Window<'_>, record: u32) -> Option<u64> {
        let [_, name]: [U32<Little>; 2] =
            records.value(self.records.checked_add(record.into())?)?;
        self.strings.checked_add(name.get(Little).into())
    }
}

/// A magic number, two zeros, the size of an instruction, and that of a pointer.
fn starts_header(word: u64) -> bool {
    matches!(word.to_le_bytes(), [0xf0 | 0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 2 | 4, 8])
}

/// The offset of the first word of which `is_it` holds.
fn search(file: &File, section: Section, is_it: impl Fn(u64) -> bool) -> Option<u64> {
    let (mut at, mut found) = (0, None);
    read_array(file, section.offset, section.size / 8, |word: &Word| {
        found = found.or(is_it(word.get(Little)).then_some(at));
        at += 8;
    })?;
    found
}

pub fn read(file: &File, code: &Code, section: impl Fn(&str) -> Option<Section>) -> Option<List> {
    section(".go.buildinfo")?;
    let (within, skip) = match section(".gopclntab").or_else(|| section(".data.rel.ro.gopclntab")) {
        Some(own) => (own, 0),
        // The system's linker merges it into this, in a position-independent program.
        None => {
            section(".data.rel.ro").and_then(|it| Some((it, search(file, it, starts_header)?)))?
        }
    };
    let (at, address) = (within.offset.checked_add(skip)?, within.address.checked_add(skip)?);
    let header = Window::narrow(file).value::<[Word; 9]>(at)?.map(|it| it.get(Little));
    if !starts_header(header[0]) || header[FUNCTION_COUNT] > MAX_FUNCTIONS as u64 {
        return None;
    }
    // From Go 1.26 on only the module's data has it. It is not .text's address where cgo is used.
    let from_module = || {
        let module = Window::narrow(file)
            .value::<[Word; MODULE_TEXT_START + 1]>(section(".go.module")?.offset)?;
        (module[0].get(Little) == address).then(|| module[MODULE_TEXT_START].get(Little))
    };
    let text = Some(header[TEXT_START]).filter(|&it| it != 0).or_else(from_module)?;

    let names = Names {
        records: at.checked_add(header[FUNCTIONS])?,
        strings: at.checked_add(header[NAMES])?,
    };
    let (mut entries, mut previous) = (Vec::new(), None);
    // One more pair follows the last function, for its end.
    read_array(file, names.records, header[FUNCTION_COUNT] + 1, |pair: &[U32<Little>; 2]| {
        let [next, record] = pair.map(|it| it.get(Little));
        if let Some((start, record)) = previous.replace((next, record)) {
            let size = next.saturating_sub(start).into();
            entries.extend(code.entry(text.saturating_add(start.into()), size, record));
        }
    })?;
    entries.sort_by_key(|it| it.start);
    entries.shrink_to_fit();
    Some(List { entries, names: super::Names::Go(names) })
}
