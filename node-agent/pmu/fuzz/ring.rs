//! Any bytes, read from anywhere in a ring, must give the records that they give in one piece.
#![no_main]

use std::hint::black_box;

use memmap2::MmapMut;
use podpmu_pmu::sampling::{Layout, Record, Ring};

const SIZE: usize = 1024;

fn check(input: &[u8]) -> Option<()> {
    let (words, data) = input.split_first_chunk::<24>()?;
    let [fields, tail, until] =
        std::array::from_fn(|at| u64::from_le_bytes(words.as_chunks().0[at]));
    let (layout, page) = (Layout::new(fields, 1), rustix::param::page_size());
    let mut memory = MmapMut::map_anon(page + SIZE).ok()?;
    for (at, &byte) in (0..).zip(data) {
        memory[page + (tail.wrapping_add(at) % SIZE as u64) as usize] = byte;
    }
    for (at, position) in [(Ring::TAIL, tail), (Ring::HEAD, tail.wrapping_add(data.len() as u64))] {
        memory[at..][..8].copy_from_slice(&position.to_ne_bytes());
    }
    let mut ring = Ring::new(memory, layout)?;
    let mut expected = layout.decode_all(if data.len() <= SIZE { data } else { &[] });
    for until in [until, u64::MAX] {
        ring.fetch();
        ring.take_until(until, |time, record| {
            if let Record::Sample(it) = &record {
                black_box((it.chain.kernel().chain(it.chain.user()).count(), it.source.level()));
            }
            assert!(time <= until);
            assert_eq!(Some((time, record)), expected.next());
        });
    }
    assert_eq!(expected.next(), None);
    None
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check(input);
});
