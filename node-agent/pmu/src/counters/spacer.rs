//! Leaves other tools a turn at a PMU that the plan would fill.
//!
//! The kernel serves events that are open on a CPU before those that follow a task, as
//! `perf stat COMMAND`'s do, so a full PMU would starve those for good. The planner packs groups
//! so that a counter stays free. Where their sizes add up to a full PMU all the same, a spacer of
//! one event joins the rotation and breaks that sum.

use std::collections::BTreeMap;

use super::Group;
use super::trial::fits;
use crate::cpus::Cpu;
use crate::events::Encoding;
use crate::perf::{OpenGroup, Role, Target};

pub(super) fn open<'a>(groups: impl Iterator<Item = &'a Group>, cpus: &[Cpu]) -> Vec<OpenGroup> {
    let mut by_pmu: BTreeMap<_, Vec<Vec<_>>> = BTreeMap::new();
    for group in groups.filter(|group| group.iter().any(|it| it.encoding.takes_shared_counter())) {
        let encodings = group.iter().map(|it| it.encoding.clone()).collect();
        by_pmu.entry(group[0].encoding.pmu.pmu_type).or_default().push(encodings);
    }
    let mut spacers = Vec::new();
    for groups in by_pmu.into_values() {
        let spare = Encoding::spare(&groups[0][0].pmu);
        if !leaves_room(&groups, &spare, |it| fits(it, cpus)) {
            let open = |cpu: &Cpu| OpenGroup::open([&spare], Target::Cpu(cpu.id), Role::Flexible);
            spacers.extend(cpus.iter().filter(|cpu| spare.pmu.covers(cpu.id)).flat_map(open));
        }
    }
    spacers
}

/// Whether a counter is free always, or during the turn of some group that runs by itself.
fn leaves_room<T: Clone + PartialEq>(
    groups: &[Vec<T>],
    spare: &T,
    fits: impl Fn(&[T]) -> bool,
) -> bool {
    let both_fit = |a: &[T], b: &[T]| fits(&[a, b].concat());
    let runs_alone =
        |group: &Vec<T>| groups.iter().all(|other| other == group || !both_fit(group, other));
    let spare = std::slice::from_ref(spare);
    both_fit(&groups.concat(), spare)
        || groups.iter().any(|it| both_fit(it, spare) && runs_alone(it))
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_groups_that_can_fill_the_pmu_in_every_turn_need_a_spacer() {
        let on_six = |sizes: &[usize]| {
            let groups = Vec::from_iter(sizes.iter().enumerate().map(|(id, &size)| vec![id; size]));
            super::leaves_room(&groups, &99, |it| it.len() <= 6)
        };
        assert_eq!(
            [&[2, 2][..], &[5, 5, 4], &[5, 1], &[6], &[3, 3, 3]].map(on_six),
            [true, true, false, false, false]
        );
    }
}
