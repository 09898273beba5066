//! The buffer that the kernel writes an event's records to: a page of state, and then the data.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::MmapRaw;
use perf_event_open_sys::bindings::perf_event_mmap_page;

use super::{Layout, Record};

pub struct Ring {
    memory: MmapRaw,
    /// Where the data starts in the memory.
    data: usize,
    layout: Layout,
    /// Copied out, which gives the kernel its room back at once and joins a record that wraps.
    copied: Vec<u8>,
    /// How much of that has been handed out.
    taken: usize,
}

impl Ring {
    pub const HEAD: usize = offset_of!(perf_event_mmap_page, data_head);
    pub const TAIL: usize = offset_of!(perf_event_mmap_page, data_tail);

    /// Gives nothing for memory that has no room for data.
    pub fn new(memory: impl Into<MmapRaw>, layout: Layout) -> Option<Self> {
        let (memory, data) = (memory.into(), rustix::param::page_size());
        (memory.len() > data).then_some(Self { memory, data, layout, copied: Vec::new(), taken: 0 })
    }

    fn state(&self, at: usize) -> &AtomicU64 {
        // SAFETY: `at` is HEAD or TAIL, which are aligned words in the first page. The mapping is
        // longer than that and lives as long as `self`, and the kernel uses them atomically too.
        unsafe { AtomicU64::from_ptr(self.memory.as_mut_ptr().add(at).cast()) }
    }

    /// Copies out all that has been written.
    pub fn fetch(&mut self) {
        self.copied.drain(..std::mem::take(&mut self.taken));
        let size = self.memory.len() - self.data;
        let head = self.state(Self::HEAD).load(Ordering::Acquire);
        let tail = self.state(Self::TAIL).load(Ordering::Relaxed);
        if head == tail {
            // An idle CPU's copy need not stay as large as it once was.
            return self.copied.shrink_to_fit();
        }
        // The kernel never writes past the tail, so more than a whole ring is no data at all.
        let length =
            usize::try_from(head.wrapping_sub(tail)).ok().filter(|&it| it <= size).unwrap_or(0);
        let start = (tail % size as u64) as usize;
        let to_the_end = length.min(size - start);
        for (at, length) in [(start, to_the_end), (0, length - to_the_end)] {
            // SAFETY: both parts lie within the data, between the tail and the head. The kernel
            // leaves that alone until the tail moves on, below.
            let part = unsafe {
                std::slice::from_raw_parts(self.memory.as_ptr().add(self.data + at), length)
            };
            self.copied.extend_from_slice(part);
        }
        self.state(Self::TAIL).store(head, Ordering::Release);
    }

    /// Gives the fetched records up to a time, each with its own. The later ones stay.
    pub fn take_until<'a>(&'a mut self, until: u64, mut each: impl FnMut(u64, Record<'a>)) {
        while let Some(rest @ [_, ..]) = self.copied.get(self.taken..) {
            let Some(bytes) = Record::frame(rest) else {
                // Without its size, the next record cannot be found.
                self.taken = self.copied.len();
                break;
            };
            match self.layout.decode(bytes) {
                Some((time, _)) if time > until => break,
                Some((time, record)) => each(time, record),
                None => {}
            }
            self.taken += bytes.len();
        }
    }

    /// The fetched records that have not been taken.
    pub fn waiting(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        self.layout.decode_all(&self.copied[self.taken..])
    }
}

#[cfg(test)]
mod tests {
    use memmap2::MmapMut;
    use perf_event_open_sys::bindings as sys;

    use super::super::record::tests::encode;
    use super::*;

    const SIZE: usize = 512;

    /// The kernel's side.
    struct Writer {
        ring: Ring,
        lost: u64,
    }

    impl Writer {
        fn starting_at(position: u64) -> Self {
            let memory = MmapMut::map_anon(rustix::param::page_size() + SIZE).unwrap();
            let layout =
                Layout::new(u64::from(sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_CALLCHAIN), 1);
            let ring = Ring::new(memory, layout).unwrap();
            [Ring::HEAD, Ring::TAIL]
                .iter()
                .for_each(|&it| ring.state(it).store(position, Ordering::Relaxed));
            Self { ring, lost: 0 }
        }

