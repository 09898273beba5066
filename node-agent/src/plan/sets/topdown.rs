//! The members of the set topdown, each as a number of slots. The formulas are the vendors'.

use super::Mapped;
use super::cores::Input::{Coded, Listed};
use super::cores::{Core, Design, Input};
use crate::plan::Part;

/// Level 1.
struct Level {
    slots: Part<Input>,
    retiring: Part<Input>,
    bad_speculation: Part<Input>,
    frontend: Part<Input>,
    backend: Part<Input>,
}

fn level(core: &Core<'_>) -> Option<Level> {
    let has = |name| core.pmu.alias(name).is_some();
    match core.design {
        _ if has("topdown-fe-bound") => Some(intel_direct(has("slots"))),
        // The kernel halves this event's scale where a core runs two threads.
        Design::Skylake { .. } => {
            Some(skylake(core.pmu.alias("topdown-total-slots")?.scale == 2.0))
        }
        Design::Zen(4..) => Some(zen()),
        Design::NeoverseV1 => Some(neoverse(8.0, [4.0, 0.0], false)),
        Design::NeoverseN2 { overcounts } => Some(neoverse(5.0, [1.0, 3.0], overcounts)),
        Design::NeoverseV2 => Some(neoverse(8.0, [1.0, 3.0], false)),
        _ => None,
    }
}

fn share(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole).min(1.0) } else { 0.0 }
}

/// From Ice Lake on, and on E-cores, the hardware sorts the slots itself.
fn intel_direct(has_slots: bool) -> Level {
    let all = ["topdown-retiring", "topdown-bad-spec", "topdown-fe-bound", "topdown-be-bound"]
        .map(Listed);
    let [retiring, bad_speculation, frontend, backend] = all.map(|it| Part::sum([it]));
    let slots = if has_slots { Part::sum([Listed("slots")]) } else { Part::sum(all) };
    Level { slots, retiring, bad_speculation, frontend, backend }
}

fn skylake(smt: bool) -> Level {
    let [retired, issued, bubbles] =
        ["topdown-slots-retired", "topdown-slots-issued", "topdown-fetch-bubbles"].map(Listed);
    let recovery = Input::ListedForThread("topdown-recovery-bubbles");
    let clocks = [
        Coded(&["cpu_clk_unhalted.thread_p"], "event=0x3c"),
        Coded(&["cpu_clk_unhalted.one_thread_active"], "event=0x3c,umask=0x02"),
        Coded(&["cpu_clk_unhalted.ref_xclk"], "event=0x3c,umask=0x01"),
    ];
    let clocks = &clocks[..if smt { 3 } else { 1 }];
    // A thread has all four slots while it has the core to itself, and otherwise two.
    let slots = |n: &[f64]| match n {
        [cycles, alone, reference] => 2.0 * cycles * (1.0 + share(*alone, *reference)),
        _ => 4.0 * n[0],
    };
    Level {
        slots: Part::formula(clocks, slots),
        retiring: Part::sum([retired]),
        bad_speculation: Part::formula([issued, retired, recovery], |n| n[0] - n[1] + 4.0 * n[2]),
        frontend: Part::sum([bubbles]),
        backend: Part::formula([&[bubbles, issued, recovery], clocks].concat(), move |n| {
            slots(&n[3..]) - n[0] - n[1] - 4.0 * n[2]
        }),
    }
}

const ZEN_DISPATCHED: Input = Coded(&["de_src_op_disp.all"], "event=0xaa,umask=0x07");
const ZEN_RETIRED: Input = Coded(&["ex_ret_ops"], "event=0xc1");
const ZEN_NO_OPS: &[&str] = &["de_no_dispatch_per_slot.no_ops_from_frontend"];
const ZEN_BACKEND: Input =
    Coded(&["de_no_dispatch_per_slot.backend_stalls"], "event=0x1a0,umask=0x1e");

/// The slots that the core's other thread took are left out, as they are on Intel.
fn zen() -> Level {
    let frontend = Coded(ZEN_NO_OPS, "event=0x1a0,umask=0x01");
    Level {
        slots: Part::sum([ZEN_DISPATCHED, frontend, ZEN_BACKEND]),
        retiring: Part::sum([ZEN_RETIRED]),
        bad_speculation: Part::formula([ZEN_DISPATCHED, ZEN_RETIRED], |n| n[0] - n[1]),
        frontend: Part::sum([frontend]),
        backend: Part::sum([ZEN_BACKEND]),
    }
}

