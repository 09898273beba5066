//! Finds the tables of functions in an ELF file.

use std::fs::File;
use std::ops::Range;

use object::LittleEndian as Little;
use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};

use super::{Entry, List, MAX_FUNCTIONS, MAX_TABLE_BYTES, Names, Table, Window, go, read_array};

/// A linked file has a few dozen segments and sections.
const MAX_HEADERS: u16 = 512;

#[derive(Clone, Copy)]
pub struct Section {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
}

/// The executable segments: their addresses, and where they start in the file.
pub struct Code(Vec<(Range<u64>, u64)>);

impl Code {
    pub fn entry(&self, address: u64, size: u64, name: u32) -> Option<Entry> {
        let (segment, offset) = self.0.iter().find(|it| it.0.contains(&address))?;
        let start = offset.checked_add(address - segment.start)?.try_into().ok()?;
        Some(Entry { start, size: size.try_into().ok().filter(|&it| it > 0)?, name })
    }
}

pub fn read(file: &File) -> Option<Table> {
    read_as::<FileHeader64<Little>>(file).or_else(|| read_as::<FileHeader32<Little>>(file))
}

fn headers<T: object::Pod>(file: &File, at: u64, count: u16) -> Option<Vec<T>> {
    let mut all = Vec::new();
    read_array(file, at, count.min(MAX_HEADERS).into(), |it| all.push(*it))?;
    Some(all)
}

fn read_as<Elf: FileHeader<Endian = Little>>(file: &File) -> Option<Table> {
    let mut window = Window::narrow(file);
    let header = window.value::<Elf>(0).filter(|it| it.is_supported() && it.is_little_endian())?;
    let segments: Vec<Elf::ProgramHeader> =
        headers(file, header.e_phoff(Little).into(), header.e_phnum(Little))?;
    let sections: Vec<Elf::SectionHeader> =
        headers(file, header.e_shoff(Little).into(), header.e_shnum(Little))?;
    let is_code = |it: &&Elf::ProgramHeader| {
        it.p_type(Little) == elf::PT_LOAD && it.p_flags(Little) & elf::PF_X != 0
    };
    let code = Code(Vec::from_iter(segments.iter().filter(is_code).map(|it| {
        let start: u64 = it.p_vaddr(Little).into();
        (start..start.saturating_add(it.p_filesz(Little).into()), it.p_offset(Little).into())
    })));
    let place = |it: &Elf::SectionHeader| Section {
        address: it.sh_addr(Little).into(),
        offset: it.sh_offset(Little).into(),
        size: it.sh_size(Little).into(),
    };

    let mut table = Table::default();
    let of_type = |wanted| sections.iter().find(|it| it.sh_type(Little) == wanted);
    let (full, exported) = (of_type(elf::SHT_SYMTAB), of_type(elf::SHT_DYNSYM));
    if full.is_none() && header.is_type_64() {
        let titles = place(sections.get(usize::from(header.e_shstrndx(Little)))?).offset;
        let mut title = |it: &Elf::SectionHeader| {
            window.text(titles.checked_add(it.sh_name(Little).into())?, 0)
        };
        let titled = Vec::from_iter(sections.iter().filter_map(|it| Some((title(it)?, place(it)))));
        table.lists.extend(go::read(file, &code, |wanted| {
            Some(titled.iter().find(|it| it.0 == wanted)?.1)
        }));
    }
    if let Some(symbols) = full.or(exported) {
        let strings = place(sections.get(symbols.sh_link(Little) as usize)?).offset;
        match functions::<Elf>(file, place(symbols), &code) {
            Some(entries) => table.lists.push(List { entries, names: Names::Strings(strings) }),
            None => table.is_too_large = true,
        }
    }
    Some(table)
}

/// Gives nothing if there are too many.
fn functions<Elf: FileHeader<Endian = Little>>(
    file: &File,
    symbols: Section,
    code: &Code,
) -> Option<Vec<Entry>> {
    let count =
        Some(symbols.size).filter(|&it| it <= MAX_TABLE_BYTES)? / size_of::<Elf::Sym>() as u64;
    let mut entries = Vec::new();
    read_array(file, symbols.offset, count, |it: &Elf::Sym| {
        if it.st_type() == elf::STT_FUNC
            && !it.is_undefined(Little)
            && entries.len() <= MAX_FUNCTIONS
        {
            entries.extend(code.entry(
                it.st_value(Little).into(),
                it.st_size(Little).into(),
                it.st_name(Little),
            ));
        }
    });
    // A file lists its local symbols first, so a global name for the same function ends up last.
    entries.sort_by_key(|it| it.start);
    entries.shrink_to_fit();
    (entries.len() <= MAX_FUNCTIONS).then_some(entries)
}
