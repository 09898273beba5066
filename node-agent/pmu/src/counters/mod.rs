//! Counts events in cgroups, through whichever back end serves each group of events.
//!
//! The caller's loop is: [`Counters::changes`], [`Counters::select`] and [`Counters::set_plan`] as
//! needed, [`Counters::commit`], and then [`Counters::read`]. A cgroup's counts include those of
//! its descendants. One that has vanished keeps its last counts until it is deselected.

mod per_cgroup;
pub(crate) mod scale;
mod shared;
mod socket_wide;
mod spacer;
pub mod trial;

use std::fmt;
use std::os::fd::BorrowedFd;
use std::rc::Rc;

use foldhash::HashMap;
pub use scale::Delta;
pub use shared::TIERS;
pub use socket_wide::SocketCounter;

use self::per_cgroup::PerCgroup;
use self::shared::Bpf;
use crate::bpf::Cost;
use crate::cgroup::{CgroupId, Change, DirectoryWatch, Hierarchy, IsLeaf, Tree};
use crate::cpus::Cpu;
use crate::events::Encoding;
use crate::perf::OpenGroup;
use crate::regions::RegionMeter;
use crate::waits::WaitMeter;
use crate::{Problem, Reason, privileges};

/// The most events that a plan may have.
pub const MAX_EVENTS: usize = 64;
/// Kept back from the cgroup back end, for sockets, BPF objects and files.
const RESERVED_DESCRIPTORS: usize = 128;

/// The caller's number for an event. It must stay the same from plan to plan.
pub type EventId = u32;

#[derive(Clone, Debug, PartialEq)]
pub struct Counter {
    pub id: EventId,
    pub encoding: Encoding,
}

/// Events of one PMU that are scheduled together, so that their ratios hold under multiplexing.
pub type Group = Vec<Counter>;

pub trait Sink: FnMut(CgroupId, EventId, Delta) {}
impl<F: FnMut(CgroupId, EventId, Delta)> Sink for F {}

/// The tier of each event, below [`TIERS`]. Lower ones are counted for more of the time.
pub type Tiers = std::collections::BTreeMap<EventId, usize>;

struct Selected {
    events: Rc<[EventId]>,
    tier: usize,
}

type Selection = HashMap<CgroupId, Selected>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    Bpf,
    Cgroup,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Bpf { "bpf" } else { "cgroup" })
    }
}

/// Where a group ended up.
#[derive(Clone, Debug, PartialEq)]
pub enum Placement {
    Bpf,
    Cgroup { why: Problem },
    Refused(Problem),
}

enum Watch {
    Bpf(Box<Bpf>),
    Inotify { watch: DirectoryWatch, why: Problem },
}

pub struct Counters {
    tree: Tree,
    watch: Watch,
    per_cgroup: PerCgroup,
    spacers: Vec<OpenGroup>,
    selection: Selection,
    forced: Option<Backend>,
    descriptor_limit: usize,
    uncommitted: bool,
}

impl Counters {
    /// Starts to follow the cgroups. Unless a back end is `forced`, BPF is tried first.
    pub fn start(
        hierarchy: &Hierarchy,
        forced: Option<Backend>,
        is_leaf: IsLeaf,
    ) -> Result<Self, Problem> {
        let mut tree = Tree::new(hierarchy, is_leaf)?;
        let bpf = match forced {
            Some(Backend::Cgroup) => Err(Problem::new(
                Reason::BpfUnavailable,
                "the cgroup back end was asked for",
                "The back end auto costs less, and counts short-lived containers whole.",
            )),
            _ => Bpf::start(hierarchy.version, &mut tree),
        };
        let watch = match bpf {
            Ok(bpf) => Watch::Bpf(Box::new(bpf)),
            Err(why) if forced == Some(Backend::Bpf) => return Err(why),
            Err(why) => Watch::Inotify { watch: DirectoryWatch::start(&mut tree)?, why },
        };
        Ok(Self {
            tree,
            watch,
            per_cgroup: PerCgroup::default(),
            spacers: Vec::new(),
            selection: Selection::default(),
            forced,
            descriptor_limit: privileges::raise_descriptor_limit(),
            uncommitted: true,
        })
    }

    /// The back end that each group tries first.
    pub fn backend(&self) -> Backend {
        if matches!(self.watch, Watch::Bpf(_)) { Backend::Bpf } else { Backend::Cgroup }
    }

