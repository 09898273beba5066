//! Work that faults a known number of pages in.

use std::hint::black_box;
use std::io::stdin;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use anyhow::Result;
use memmap2::MmapMut;

use crate::pin;

pub fn touch(pages: usize) -> Result<MmapMut> {
    rustix::thread::disable_transparent_huge_pages(true)?;
    let page = rustix::param::page_size();
    let mut memory = MmapMut::map_anon(pages * page)?;
    memory.chunks_mut(page).for_each(|page| page[0] = 1);
    Ok(memory)
}

#[inline(never)]
fn region_begin() {
    black_box(1);
}

#[inline(never)]
fn region_end() {
    black_box(2);
}

/// A line is a number of calls, or `start` or `end` for one marker alone. Each is echoed when done.
pub fn regions(pages: usize) -> Result<()> {
    let cpus = std::thread::available_parallelism()?.get();
    std::thread::Builder::new().name("neighbour".into()).spawn(|| {
        while touch(200).is_ok() {
            std::thread::sleep(Duration::from_micros(200));
        }
    })?;
    let work = |call: usize| -> Result<_> {
        let first = touch(pages / 2)?;
        pin(call % cpus)?;
        std::thread::sleep(Duration::from_millis(1));
        Ok([first, touch(pages - pages / 2)?])
    };
    // So that its own code has been faulted in.
    (pages > 0).then(|| work(0)).transpose()?;
    for line in stdin().lines() {
        let line = line?;
        match line.as_str() {
            "start" => region_begin(),
            "end" => region_end(),
            calls => {
                for call in 0..calls.parse()? {
                    region_begin();
                    let _memory = (pages > 0).then(|| work(call)).transpose()?;
                    region_end();
                }
            }
        }
        println!("{line}");
    }
    Ok(())
}

const AREA_PAGES: usize = 1000;

fn in_anonymous() -> Result<MmapMut> {
    touch(AREA_PAGES)
}

fn in_heap() -> Vec<Vec<u8>> {
    (0..AREA_PAGES).map(|_| vec![1; 4096]).collect()
}

fn in_stack() {
    black_box(&mut [1u8; AREA_PAGES * 4096]);
}

fn in_file() {
    /// Not zeros, so that it is in the program's file.
    static DATA: [AtomicU8; AREA_PAGES * 4096] = [const { AtomicU8::new(1) }; _];
    DATA.iter().step_by(4096).for_each(|it| it.store(2, Ordering::Relaxed));
}

/// A line is the CPU to do it on.
pub fn areas() -> Result<()> {
    let mut kept = Vec::new();
    for line in stdin().lines() {
        let line = line?;
        pin(line.parse()?)?;
        kept.push((in_anonymous()?, in_heap()));
        in_stack();
        in_file();
        println!("{line}");
    }
    Ok(())
}
