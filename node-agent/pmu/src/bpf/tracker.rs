//! Loads `tracker.bpf.c`, and speaks to its maps.

use std::cell::RefCell;
use std::ffi::{CStr, OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::rc::Rc;

use libbpf_rs::skel::{OpenSkel, SkelBuilder};
use libbpf_rs::{Link, MapCore, MapFlags, MapHandle, RingBuffer, RingBufferBuilder};

use crate::cgroup::{CgroupId, Version};

#[allow(clippy::all, clippy::restriction)]
mod skeleton {
    include!(concat!(env!("OUT_DIR"), "/tracker.skel.rs"));
}

/// The most cgroups that can be known, not counting those inside containers.
pub const MAX_CGROUPS: u32 = 16_384;
/// How many cgroups can be created, and counted whole, before the agent next runs.
pub const SPARE_SLOTS: u32 = 1024;

/// `struct owner`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Owner {
    pub slot: u32,
    pub leaf: bool,
    pub tier: usize,
}

impl Owner {
    pub fn store(self, id: CgroupId, owners: &MapHandle) -> libbpf_rs::Result<()> {
        let value = u64::from(self.slot) | u64::from(self.leaf) << 32 | (self.tier as u64) << 48;
        owners.update(&id.to_le_bytes(), &value.to_le_bytes(), MapFlags::ANY)
    }
}

/// `struct notice`.
pub enum Notice {
    Created {
        id: CgroupId,
        parent: CgroupId,
        name: OsString,
        slot: u32,
        born: Option<u64>,
    },
    Removed(CgroupId),
    /// A task was moved. It may be running on this CPU, or on any.
    Moved {
        cpu: Option<u32>,
        into: CgroupId,
    },
}

impl Notice {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let word = |index: usize| bytes.as_chunks().0.get(index).copied().map(u64::from_le_bytes);
        let (kind, number, id) = (word(0)? as u32, (word(0)? >> 32) as u32, word(1)?);
        Some(match kind {
            0 => {
                let name = CStr::from_bytes_until_nul(bytes.get(32..)?).ok()?;
                let name = OsStr::from_bytes(name.to_bytes()).to_owned();
                Self::Created {
                    id,
                    parent: word(2)?,
                    name,
                    slot: number,
                    born: word(3).filter(|&it| it != 0),
                }
            }
            1 => Self::Removed(id),
            _ => Self::Moved { cpu: (number != u32::MAX).then_some(number), into: id },
        })
    }
}

pub struct Tracker {
    _links: [Link; 3],
    ring: RingBuffer<'static>,
    ring_map: MapHandle,
    received: Rc<RefCell<Vec<Notice>>>,
    owners: MapHandle,
    spare_slots: MapHandle,
    overflow: MapHandle,
}

impl Tracker {
    pub fn load(version: Version) -> libbpf_rs::Result<Self> {
        let mut storage = MaybeUninit::uninit();
        let mut open = skeleton::TrackerSkelBuilder::default().open(&mut storage)?;
        open.maps.owners.set_max_entries(MAX_CGROUPS)?;
        open.maps.spare_slots.set_max_entries(SPARE_SLOTS)?;
        if let Some(constants) = open.maps.rodata_data.as_deref_mut() {
            constants.cgroup_v1 = (version == Version::V1).into();
        }
        let loaded = open.load()?;

        let received = Rc::new(RefCell::new(Vec::new()));
        let inbox = Rc::clone(&received);
        let ring_map = MapHandle::try_from(&loaded.maps.notices)?;
        let mut ring = RingBufferBuilder::new();
        ring.add(&ring_map, move |bytes| {
            inbox.borrow_mut().extend(Notice::parse(bytes));
            0
        })?;
        let programs = &loaded.progs;
        Ok(Self {
            _links: [
                programs.on_rmdir.attach()?,
                programs.on_mkdir.attach()?,
                programs.on_move.attach()?,
            ],
            ring: ring.build()?,
            ring_map,
            received,
            owners: MapHandle::try_from(&loaded.maps.owners)?,
            spare_slots: MapHandle::try_from(&loaded.maps.spare_slots)?,
            overflow: MapHandle::try_from(&loaded.maps.overflow)?,
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.ring_map.as_fd()
    }

    pub fn owners(&self) -> BorrowedFd<'_> {
        self.owners.as_fd()
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.ring.consume_raw();
        self.received.take()
    }

    /// Whether notices were lost since the last call.
    pub fn take_overflow(&self) -> bool {
        let (zero, mut flag) = ([0; 4], [0; 4]);
        let lost =
            self.overflow.lookup_into(&zero, &mut flag, MapFlags::ANY).is_err() || flag != zero;
        if lost {
            self.overflow.update(&zero, &zero, MapFlags::ANY).ok();
        }
        lost
    }

    pub fn set_owner(&self, id: CgroupId, owner: Owner) -> libbpf_rs::Result<()> {
        owner.store(id, &self.owners)
    }

    pub fn remove_owner(&self, id: CgroupId) {
        // It is absent if the map was full when the cgroup was made.
        self.owners.delete(&id.to_le_bytes()).ok();
    }

    pub fn offer_slot(&self, slot: u32) -> libbpf_rs::Result<()> {
        self.spare_slots.update(&[], &slot.to_le_bytes(), MapFlags::ANY)
    }
}
