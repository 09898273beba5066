//! The running meter, with what has been read from it. It outlives each meter.

use foldhash::HashMap;

use super::meter::Meter;
use crate::counters::scale::Scaler;
use crate::counters::{Delta, EventId};

#[derive(Default)]
pub struct Tally {
    meter: Option<Meter>,
    /// By zone, then by column, then by slot.
    scalers: Vec<Vec<Vec<Scaler>>>,
    sums: Vec<u64>,
}

impl Tally {
    pub fn meter(&self) -> Option<&Meter> {
        self.meter.as_ref()
    }

    /// Hands each CPU over to the new meter. Counts of events that stay are carried over unread.
    pub fn replace(&mut self, new: Meter) -> libbpf_rs::Result<()> {
        new.take_over(self.meter.as_ref())?;
        let old = self.meter.take();
        let mut carried = old.map(|old| self.carry_from(&old)).unwrap_or_default();
        // A zone that has gone may have unread counts.
        let zones =
            new.cpus.iter().map(|cpu| cpu.zone + 1).max().unwrap_or(1).max(self.scalers.len());
        let mut scalers_of = |zone, event| {
            let mut scalers = carried.remove(&(zone, event)).unwrap_or_default();
            scalers.resize(new.slots as usize, Scaler::default());
            scalers
        };
        self.scalers = (0..zones)
            .map(|zone| new.layout.columns.iter().map(|it| scalers_of(zone, it.event)).collect())
            .collect();
        self.meter = Some(new);
        Ok(())
    }

    fn carry_from(&mut self, old: &Meter) -> HashMap<(usize, EventId), Vec<Scaler>> {
        let mut carried = HashMap::default();
        for (zone, by_column) in self.scalers.iter_mut().enumerate() {
            for slot in 0..old.slots {
                old.sum_rows(slot, zone, &mut self.sums);
                for (column, scalers) in old.layout.columns.iter().zip(by_column.iter_mut()) {
                    scalers[slot as usize].restart_after(column.reading(&self.sums));
                }
            }
            let keys = old.layout.columns.iter().map(|column| (zone, column.event));
            carried.extend(keys.zip(by_column.drain(..)));
        }
        carried
    }

    /// Gives each event's difference in a slot. After its `last` read the slot owes nothing.
    pub fn read(&mut self, slot: u32, last: bool, mut each: impl FnMut(EventId, Delta)) {
        let Some(meter) = &self.meter else { return };
        for (zone, by_column) in self.scalers.iter_mut().enumerate() {
            meter.sum_rows(slot, zone, &mut self.sums);
            for (column, scalers) in meter.layout.columns.iter().zip(by_column) {
                let (scaler, reading) = (&mut scalers[slot as usize], column.reading(&self.sums));
                each(column.event, Delta { zone, ..scaler.advance(reading) });
                if last {
                    scaler.skip_to(reading);
                }
            }
        }
    }
}
