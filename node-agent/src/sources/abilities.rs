//! What a policy could get on this machine.

use podpmu_crds::{Abilities, AgentConfigSpec, LoadLatency, Marker, Region, Sampling};
use podpmu_pmu::counters::Backend;
use podpmu_pmu::events::Catalog;
use podpmu_pmu::topology::Topology;

use super::Settings;
use super::counters::try_plan;
use super::rdt::Rdt;
use super::uncore::{self, Uncore, probes};
use crate::plan::sets::SETS;
use crate::plan::{Rule, Wants, sampling};

/// Opens an uncore set by itself, until the result is dropped.
pub fn try_uncore(set: &str, settings: &Settings, topology: &Topology) -> Uncore {
    let rule =
        Rule::everywhere(AgentConfigSpec { uncore_sets: vec![set.into()], ..Default::default() });
    let mut uncore = Uncore::default();
    uncore.apply(&[rule], &settings.roots, topology, uncore::open);
    uncore
}

/// Each field of a policy that profiles, with a rule that has only that.
pub fn profiling_rules() -> [(&'static str, Rule); 3] {
    let (spec, marker) =
        (AgentConfigSpec::default, |symbol: &str| Marker { symbol: symbol.into(), binary: None });
    let region = Region {
        name: "any".into(),
        start: marker("start"),
        end: marker("end"),
        ..Region::default()
    };
    [
        ("sampling", AgentConfigSpec { sampling: vec![Sampling::default()], ..spec() }),
        ("loadLatency", AgentConfigSpec { load_latency: Some(LoadLatency::default()), ..spec() }),
        ("regions", AgentConfigSpec { regions: vec![region], ..spec() }),
    ]
    .map(|(field, spec)| (field, Rule::everywhere(spec)))
}

/// By what the kernel lists: trying each would load a BPF program and read the kernel's symbols
/// at every agent's start.
fn profiling(catalog: &Catalog, settings: &Settings) -> Vec<String> {
    let has_markers =
        settings.backend != Some(Backend::Cgroup) && catalog.instances("uprobe").next().is_some();
    let is_served = |(_, rule): &(&str, Rule)| {
        let grants = sampling::plan(std::slice::from_ref(rule), catalog, |it| Ok(it.into()));
        if rule.samples() { !grants[0].views.is_empty() } else { has_markers }
    };
    profiling_rules().into_iter().filter(is_served).map(|it| it.0.into()).collect()
}

pub fn find(settings: &Settings, may_profile: bool) -> Abilities {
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
    if may_profile {
        abilities.profiling = profiling(&catalog, settings);
    }
    let topology = Topology::read(&settings.roots.sys);
    let opened =
        probes::SETS.into_iter().filter(|set| try_uncore(set, settings, &topology).is_counting());
    Abilities { uncore_sets: opened.map(Into::into).collect(), ..abilities }
}