        fn write(&mut self, bytes: &[u8]) -> bool {
            let [head, tail] =
                [Ring::HEAD, Ring::TAIL].map(|it| self.ring.state(it).load(Ordering::Relaxed));
            if head.wrapping_sub(tail) as usize + bytes.len() > SIZE {
                return false;
            }
            for (at, &byte) in bytes.iter().enumerate() {
                let at = self.ring.data + (head.wrapping_add(at as u64) % SIZE as u64) as usize;
                // SAFETY: that is within the mapping, which nothing else uses meanwhile.
                unsafe { self.ring.memory.as_mut_ptr().add(at).write(byte) };
            }
            self.ring
                .state(Ring::HEAD)
                .store(head.wrapping_add(bytes.len() as u64), Ordering::Relaxed);
            true
        }

        /// Its chain is `depth` times its time.
        fn sample(&mut self, time: u64, depth: usize) {
            let words = [&[time, depth as u64 + 1, sys::PERF_CONTEXT_USER][..], &vec![time; depth]]
                .concat();
            let lost =
                (self.lost > 0).then(|| encode(sys::PERF_RECORD_LOST, 0, &[0, self.lost, time]));
            let bytes =
                [lost.unwrap_or_default(), encode(sys::PERF_RECORD_SAMPLE, 0, &words)].concat();
            self.lost = if self.write(&bytes) { 0 } else { self.lost + 1 };
        }

        /// The samples' times, and how many were lost.
        fn read(&mut self, until: u64) -> (Vec<u64>, u64) {
            let (mut records, mut seen) = (Vec::new(), (Vec::new(), 0));
            self.ring.fetch();
            self.ring.take_until(until, |time, record| records.push((time, record)));
            for (time, record) in records {
                match record {
                    Record::Sample(it)
                        if it.chain.user.iter().all(|it| *it == time.to_ne_bytes()) =>
                    {
                        seen.0.push(time)
                    }
                    Record::Lost(count) => seen.1 += count,
                    other => panic!("{other:?}"),
                }
            }
            seen
        }
    }

    #[test]
    fn a_record_is_whole_wherever_the_ring_or_its_position_wraps() {
        for start in (0..SIZE as u64).step_by(8).flat_map(|it| [it, u64::MAX - 7 - it]) {
            let mut writer = Writer::starting_at(start);
            [1, 2, 3].iter().for_each(|&time| writer.sample(time, 12));
            assert_eq!(writer.read(2), (vec![1, 2], 0));
            assert_eq!(writer.ring.waiting().count(), 1);
            assert_eq!(writer.read(3), (vec![3], 0));
        }
    }

    #[test]
    fn each_sample_arrives_once_or_is_counted_as_lost() {
        let (mut random, mut writer) = (fastrand::Rng::with_seed(6), Writer::starting_at(0));
        let (mut times, mut lost) = (Vec::new(), 0);
        for time in 1..=5000 {
            writer.sample(time, random.usize(0..20));
            if random.u8(..5) == 0 || time >= 4999 {
                let seen = writer.read(time);
                times.extend(seen.0);
                lost += seen.1;
            }
        }
        assert!(lost > 100 && times.is_sorted_by(|a, b| a < b));
        assert_eq!(times.len() as u64 + lost, 5000);
    }

    #[test]
    fn nonsense_is_passed_over_and_reading_goes_on() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let mut writer = Writer::starting_at(random.u64(..));
            let words =
                Vec::from_iter((0..random.usize(..30)).map(|_| random.u64(..) >> random.u8(..64)));
            let mut bytes = encode(random.u32(..16), random.u16(..), &words);
            bytes.truncate(random.usize(..2 * bytes.len()));
            writer.write(&bytes);
            writer.ring.layout = Layout::new(random.u64(..), 1);
            writer.ring.fetch();
            writer.ring.take_until(u64::MAX, |_, _| {});
            writer.ring.layout = Writer::starting_at(0).ring.layout;
            writer.sample(9, 1);
            assert_eq!(writer.read(9), (vec![9], 0));
        }
    }
}
