//! The running meter, with what has been read from it. It outlives each meter.

use foldhash::HashMap;

use super::drag::{Activity, Drag};
use super::meter::Meter;
use super::thinning::Moment;
use crate::bpf::layout::{CLOCK, SWITCHES};
use crate::counters::scale::Scaler;
use crate::counters::{Delta, EventId};

#[derive(Default)]
pub struct Tally {
    pub meter: Option<Meter>,
    zones: Vec<Zone>,
    row: Vec<u64>,
}

#[derive(Default)]
struct Zone {
    /// By column, then by slot.
    scalers: Vec<Vec<Scaler>>,
    /// Each slot's CPU time and switches at its last read.
    paces: Vec<[u64; 2]>,
}

/// What [`Tally::read`] needs to know of a slot.
pub struct Read<'a> {
    pub slot: u32,
    /// After this the slot owes nothing.
    pub is_last: bool,
    pub tier: usize,
    pub spans: Moment,
    pub drag: &'a Drag,
}

impl Tally {
    /// Hands each CPU over to the new meter. Counts of events that stay are carried over unread.
    pub fn replace(&mut self, new: Meter, level: usize) -> libbpf_rs::Result<()> {
        new.take_over(self.meter.as_ref(), level)?;
        let old = self.meter.take();
        let mut carried = old.map(|old| self.carry_from(&old)).unwrap_or_default();
        // A zone that has gone may have unread counts.
        self.zones.resize_with(new.zones.max(self.zones.len()), Zone::default);
        for (number, zone) in self.zones.iter_mut().enumerate() {
            let columns = new.layout.columns.iter();
            zone.scalers =
                columns.map(|it| carried.remove(&(number, it.event)).unwrap_or_default()).collect();
            zone.scalers.iter_mut().for_each(|it| it.resize(new.slots as usize, Scaler::default()));
            zone.paces = vec![[0; 2]; new.slots as usize];
        }
        self.meter = Some(new);
        Ok(())
    }

    fn carry_from(&mut self, old: &Meter) -> HashMap<(usize, EventId), Vec<Scaler>> {
        let mut carried = HashMap::default();
        for (number, zone) in self.zones.iter_mut().enumerate() {
            for slot in 0..old.slots {
                old.read_row(slot, number, &mut self.row);
                for (column, scalers) in old.layout.columns.iter().zip(&mut zone.scalers) {
                    scalers[slot as usize].restart_after(column.reading(&self.row));
                }
            }
            let keys = old.layout.columns.iter().map(|column| (number, column.event));
            carried.extend(keys.zip(zone.scalers.drain(..)));
        }
        carried
    }

    /// Gives each event's difference in a slot.
    pub fn read(&mut self, read: &Read<'_>, mut each: impl FnMut(EventId, Delta)) {
        let (Some(meter), slot) = (&self.meter, read.slot as usize) else { return };
        for (number, zone) in self.zones.iter_mut().enumerate() {
            meter.read_row(read.slot, number, &mut self.row);
            let now = [self.row[CLOCK], self.row[SWITCHES]];
            let before = std::mem::replace(&mut zone.paces[slot], now);
            let [cpu_nanos, switches] = [0, 1].map(|at| now[at].wrapping_sub(before[at]));
            for (column, scalers) in meter.layout.columns.iter().zip(&mut zone.scalers) {
                let (scaler, reading) = (&mut scalers[slot], column.reading(&self.row));
                let delta = Delta { zone: number, ..scaler.advance(reading) };
                let drag = |wall_nanos| match column.includes_meter {
                    true => 0.0,
                    false => read.drag.on(
                        column.tier.max(read.tier),
                        Activity { switches, cpu_nanos, wall_nanos },
                    ),
                };
                each(column.event, read.spans[column.tier].extend(delta, column.is_timed(), drag));
                if read.is_last {
                    scaler.skip_to(reading);
                }
            }
        }
    }
}
