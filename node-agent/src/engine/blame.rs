//! Puts names to those who had the CPU, and books each wait to the workload that had it.

use std::rc::Rc;

use foldhash::HashMap;
use podpmu_pmu::cgroup::{CgroupId, ROOT_ID};

use super::Engine;
use super::workloads::Origin;
use crate::sources::contention::{Entry, Holder, Neighbour};

impl Engine {
    pub(super) fn read_waits(&mut self) {
        let reading = self.contention.read();
        let (weight, now) = (self.contention.weight, self.contention.exposure());
        for (cgroup, delays) in &reading.delays {
            self.workloads
                .of_cgroup_mut(*cgroup)
                .into_iter()
                .for_each(|it| it.add_wait(Entry::Delays(delays), weight, now));
        }
        let mut holders = HashMap::default();
        for (waiter, holder, nanos) in reading.pairs {
            let origins =
                [waiter, holder].map(|it| self.workloads.of_cgroup(it).map(|it| &it.origin));
            let is_own = waiter == holder
                || matches!(origins, [Some(Origin::Container { pod: a, .. }), Some(Origin::Container { pod: b, .. })] if a == b);
            let holder = if is_own {
                &Holder::Own
            } else {
                holders.entry(holder).or_insert_with(|| self.holder(holder))
            };
            self.workloads
                .of_cgroup_mut(waiter)
                .into_iter()
                .for_each(|it| it.add_wait(Entry::Held(holder, nanos), weight, now));
        }
    }

    fn holder(&self, cgroup: CgroupId) -> Holder {
        let named = |it| Holder::Neighbour(Rc::new(it));
        match (self.workloads.of_cgroup(cgroup).map(|it| &it.origin), &self.pods) {
            (Some(Origin::Container { pod, .. }), Some(pods)) => match pods.get(pod) {
                Some(pod) if !pod.excluded => named(Neighbour {
                    namespace: pod.namespace.clone(),
                    name: pod.name.clone(),
                    uid: pod.uid.clone(),
                    cgroup: String::new(),
                }),
                _ => Holder::Rest,
            },
            (Some(Origin::Container { pod, .. }), None) => {
                named(Neighbour { uid: pod.clone(), ..Neighbour::default() })
            }
            (Some(Origin::Cgroup(path)), _) => {
                named(Neighbour { cgroup: path.to_string_lossy().into(), ..Neighbour::default() })
            }
            (None, _) if cgroup == ROOT_ID || self.source.counters.cgroups().contains(cgroup) => {
                Holder::System
            }
            (None, _) => Holder::Rest,
        }
    }
}
