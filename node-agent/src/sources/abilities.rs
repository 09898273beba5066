//! What a policy could get on this machine.

use podpmu_crds::{Abilities, AgentConfigSpec};
use podpmu_pmu::events::Catalog;
use podpmu_pmu::topology::Topology;

use super::Settings;
use super::counters::try_plan;
use super::rdt::Rdt;
use super::uncore::{self, Uncore, probes};
use crate::plan::sets::SETS;
use crate::plan::{Rule, Wants};

/// Opens an uncore set by itself, until the result is dropped.
pub fn try_uncore(set: &str, settings: &Settings, topology: &Topology) -> Uncore {
    let rule =
        Rule::everywhere(AgentConfigSpec { uncore_sets: vec![set.into()], ..Default::default() });
    let mut uncore = Uncore::default();
    uncore.apply(&[rule], &settings.roots, topology, uncore::open);
    uncore
}

pub fn find(settings: &Settings) -> Abilities {
    let (catalog, mut abilities) = (Catalog::read(&settings.roots), Abilities::default());
    for set in SETS {
        let plan = try_plan(Rule::of_set(set.name), &catalog, settings);
        abilities.hardware_pmu |= plan.counters().any(|it| it.encoding.needs_counter());
        if plan.grants[0].gaps.is_empty() {
            abilities.sets.push(set.name.into());
        } else if !plan.series.is_empty() {
            abilities.partial_sets.push(set.name.into());
        }
    }
    let rdt = Rdt::new(settings.resctrl.clone());
    for (field, wants) in [
        ("cacheOccupancy", Wants { occupancy: true, ..Wants::default() }),
        ("memoryBandwidth", Wants { bandwidth: true, ..Wants::default() }),
    ] {
        abilities.rdt.extend(rdt.gaps(wants).is_empty().then(|| field.into()));
    }
    let topology = Topology::read(&settings.roots.sys);
    let opened =
        probes::SETS.into_iter().filter(|set| try_uncore(set, settings, &topology).is_counting());
    Abilities { uncore_sets: opened.map(Into::into).collect(), ..abilities }
}
