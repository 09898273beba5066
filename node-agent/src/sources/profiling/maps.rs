//! One process's mappings.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use podpmu_pmu::process::MappedFile;

/// A file, or a kind of memory, that is mapped.
pub struct Image {
    pub serial: u64,
    pub file: MappedFile,
    /// What a profile calls it.
    pub label: Arc<str>,
    /// Stands for the file's content, once it has been opened.
    pub content: Cell<Option<u64>>,
}

impl Image {
    pub fn new(serial: u64, file: MappedFile) -> Self {
        let path = file.path.to_string_lossy();
        let label = match path.trim_end_matches(" (deleted)") {
            "" | "//anon" | "/dev/zero" | "/anon_hugepage" => "[anonymous]",
            named if named.starts_with("[anon") => "[anonymous]",
            other => other,
        };
        Self { serial, label: label.into(), content: Cell::new(None), file }
    }

    pub fn is_anonymous(&self) -> bool {
        &*self.label == "[anonymous]"
    }

    /// Whether a runtime would have put code there.
    pub fn is_jit(&self) -> bool {
        self.is_anonymous() || &*self.label == "[heap]" || self.label.starts_with("/memfd:")
    }
}

#[derive(Clone)]
pub struct Area {
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    pub image: Rc<Image>,
}

impl Area {
    fn bytes(&self) -> usize {
        96 + self.image.label.len()
    }
}

#[derive(Clone, Default)]
pub struct Maps {
    by_start: BTreeMap<u64, Area>,
    /// Roughly what it takes.
    pub bytes: usize,
    /// Changes whenever code is mapped.
    pub edition: u64,
}

impl Maps {
    /// With the offset in its file.
    pub fn at(&self, address: u64) -> Option<(&Area, u64)> {
        let (start, area) =
            self.by_start.range(..=address).next_back().filter(|it| address < it.1.end)?;
        Some((area, area.offset.wrapping_add(address - start)))
    }

    pub fn code(&self) -> impl Iterator<Item = &Rc<Image>> {
        self.by_start.values().filter(|it| it.executable).map(|it| &it.image)
    }

    /// The kernel tells of no unmapping, so what was there before gives way now.
    pub fn insert(&mut self, start: u64, new: Area) {
        while let Some((&old_start, old)) =
            self.by_start.range(..new.end).next_back().filter(|it| it.1.end > start)
        {
            let old = old.clone();
            self.by_start.remove(&old_start);
            self.bytes -= old.bytes();
            if old.end > new.end {
                self.add(
                    new.end,
                    Area { offset: old.offset.wrapping_add(new.end - old_start), ..old.clone() },
                );
            }
            if old_start < start {
                self.add(old_start, Area { end: start, ..old });
            }
        }
        self.add(start, new);
    }

    fn add(&mut self, start: u64, area: Area) {
        self.bytes += area.bytes();
        self.by_start.insert(start, area);
    }
}
