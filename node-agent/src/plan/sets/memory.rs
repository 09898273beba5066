//! The members of the sets cache, tlb and numa on each kind of core.

use super::Mapped;
use super::cores::Design::{GoldenCove, OtherIntel, Skylake, Zen};
use super::cores::Input::{Coded, Listed};
use super::cores::{Core, Input};
use crate::plan::Part;

fn one(input: Input) -> Mapped {
    Some(Part::sum([input]))
}

fn on_arm(core: &Core<'_>, name: &'static str) -> Mapped {
    one(Listed(name)).filter(|_| core.is_arm())
}

// AMD's L3 has no event in the core. The nearest is where a demand load was filled from.
const ZEN2_FILLS: &[&str] = &[
    "ls_refills_from_sys.ls_mabresp_lcl_cache",
    "ls_refills_from_sys.ls_mabresp_rmt_cache",
    "ls_refills_from_sys.ls_mabresp_lcl_dram",
    "ls_refills_from_sys.ls_mabresp_rmt_dram",
];
const ZEN3_FILLS: &[&str] = &[
    "ls_dmnd_fills_from_sys.int_cache",
    "ls_dmnd_fills_from_sys.ext_cache_local",
    "ls_dmnd_fills_from_sys.ext_cache_remote",
    "ls_dmnd_fills_from_sys.mem_io_local",
    "ls_dmnd_fills_from_sys.mem_io_remote",
];
const ZEN4_FILLS: &[&str] = &[
    "ls_dmnd_fills_from_sys.local_ccx",
    "ls_dmnd_fills_from_sys.near_cache",
    "ls_dmnd_fills_from_sys.far_cache",
    "ls_dmnd_fills_from_sys.dram_io_near",
    "ls_dmnd_fills_from_sys.dram_io_far",
];

/// The sources beyond L2: first the core's own L3, and last local and remote memory.
fn fills(generation: u8) -> &'static [&'static str] {
    match generation {
        2 => ZEN2_FILLS,
        3 => ZEN3_FILLS,
        _ => ZEN4_FILLS,
    }
}

pub fn llc_references(core: &Core<'_>) -> Mapped {
    match core.design {
        Skylake { .. } | GoldenCove { .. } | OtherIntel => one(Listed("cache-references")),
        Zen(2) => one(Coded(fills(2), "event=0x43,umask=0x5a")),
        Zen(n) => one(Coded(fills(n), "event=0x43,umask=0x5e")),
        _ => on_arm(core, "ll_cache_rd"),
    }
}

pub fn llc_misses(core: &Core<'_>) -> Mapped {
    match core.design {
        Skylake { .. } | GoldenCove { .. } | OtherIntel => one(Listed("cache-misses")),
        Zen(2) => one(Coded(&fills(2)[1..], "event=0x43,umask=0x58")),
        Zen(n) => one(Coded(&fills(n)[1..], "event=0x43,umask=0x5c")),
        _ => on_arm(core, "ll_cache_miss_rd"),
    }
}

pub fn local_accesses(core: &Core<'_>) -> Mapped {
    match core.design {
        Skylake { numa: true } | GoldenCove { numa: true } => {
            one(Coded(&["mem_load_l3_miss_retired.local_dram"], "event=0xd3,umask=0x01"))
        }
        Zen(n) => one(Coded(&fills(n).rchunks(2).next()?[..1], "event=0x43,umask=0x08")),
        _ => None,
    }
}

pub fn remote_accesses(core: &Core<'_>) -> Mapped {
    match core.design {
        Skylake { numa: true } | GoldenCove { numa: true } => {
            one(Coded(&["mem_load_l3_miss_retired.remote_dram"], "event=0xd3,umask=0x02"))
        }
        Zen(n) => one(Coded(fills(n).rchunks(1).next()?, "event=0x43,umask=0x40")),
        _ => on_arm(core, "remote_access"),
    }
}

pub fn dtlb_walks(core: &Core<'_>) -> Mapped {
    const LOADS: &[&str] = &["dtlb_load_misses.walk_completed"];
    const STORES: &[&str] = &["dtlb_store_misses.walk_completed"];
    const ZEN: &[&str] = &[
        "ls_l1_d_tlb_miss.tlb_reload_4k_l2_miss",
        "ls_l1_d_tlb_miss.tlb_reload_coalesced_page_miss",
        "ls_l1_d_tlb_miss.tlb_reload_2m_l2_miss",
        "ls_l1_d_tlb_miss.tlb_reload_1g_l2_miss",
    ];
    let both = |loads, stores| Some(Part::sum([Coded(LOADS, loads), Coded(STORES, stores)]));
    match core.design {
        Skylake { .. } => both("event=0x08,umask=0x0e", "event=0x49,umask=0x0e"),
        GoldenCove { .. } => both("event=0x12,umask=0x0e", "event=0x13,umask=0x0e"),
        Zen(_) => one(Coded(ZEN, "event=0x45,umask=0xf0")),
        _ => on_arm(core, "dtlb_walk"),
    }
}

pub fn itlb_walks(core: &Core<'_>) -> Mapped {
    const INTEL: &[&str] = &["itlb_misses.walk_completed"];
    match core.design {
        Skylake { .. } => one(Coded(INTEL, "event=0x85,umask=0x0e")),
        GoldenCove { .. } => one(Coded(INTEL, "event=0x11,umask=0x0e")),
        Zen(2 | 3) => one(Coded(&["bp_l1_tlb_miss_l2_tlb_miss"], "event=0x85,umask=0xff")),
        Zen(_) => one(Coded(&["bp_l1_tlb_miss_l2_tlb_miss.all"], "event=0x85,umask=0x0f")),
        _ => on_arm(core, "itlb_walk"),
    }
}