    /// Becomes readable when it is time to call [`Self::changes`].
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        match &self.watch {
            Watch::Bpf(bpf) => bpf.descriptor(),
            Watch::Inotify { watch, .. } => watch.descriptor(),
        }
    }

    /// The cgroups that have come and gone, in order. The first call gives all that exist.
    pub fn changes(&mut self) -> Vec<Change> {
        self.uncommitted |= match &mut self.watch {
            Watch::Bpf(bpf) => bpf.update(&mut self.tree),
            Watch::Inotify { watch, .. } => {
                watch.update(&mut self.tree);
                false
            }
        };
        let changes = self.tree.take_changes();
        self.uncommitted |= !changes.is_empty();
        changes
    }

    /// Sets the events to count in a cgroup; none deselects it. A read may bring others too.
    pub fn select(&mut self, id: CgroupId, events: Rc<[EventId]>, tier: usize) {
        self.uncommitted = true;
        if events.is_empty() {
            self.selection.remove(&id);
        } else {
            self.selection.insert(id, Selected { events, tier });
        }
    }

    /// Replaces the groups, and says where each is counted. Events that stay lose no counts.
    pub fn set_plan(&mut self, groups: &[Group], tiers: &Tiers, cpus: &[Cpu]) -> Vec<Placement> {
        self.uncommitted = true;
        let by_bpf = match &mut self.watch {
            Watch::Bpf(bpf) => bpf.set_plan(groups, tiers, cpus),
            Watch::Inotify { why, .. } => vec![Err(why.clone()); groups.len()],
        };
        let place = |result| match result {
            Ok(()) => Placement::Bpf,
            Err(why) if self.forced == Some(Backend::Bpf) => Placement::Refused(why),
            Err(why) => Placement::Cgroup { why },
        };
        let placements: Vec<_> = by_bpf.into_iter().map(place).collect();
        let counted =
            groups.iter().zip(&placements).filter(|it| !matches!(it.1, Placement::Refused(_)));
        self.spacers = spacer::open(counted.map(|it| it.0), cpus);
        let (mut rest, mut held) = (Vec::new(), RESERVED_DESCRIPTORS + self.spacers.len());
        for (group, placement) in groups.iter().zip(&placements) {
            match placement {
                Placement::Bpf => held += group.len() * cpus.len(),
                Placement::Cgroup { .. } => rest.push(group.clone()),
                Placement::Refused(_) => {}
            }
        }
        self.per_cgroup.set_plan(rest, cpus, self.descriptor_limit.saturating_sub(held));
        placements
    }

    /// Makes the kernel follow the selection and the plan. Says whether more or fewer are refused.
    pub fn commit(&mut self) -> bool {
        let before = self.refusals();
        if std::mem::take(&mut self.uncommitted) {
            if let Watch::Bpf(bpf) = &mut self.watch {
                bpf.commit(&self.tree, &self.selection);
            }
            self.per_cgroup.commit(&self.tree, &self.selection);
        }
        self.refusals() != before
    }

    fn refusals(&self) -> usize {
        self.per_cgroup.refusals()
            + if let Watch::Bpf(bpf) = &self.watch { bpf.refusals() } else { 0 }
    }

    /// Gives the differences since the last read, for at least the `wanted` cgroups. An event
    /// that is not counted in a cgroup gives nothing, never a zero.
    pub fn read(&mut self, wanted: impl Fn(CgroupId) -> bool, mut sink: impl Sink) {
        if let Watch::Bpf(bpf) = &mut self.watch {
            bpf.read(&self.selection, &wanted, &mut sink);
        }
        self.per_cgroup.read(&wanted, &mut sink);
        // Descriptors may have come free.
        self.uncommitted |= self.per_cgroup.refusals() > 0;
    }

    /// From now on the bpf back end counts only the tiers below the level, and scales them up.
    /// Unless it `may_detach`, which interrupts every CPU, level 0 still costs a little.
    pub fn set_level(&mut self, level: usize, may_detach: bool) {
        if let Watch::Bpf(bpf) = &mut self.watch {
            bpf.set_level(level, may_detach);
        }
    }

    /// What the bpf back end has taken in the kernel since the last call, if it counts anything.
    pub fn take_cost(&mut self) -> Option<Cost> {
        match &mut self.watch {
            Watch::Bpf(bpf) => bpf.take_cost(),
            Watch::Inotify { .. } => None,
        }
    }

    /// Why a selected cgroup is not counted, or only in part.
    pub fn refusal(&self, id: CgroupId) -> Option<&Problem> {
        let by_bpf = match &self.watch {
            Watch::Bpf(bpf) => bpf.refusal(id),
            Watch::Inotify { .. } => None,
        };
        by_bpf.or_else(|| self.per_cgroup.refusal(id))
    }

    /// Why new cgroups may be found late.
    pub fn watch_problem(&self) -> Option<&Problem> {
        match &self.watch {
            Watch::Bpf(bpf) => bpf.scan_problem.as_ref(),
            Watch::Inotify { watch, .. } => watch.problem.as_ref(),
        }
    }

    /// A meter for so many regions, on the groups that have a `wanted` event and are counted by
    /// BPF. It takes no counter of its own. One that is `running` is kept if it still fits.
    pub fn region_meter(
        &self,
        regions: usize,
        wanted: &[EventId],
        running: Option<RegionMeter>,
    ) -> Result<RegionMeter, Problem> {
        match &self.watch {
            Watch::Bpf(bpf) => bpf.region_meter(regions, wanted, running),
            Watch::Inotify { why, .. } => Err(why.clone()),
        }
    }

    /// A meter for the time that threads wait for these CPUs.
    pub fn wait_meter(&self, cpus: &[Cpu]) -> Result<WaitMeter, Problem> {
        match &self.watch {
            Watch::Bpf(bpf) => bpf.wait_meter(cpus),
            Watch::Inotify { why, .. } => Err(why.clone()),
        }
    }

    /// Why nothing that needs BPF can be measured.
    pub fn without_bpf(&self) -> Option<&Problem> {
        match &self.watch {
            Watch::Bpf(_) => None,
            Watch::Inotify { why, .. } => Some(why),
        }
    }

    pub fn cgroups(&self) -> &Tree {
        &self.tree
    }

    /// The cgroups that a task has been moved into, as far as the bpf back end has seen.
    pub fn take_entered(&mut self) -> Vec<CgroupId> {
        match &mut self.watch {
            Watch::Bpf(bpf) => std::mem::take(&mut bpf.entered),
            Watch::Inotify { .. } => Vec::new(),
        }
    }
}
