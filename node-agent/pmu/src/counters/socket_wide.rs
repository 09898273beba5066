//! A counter that no cgroup scopes, as a socket's are.

use super::Delta;
use super::scale::Scaler;
use crate::Problem;
use crate::events::Encoding;
use crate::perf::{OpenGroup, Role, Target, explain};

pub struct SocketCounter {
    group: OpenGroup,
    scaler: Scaler,
}

impl SocketCounter {
    /// `cpu` must be one of the PMU's own. Intel's driver would take any, and count twice.
    pub fn open(encoding: &Encoding, cpu: u32) -> Result<Self, Problem> {
        let group = OpenGroup::open([encoding], Target::Cpu(cpu), Role::Flexible);
        Ok(Self { group: group.map_err(|error| explain(&error))?, scaler: Scaler::default() })
    }

    /// Any rate is believed: energy comes in units so small that no core's limit fits.
    pub fn read(&mut self) -> Option<Delta> {
        Some(self.scaler.advance_at_most(*self.group.read().first()?, u64::MAX))
    }
}
