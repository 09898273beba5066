//! Decodes the kernel's records, as `include/uapi/linux/perf_event.h` lays them out.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use perf_event_open_sys::bindings as sys;

use super::DataSource;
use crate::cgroup::CgroupId;
use crate::process::{MappedFile, Mapping, Name};

/// The kernel's default limit, which both parts of a chain share.
pub const MAX_FRAMES: usize = 127;
const PROT_EXEC: u32 = 4;

type Word = [u8; 8];

#[derive(Debug, PartialEq)]
pub enum Record<'a> {
    Sample(Sample<'a>),
    /// So many records found no room, or the hardware dropped them.
    Lost(u64),
    /// The kernel has stopped the event until its next tick, since it came too often.
    Throttled,
    Mapped {
        pid: u32,
        mapping: Mapping,
    },
    Named {
        pid: u32,
        tid: u32,
        name: Name,
        by_exec: bool,
    },
    Forked {
        pid: u32,
        tid: u32,
        parent_pid: u32,
        parent_tid: u32,
    },
    Exited {
        pid: u32,
        tid: u32,
    },
}

/// What the event was not asked for is 0.
#[derive(Debug, Default, PartialEq)]
pub struct Sample<'a> {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u32,
    /// The innermost one.
    pub cgroup: CgroupId,
    /// How many events it stands for.
    pub period: u64,
    pub chain: Chain<'a>,
    /// Of the data.
    pub address: u64,
    pub physical_address: u64,
    /// In cycles.
    pub latency: u32,
    pub source: DataSource,
}

/// The addresses of the code, innermost first.
#[derive(Debug, Default, PartialEq)]
pub struct Chain<'a> {
    pub ip: u64,
    mode: u32,
    kernel: &'a [Word],
    pub(super) user: &'a [Word],
}

impl<'a> Chain<'a> {
    fn new(ip: u64, mode: u32, words: &'a [Word]) -> Self {
        let mut chain = Self { ip, mode, ..Self::default() };
        let is_marker = |word: &Word| u64::from_ne_bytes(*word) >= sys::PERF_CONTEXT_MAX;
        for part in words.chunk_by(|_, next| !is_marker(next)) {
            match part.split_first().map(|(marker, rest)| (u64::from_ne_bytes(*marker), rest)) {
                Some((sys::PERF_CONTEXT_KERNEL, rest)) => chain.kernel = rest,
                Some((sys::PERF_CONTEXT_USER, rest)) => chain.user = rest,
                _ => {}
            }
        }
        chain
    }

    /// Whether the kernel stopped at its limit.
    pub fn is_full(&self) -> bool {
        self.kernel.len() + self.user.len() >= MAX_FRAMES
    }

    /// A virtual machine's addresses mean nothing here.
    pub fn is_in_guest(&self) -> bool {
        matches!(self.mode, sys::PERF_RECORD_MISC_GUEST_KERNEL | sys::PERF_RECORD_MISC_GUEST_USER)
    }

    pub fn kernel(&self) -> impl Iterator<Item = u64> {
        let is_leaf = self.mode == sys::PERF_RECORD_MISC_KERNEL;
        frames(is_leaf.then_some(self.ip), if is_leaf { self.kernel } else { &[] })
    }

    pub fn user(&self) -> impl Iterator<Item = u64> {
        frames((self.mode == sys::PERF_RECORD_MISC_USER).then_some(self.ip), self.user)
    }
}

/// A precise event's own address is better than the chain's first, which is the interrupt's. The
/// others are where calls return to, which can be in the next function, so they step back.
fn frames(precise: Option<u64>, words: &[Word]) -> impl Iterator<Item = u64> {
    let mut addresses = words.iter().map(|it| u64::from_ne_bytes(*it));
    let first = addresses.next();
    precise.or(first).into_iter().chain(addresses.map(|it| it.saturating_sub(1)))
}

impl Record<'_> {
    /// The first record's bytes, if they are all there.
    pub(super) fn frame(bytes: &[u8]) -> Option<&[u8]> {
        let size = u16::from_ne_bytes(*bytes.get(6..)?.first_chunk()?);
        bytes.get(..size.into()).filter(|it| it.len() >= 8)
    }
}

/// Which fields an event's records have.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    sample_type: u64,
    /// For samples that do not state theirs.
    period: u64,
}

struct Words<'a>(&'a [Word]);

impl Words<'_> {
    fn word(&mut self) -> Option<u64> {
        self.0.split_off_first().map(|it| u64::from_ne_bytes(*it))
    }

    fn pair(&mut self) -> Option<(u32, u32)> {
        self.word().map(halves)
    }

    fn text(&self) -> &[u8] {
        self.0.as_flattened().split(|&it| it == 0).next().unwrap_or_default()
    }
}

/// In the order in which they are in memory.
fn halves(word: u64) -> (u32, u32) {
    let [a, b, c, d, e, f, g, h] = word.to_ne_bytes();
    (u32::from_ne_bytes([a, b, c, d]), u32::from_ne_bytes([e, f, g, h]))
}

impl Layout {
    /// For an event with `sample_id_all`.
    pub fn new(sample_type: u64, period: u64) -> Self {
        Self { sample_type, period }
    }

    fn has(self, fields: impl Into<u64>) -> bool {
        self.sample_type & fields.into() != 0
    }

    pub fn decode_all(self, mut bytes: &[u8]) -> impl Iterator<Item = (u64, Record<'_>)> {
        let frames = std::iter::from_fn(move || bytes.split_off(..Record::frame(bytes)?.len()));
        frames.filter_map(move |it| self.decode(it))
    }

