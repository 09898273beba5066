//! The CPUs to count on.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::events::Pmus;
use crate::{Problem, read_trimmed};

/// Above the kernel's largest NR_CPUS.
const MAX_CPUS: u32 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub id: u32,
    /// Which core PMU it has. Counts are scaled within one kind of CPU.
    pub kind: usize,
    /// Differs after the CPU has been offline, which freezes its open events without any error.
    incarnation: u64,
}

pub fn online(sys: &Path, pmus: &Pmus) -> Result<Vec<Cpu>, Problem> {
    let folder = sys.join("devices/system/cpu");
    let ids = read_trimmed(folder.join("online")).and_then(|text| parse_list(&text));
    let ids = ids.filter(|ids| !ids.is_empty());
    let ids = ids.ok_or_else(|| Problem::kernel("list the online CPUs", folder.display()))?;
    let describe = |id| Cpu {
        id,
        kind: pmus.kind_of(id),
        // The kernel removes this folder while the CPU is offline.
        incarnation: folder.join(format!("cpu{id}/topology")).metadata().map_or(0, |it| it.ino()),
    };
    Ok(ids.into_iter().map(describe).collect())
}

/// Parses the kernel's list syntax, as in `0-3,8`.
pub(crate) fn parse_list(text: &str) -> Option<Vec<u32>> {
    let mut ids = Vec::new();
    for range in text.split(',').filter(|range| !range.is_empty()) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let last = last.parse().ok().filter(|&last| last < MAX_CPUS)?;
        ids.extend(first.parse::<u32>().ok()?..=last);
    }
    Some(ids)
}

#[cfg(test)]
mod tests {
    use super::parse_list;

    #[test]
    fn lists_may_be_sparse_or_empty() {
        assert_eq!(parse_list("0-1,3"), Some(vec![0, 1, 3]));
        assert_eq!(parse_list(""), Some(vec![]));
        assert_eq!(parse_list("0-x"), None);
        assert_eq!(parse_list("0-4000000000"), None);
    }
}
