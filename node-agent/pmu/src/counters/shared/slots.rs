//! Who holds which row of the meter.
//!
//! A slot goes from free, perhaps through the kernel's queue of spares, to held, to retired. It
//! is free again only after a flush and a last read, so no count can reach its next holder.

use super::thinning::{Exposure, Moment};
use crate::cgroup::CgroupId;

#[derive(Default)]
pub struct Slot {
    /// The cgroups that its counts belong to: the holder and its ancestors.
    pub lineage: Vec<CgroupId>,
    pub exposure: Exposure,
    /// Whether its next read is its last.
    pub retired: bool,
}

pub struct Slots {
    /// Slot 0 means "not counted", and is never handed out.
    slots: Vec<Slot>,
    free: Vec<u32>,
}

impl Slots {
    pub fn new() -> Self {
        Self { slots: vec![Slot::default()], free: Vec::new() }
    }

    pub fn capacity(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn free_count(&self) -> u32 {
        self.free.len() as u32
    }

    pub fn grow_to(&mut self, capacity: u32) {
        self.free.splice(..0, (self.capacity()..capacity).rev());
        self.slots.resize_with(capacity as usize, Slot::default);
    }

    pub fn take(&mut self) -> Option<u32> {
        self.free.pop()
    }

    fn get(&mut self, slot: u32) -> Option<&mut Slot> {
        self.slots.get_mut(slot as usize).filter(|_| slot != 0)
    }

    pub fn assign(&mut self, slot: u32, lineage: Vec<CgroupId>, tier: usize, now: &Moment) {
        if let Some(slot) = self.get(slot) {
            slot.lineage = lineage;
            slot.exposure.start(tier, now);
        }
    }

    pub fn retire(&mut self, slot: u32, now: &Moment) {
        if let Some(slot) = self.get(slot) {
            slot.retired = true;
            slot.exposure.stop(now);
        }
    }

    /// Retires a slot whose unread counts nobody wants.
    pub fn discard(&mut self, slot: u32) {
        self.get(slot).into_iter().for_each(|it| *it = Slot { retired: true, ..Slot::default() });
    }

    pub fn lineage(&self, slot: u32) -> &[CgroupId] {
        self.slots.get(slot as usize).map_or(&[], |slot| &slot.lineage)
    }

    /// Calls `read` with each slot in use.
    pub fn visit(&mut self, mut read: impl FnMut(u32, &mut Slot)) {
        for (number, slot) in (0..).zip(&mut self.slots) {
            if slot.retired || !slot.lineage.is_empty() {
                read(number, slot);
            }
            if slot.retired {
                *slot = Slot::default();
                self.free.push(number);
            }
        }
    }
}