/// Each mispredicted branch stalls the frontend and the backend for the cycles of `penalty`, which
/// belong to bad speculation.
fn neoverse(width: f64, penalty: [f64; 2], overcounts: bool) -> Level {
    let inputs = [
        "cpu_cycles",
        "stall_slot_frontend",
        "stall_slot_backend",
        "br_mis_pred",
        "op_retired",
        "op_spec",
    ];
    let frontend = move |n: &[f64]| n[1] - if overcounts { n[0] } else { 0.0 };
    let issued = move |n: &[f64]| width * n[0] - frontend(n) - n[2];
    let inputs = inputs.map(Listed);
    Level {
        slots: Part::formula(&inputs[..1], move |n| width * n[0]),
        retiring: Part::formula(inputs, move |n| issued(n) * share(n[4], n[5])),
        bad_speculation: Part::formula(inputs, move |n| {
            issued(n) * (1.0 - share(n[4], n[5])) + (penalty[0] + penalty[1]) * width * n[3]
        }),
        frontend: Part::formula(&inputs[..4], move |n| frontend(n) - penalty[0] * width * n[3]),
        backend: Part::formula(&inputs[..4], move |n| n[2] - penalty[1] * width * n[3]),
    }
}

pub fn slots(core: &Core<'_>) -> Mapped {
    Some(level(core)?.slots)
}

pub fn retiring(core: &Core<'_>) -> Mapped {
    Some(level(core)?.retiring)
}

pub fn bad_speculation(core: &Core<'_>) -> Mapped {
    Some(level(core)?.bad_speculation)
}

pub fn frontend_bound(core: &Core<'_>) -> Mapped {
    Some(level(core)?.frontend)
}

pub fn backend_bound(core: &Core<'_>) -> Mapped {
    Some(level(core)?.backend)
}

// Level 2. Intel's kernel driver lists these from Sapphire Rapids on.

pub fn heavy_operations(core: &Core<'_>) -> Mapped {
    Some(Part::sum([match core.design {
        Design::Zen(4..) => Coded(&["ex_ret_ucode_ops"], "event=0x1c2"),
        _ => Listed("topdown-heavy-ops"),
    }]))
}

pub fn branch_mispredicts(core: &Core<'_>) -> Mapped {
    let restarts = match core.design {
        Design::Zen(4) => Coded(&["resyncs_or_nc_redirects"], "event=0x96"),
        Design::Zen(5) => Coded(&["bp_redirects.resync"], "event=0x9f,umask=0x01"),
        _ => return Some(Part::sum([Listed("topdown-br-mispredict")])),
    };
    let inputs = [ZEN_DISPATCHED, ZEN_RETIRED, Coded(&["ex_ret_brn_misp"], "event=0xc3"), restarts];
    Some(Part::formula(inputs, |n| (n[0] - n[1]) * share(n[2], n[2] + n[3])))
}

pub fn fetch_latency(core: &Core<'_>) -> Mapped {
    // The cycles in which every slot went without.
    let (width, terms) = match core.design {
        Design::Zen(4) => (6.0, "event=0x1a0,umask=0x01,cmask=6"),
        Design::Zen(5) => (8.0, "event=0x1a0,umask=0x01,cmask=8"),
        _ => return Some(Part::sum([Listed("topdown-fetch-lat")])),
    };
    Some(Part::formula([Coded(ZEN_NO_OPS, terms)], move |n| width * n[0]))
}

pub fn memory_bound(core: &Core<'_>) -> Mapped {
    let Design::Zen(4..) = core.design else {
        return Some(Part::sum([Listed("topdown-mem-bound")]));
    };
    let on_loads = Coded(&["ex_no_retire.load_not_complete"], "event=0xd6,umask=0xa2");
    let on_anything = Coded(&["ex_no_retire.not_complete"], "event=0xd6,umask=0x02");
    Some(Part::formula([ZEN_BACKEND, on_loads, on_anything], |n| n[0] * share(n[1], n[2])))
}
