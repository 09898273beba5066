//! From an event as perf writes it to its encoding on this machine.

mod catalog;
mod generic;
mod syntax;
mod sysfs;
mod tracepoints;
mod vendor;

use std::rc::Rc;

pub use catalog::{Catalog, Roots};
pub use generic::descriptions as generic_events;
use perf_event_open_sys::bindings as sys;
pub use syntax::{Spec, parse};
pub use sysfs::{Class, Pmu};

use crate::cpu_model::CpuModel;

/// An event, ready to open.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// Its canonical name, without the mode: aliases and other spellings all resolve to this.
    pub name: String,
    pub origin: Origin,
    /// One for each PMU that has it. Their counts add up.
    pub encodings: Vec<Encoding>,
    /// What to multiply a count by.
    pub scale: f64,
}

/// Who says what an event's name means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// perf, alike on every CPU.
    Generic,
    /// The kernel or the CPU's vendor.
    Named,
    /// Nobody: it is given as numbers, which mean something else on another CPU.
    Raw,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    All,
    User,
    Kernel,
}

impl Mode {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::All => "",
            Self::User => ":u",
            Self::Kernel => ":k",
        }
    }

    pub fn name(self) -> Option<&'static str> {
        match self {
            Self::All => None,
            Self::User => Some("user"),
            Self::Kernel => Some("kernel"),
        }
    }
}

/// What one counter is set to.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    pub pmu: Rc<Pmu>,
    /// The PMU's own type, except for generic events.
    pub attr_type: u32,
    /// `config`, `config1` and `config2`.
    pub config: [u64; 3],
    pub mode: Mode,
}

/// Intel's `slots`. The top-down metrics have the umasks from 0x80 on, and no event number either.
const SLOTS: u64 = 0x0400;

impl Encoding {
    pub(crate) fn raw(pmu: &Rc<Pmu>, config: u64) -> Self {
        let (attr_type, config) = (pmu.pmu_type, [config, 0, 0]);
        Self { pmu: Rc::clone(pmu), attr_type, config, mode: Mode::All }
    }

    /// Stands for another tool's event. Event 0 takes an ordinary counter on every CPU. Many of
    /// Intel's events fit only the first four, and retired loads are among those.
    pub fn spare(pmu: &Rc<Pmu>) -> Self {
        let is_intel =
            matches!(&pmu.model, CpuModel::X86 { vendor, .. } if vendor == "GenuineIntel");
        Self::raw(pmu, if is_intel { 0x81d0 } else { 0 })
    }

    /// Intel's top-down events have a counter of their own.
    pub fn takes_shared_counter(&self) -> bool {
        self.needs_counter() && !self.is_slots() && self.leader().is_none()
    }

    /// Whether it needs a hardware counter, and so may have to take turns with other events.
    pub fn needs_counter(&self) -> bool {
        self.pmu.class == Class::Core
    }

    /// Its number, if it is one of the kernel's software events.
    pub fn software_id(&self) -> Option<u32> {
        self.config[0].try_into().ok().filter(|_| self.pmu.class == Class::Software)
    }

    pub fn is_timer(&self) -> bool {
        matches!(
            self.software_id(),
            Some(sys::PERF_COUNT_SW_CPU_CLOCK | sys::PERF_COUNT_SW_TASK_CLOCK)
        )
    }

    pub fn is_page_fault(&self) -> bool {
        use sys::{PERF_COUNT_SW_PAGE_FAULTS_MAJ as MAJOR, PERF_COUNT_SW_PAGE_FAULTS_MIN as MINOR};
        matches!(self.software_id(), Some(sys::PERF_COUNT_SW_PAGE_FAULTS | MINOR | MAJOR))
    }

    /// The kernel takes `:u` and `:k` for the others too, and then counts all or nothing.
    fn tells_modes_apart(&self) -> bool {
        self.needs_counter() || self.is_page_fault()
    }

    fn code_beside_slots(&self) -> Option<u64> {
        let applies = self.attr_type == self.pmu.pmu_type && self.pmu.alias("slots").is_some();
        applies.then_some(self.config[0] & 0xffff)
    }

    pub fn is_slots(&self) -> bool {
        self.code_beside_slots() == Some(SLOTS)
    }

    /// The event that must lead any group that this one is in.
    pub fn leader(&self) -> Option<Self> {
        let is_metric = self.code_beside_slots()? & 0xf8ff == 0x8000;
        is_metric.then(|| Self { mode: self.mode, ..Self::raw(&self.pmu, SLOTS) })
    }

    /// Whether it also counts what the core's other thread does.
    pub fn counts_sibling(&self) -> bool {
        let any = self.pmu.format("any").filter(|_| self.attr_type == self.pmu.pmu_type);
        any.is_some_and(|(word, mask)| self.config[word] & mask != 0)
    }
}