    /// Gives a record with its time, and nothing for one of another kind or one that is too short.
    pub(super) fn decode(self, bytes: &[u8]) -> Option<(u64, Record<'_>)> {
        let (&[a, b, c, d, e, f, ..], body) = bytes.as_chunks::<8>().0.split_first()?;
        let (kind, misc) =
            (u32::from_ne_bytes([a, b, c, d]), u32::from(u16::from_ne_bytes([e, f])));
        let mut words = Words(body);
        let record = match kind {
            sys::PERF_RECORD_SAMPLE => return self.sample(misc, words),
            sys::PERF_RECORD_LOST => Record::Lost(words.word().and(words.word())?),
            sys::PERF_RECORD_LOST_SAMPLES => Record::Lost(words.word()?),
            sys::PERF_RECORD_THROTTLE => Record::Throttled,
            sys::PERF_RECORD_MMAP2 => mapped(words)?,
            sys::PERF_RECORD_COMM => {
                let ((pid, tid), by_exec) =
                    (words.pair()?, misc & sys::PERF_RECORD_MISC_COMM_EXEC != 0);
                Record::Named { pid, tid, name: Name::new(words.text()), by_exec }
            }
            sys::PERF_RECORD_FORK => {
                let ((pid, parent_pid), (tid, parent_tid)) = (words.pair()?, words.pair()?);
                Record::Forked { pid, tid, parent_pid, parent_tid }
            }
            sys::PERF_RECORD_EXIT => Record::Exited { pid: words.pair()?.0, tid: words.pair()?.0 },
            _ => return None,
        };
        let after_time = [
            sys::PERF_SAMPLE_ID,
            sys::PERF_SAMPLE_STREAM_ID,
            sys::PERF_SAMPLE_CPU,
            sys::PERF_SAMPLE_IDENTIFIER,
        ];
        let time = body.iter().nth_back(after_time.iter().filter(|&&it| self.has(it)).count())?;
        Some((u64::from_ne_bytes(*time), record))
    }

    /// It knows no field of varying size but the chain.
    fn sample(self, misc: u32, mut words: Words<'_>) -> Option<(u64, Record<'_>)> {
        let field =
            |words: &mut Words<'_>, bits| if self.has(bits) { words.word() } else { Some(0) };
        let mut next = |bits| field(&mut words, bits);
        next(sys::PERF_SAMPLE_IDENTIFIER)?;
        let (ip, (pid, tid)) = (next(sys::PERF_SAMPLE_IP)?, halves(next(sys::PERF_SAMPLE_TID)?));
        let (time, address) = (next(sys::PERF_SAMPLE_TIME)?, next(sys::PERF_SAMPLE_ADDR)?);
        next(sys::PERF_SAMPLE_ID).and(next(sys::PERF_SAMPLE_STREAM_ID))?;
        let (cpu, period) = (halves(next(sys::PERF_SAMPLE_CPU)?).0, next(sys::PERF_SAMPLE_PERIOD)?);
        let depth = next(sys::PERF_SAMPLE_CALLCHAIN)?.try_into().ok()?;
        let chain =
            Chain::new(ip, misc & sys::PERF_RECORD_MISC_CPUMODE_MASK, words.0.split_off(..depth)?);
        let mut next = |bits| field(&mut words, bits);
        let sample = Sample {
            pid,
            tid,
            cpu,
            chain,
            address,
            period: if self.has(sys::PERF_SAMPLE_PERIOD) { period } else { self.period },
            // The struct has other latencies in the upper half.
            latency: next(sys::PERF_SAMPLE_WEIGHT | sys::PERF_SAMPLE_WEIGHT_STRUCT)? as u32,
            source: DataSource(next(sys::PERF_SAMPLE_DATA_SRC)?),
            physical_address: next(sys::PERF_SAMPLE_PHYS_ADDR)?,
            cgroup: next(sys::PERF_SAMPLE_CGROUP)?,
        };
        Some((time, Record::Sample(sample)))
    }
}

fn mapped(mut words: Words<'_>) -> Option<Record<'static>> {
    let (pid, start, length, offset) =
        (words.pair()?.0, words.word()?, words.word()?, words.word()?);
    let (device, inode, _generation) = (words.pair()?, words.word()?, words.word()?);
    let executable = words.pair()?.0 & PROT_EXEC != 0;
    let file = MappedFile { path: OsStr::from_bytes(words.text()).into(), device, inode };
    let end = start.checked_add(length)?;
    Some(Record::Mapped { pid, mapping: Mapping { start, end, offset, executable, file } })
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn encode(kind: u32, misc: u16, words: &[u64]) -> Vec<u8> {
        let size = 8 + 8 * words.len() as u16;
        let header = [&kind.to_ne_bytes()[..], &misc.to_ne_bytes(), &size.to_ne_bytes()].concat();
        header.into_iter().chain(words.iter().flat_map(|it| it.to_ne_bytes())).collect()
    }

    #[test]
    fn a_chain_starts_at_the_precise_address_whatever_the_interrupt_found() {
        let words = [sys::PERF_CONTEXT_KERNEL, 900, 911, sys::PERF_CONTEXT_USER, 100, 111]
            .map(u64::to_ne_bytes);
        let parts = |ip, mode| {
            let chain = Chain::new(ip, mode, &words);
            (Vec::from_iter(chain.kernel()), Vec::from_iter(chain.user()))
        };
        assert_eq!(parts(899, sys::PERF_RECORD_MISC_KERNEL), (vec![899, 910], vec![100, 110]));
        assert_eq!(parts(99, sys::PERF_RECORD_MISC_USER), (vec![], vec![99, 110]));
    }
}
