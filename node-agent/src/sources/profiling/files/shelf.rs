//! The symbol tables that are kept between uses.

use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use podpmu_pmu::inspector::lock;

use crate::symbols::{JitMap, Table};

const MAX_BYTES: usize = 32 << 20;
/// What an empty table is taken to need.
const OVERHEAD: usize = 4096;
const IN_USE: Duration = Duration::from_secs(10);

enum Item {
    Table(Table),
    Jit(JitMap),
}

#[derive(Default)]
struct Items {
    all: HashMap<u64, (Item, usize, Instant)>,
    bytes: usize,
}

/// A table is taken off while it is used, so a job that hangs holds no lock.
#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<Items>>);

fn hash(facts: impl std::hash::Hash) -> u64 {
    static SEEDED: LazyLock<std::hash::RandomState> = LazyLock::new(Default::default);
    SEEDED.hash_one(facts)
}

/// A number that stands for what is in a file. Containers of one image see it on different devices,
/// so this goes by the time of its last change, which cannot be forged as a build ID can.
pub fn content_of(file: &File, path: &Path) -> io::Result<u64> {
    let it = file.metadata()?;
    Ok(hash((path, it.ino(), it.size(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec())))
}

impl Items {
    fn remove(&mut self, key: u64) -> Option<Item> {
        let (item, bytes, _) = self.all.remove(&key)?;
        self.bytes -= bytes;
        Some(item)
    }

    /// Tables come up in turn, so if all are in use, the oldest is the next to be wanted.
    fn next_to_go(&self) -> Option<u64> {
        let times = || self.all.iter().map(|(&key, it)| (it.2, key));
        times().min().filter(|it| it.0.elapsed() > IN_USE).or_else(|| times().max()).map(|it| it.1)
    }
}

impl Shelf {
    fn put(&self, key: u64, bytes: usize, item: Item) {
        let (mut items, bytes) = (lock(&self.0), bytes + OVERHEAD);
        items.remove(key);
        while let Some(key) =
            (items.bytes + bytes > MAX_BYTES).then(|| items.next_to_go()).flatten()
        {
            items.remove(key);
        }
        items.bytes += bytes;
        items.all.insert(key, (item, bytes, Instant::now()));
    }

    /// Gives the number of the file's content too.
    pub fn with_table<T>(
        &self,
        file: &File,
        path: &Path,
        work: impl FnOnce(&Table) -> T,
    ) -> io::Result<(u64, T)> {
        let content = content_of(file, path)?;
        let kept = lock(&self.0).remove(content);
        let table = if let Some(Item::Table(table)) = kept { table } else { Table::read(file) };
        let result = (!table.is_too_large).then(|| (content, work(&table)));
        self.put(content, table.bytes(), Item::Table(table));
        result.ok_or(io::ErrorKind::FileTooLarge.into())
    }

    pub fn with_jit_map<T>(&self, file: &File, work: impl FnOnce(&JitMap) -> T) -> io::Result<T> {
        let key = file.metadata().map(|it| hash((it.dev(), it.ino())))?;
        let kept = lock(&self.0).remove(key);
        let mut map = if let Some(Item::Jit(map)) = kept { map } else { JitMap::default() };
        map.update(file);
        let result = (!map.is_too_large).then(|| work(&map));
        self.put(key, map.bytes(), Item::Jit(map));
        result.ok_or(io::ErrorKind::FileTooLarge.into())
    }
}
