//! Puts each counter into one group, and keeps those of a ratio together as far as they fit.

use podpmu_pmu::events::{Class, Encoding};

use super::Machine;

#[derive(Default)]
pub struct Grouping(pub Vec<Vec<Encoding>>);

impl Grouping {
    pub fn group_of(&self, encoding: &Encoding) -> Option<usize> {
        self.0.iter().position(|group| group.contains(encoding))
    }

    /// Places the counters of one ratio. Each unit is one formula's, and is the last to be split.
    /// A counter that does not fit even by itself is left out.
    pub fn place(&mut self, mut units: Vec<Vec<Encoding>>, machine: &mut impl Machine) {
        // Intel's top-down metrics stay apart: BPF cannot read them, nor anything in their group.
        let kind = |unit: &Vec<Encoding>| (unit[0].pmu.clone(), unit[0].takes_shared_counter());
        while let Some(first) = units.first().map(kind) {
            let units: Vec<_> = units.extract_if(.., |unit| kind(unit) == first).collect();
            if first.0.class != Class::Core {
                units.into_iter().flatten().for_each(|it| self.place_free(it));
            } else if !self.join(&units.concat(), machine) {
                let mut chunk = Vec::new();
                for unit in units {
                    if !self.extend(&mut chunk, &unit, machine) {
                        unit.chunks(1).for_each(|one| _ = self.extend(&mut chunk, one, machine));
                    }
                }
            }
        }
    }

    /// Where a PMU's groups must take turns, joins them into groups that each leave one counter
    /// free. Small groups would fill it in every turn, and other tools would never get one.
    pub fn pack(&mut self, machine: &mut impl Machine) {
        let all = self.0.concat();
        let mut packed: Vec<Vec<Encoding>> = Vec::new();
        for group in std::mem::take(&mut self.0) {
            let is_peer = |it: &Encoding| it.pmu == group[0].pmu && it.takes_shared_counter();
            let spare = [Encoding::spare(&group[0].pmu)];
            let everything: Vec<_> =
                all.iter().filter(|it| is_peer(it)).chain(&spare).cloned().collect();
            let may_join = group.iter().all(is_peer) && !machine.fits(&everything);
            let has_room = |bin: &&mut Vec<Encoding>| {
                may_join
                    && bin.iter().all(is_peer)
                    && machine.fits(&[bin, &group[..], &spare].concat())
            };
            match packed.iter_mut().find(has_room) {
                Some(bin) => bin.extend(group),
                None => packed.push(group),
            }
        }
        self.0 = packed;
    }

    /// What needs no hardware counter shares a group, and so a read. A tracepoint has had no
    /// trial, so it stays apart, where its failure harms no other.
    fn place_free(&mut self, encoding: Encoding) {
        let shares = encoding.pmu.class != Class::Tracepoint;
        if self.group_of(&encoding).is_none() {
            match self.0.iter_mut().find(|group| shares && group[0].pmu == encoding.pmu) {
                Some(group) => group.push(encoding),
                None => self.0.push(vec![encoding]),
            }
        }
    }

    /// Adds them to the chunk's group, or else starts a new chunk with them.
    fn extend(
        &mut self,
        chunk: &mut Vec<Encoding>,
        more: &[Encoding],
        machine: &mut impl Machine,
    ) -> bool {
        let options = [[chunk.as_slice(), more].concat(), more.to_vec()];
        options.into_iter().find(|it| self.join(it, machine)).map(|it| *chunk = it).is_some()
    }

    /// Makes one group of these, their leaders and the groups that hold any of them, if that fits.
    fn join(&mut self, encodings: &[Encoding], machine: &mut impl Machine) -> bool {
        let leaders = encodings.iter().filter_map(Encoding::leader);
        let wanted: Vec<_> = leaders.chain(encodings.iter().cloned()).collect();
        let is_touched = |group: &Vec<Encoding>| group.iter().any(|it| wanted.contains(it));
        let mut union: Vec<_> =
            self.0.iter().filter(|it| is_touched(it)).flatten().cloned().collect();
        wanted.iter().for_each(|it| union.extend((!union.contains(it)).then(|| it.clone())));
        if self.0.contains(&union) {
            return true;
        }
        let fits = machine.fits(&union);
        if fits {
            self.0.retain(|group| !is_touched(group));
            self.0.push(union);
        }
        fits
    }
}
