//! What a policy could get on this machine.

use podpmu_crds::checks::Check;
use podpmu_crds::{Abilities, AgentConfigSpec, LoadLatency, Marker, Region, Sampling};
use podpmu_pmu::events::Catalog;
use podpmu_pmu::resctrl::Resctrl;
use podpmu_pmu::topology::Topology;
use podpmu_pmu::{Problem, Reason};

use super::Settings;
use super::counters::{CounterSource, try_plan};
use super::profiling::switched_off;
use super::rdt::Rdt;
use super::uncore::{self, Uncore, probes};
use crate::plan::sampling::Measure;
use crate::plan::sets::SETS;
use crate::plan::{Rule, Wants, gap, sampling};

pub fn failed(name: &str, problem: &Problem) -> Check {
    Check::new(name, String::new(), vec![gap(problem, None)])
}

pub fn check_rdt(settings: &Settings) -> Check {
    match Resctrl::open(&settings.resctrl) {
        Ok(fs) => {
            let features = Vec::from_iter(fs.features.iter().map(|it| it.file())).join(", ");
            let detail =
                format!("{features}; {} RMIDs, {} cache domains", fs.rmids, fs.domains.len());
            Check::new("rdt", detail, Vec::new())
        }
        Err(problem) => failed("rdt", &problem),
    }
}

/// Opens each uncore set by itself for a moment.
pub fn check_uncore(settings: &Settings) -> [(&'static str, Check); 3] {
    let topology = Topology::read(&settings.roots.sys);
    probes::SETS.map(|set| {
        let spec = AgentConfigSpec { uncore_sets: vec![set.into()], ..Default::default() };
        let mut uncore = Uncore::default();
        uncore.apply(&[Rule::everywhere(spec)], &settings.roots, &topology, uncore::open);
        let detail = if uncore.is_counting() { "opens" } else { "" };
        (set, Check::new(&format!("uncore {set}"), detail.into(), uncore.gaps(0)))
    })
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
fn check_profiling(
    field: &str,
    rule: Rule,
    catalog: &Catalog,
    has_pmu: bool,
    without_bpf: Option<&Problem>,
) -> Check {
    if rule.samples() {
        let open = |it: Measure| match has_pmu || it.is_timer() || it.is_latency() {
            true => Ok(it.into()),
            false => Err(Problem::no_hardware_pmu()),
        };
        let grant = sampling::plan(&[rule], catalog, open).remove(0);
        let events = Vec::from_iter(grant.views.iter().map(|it| it.measure.name.label()));
        return Check::new(field, events.join(", "), grant.gaps);
    }
    match without_bpf {
        Some(problem) => failed(field, problem),
        None if catalog.instances("uprobe").next().is_some() => {
            Check::new(field, "uprobes".into(), Vec::new())
        }
        None => {
            let remedy = "Use a kernel with CONFIG_UPROBE_EVENTS.";
            failed(
                field,
                &Problem::new(Reason::UnsupportedEvent, "this kernel has no uprobes", remedy),
            )
        }
    }
}

/// Call it before the counters have a plan. The checks say why the rest is not possible.
pub fn find(source: &CounterSource, may_profile: bool) -> (Abilities, Vec<Check>) {
    let (settings, without_bpf) = (&source.settings, source.counters.without_bpf());
    let (catalog, mut abilities) = (Catalog::read(&settings.roots), Abilities::default());
    let by_bpf = |name: &str| match without_bpf {
        Some(problem) => failed(name, problem),
        None => Check::new(name, String::new(), Vec::new()),
    };
    let mut checks = vec![by_bpf("bpf back end")];
    for set in SETS {
        let (rule, name) = (Rule::of_set(set.name), format!("set {}", set.name));
        let check = if rule.times_waits() {
            by_bpf(&name)
        } else {
            let mut plan = try_plan(rule, &catalog, settings);
            abilities.hardware_pmu |= plan.counters().any(|it| it.encoding.needs_counter());
            let counted = Vec::from_iter(plan.series.iter().map(|it| it.recipe.name.label()));
            Check::new(&name, counted.join(", "), plan.grants.remove(0).gaps)
        };
        if check.ok {
            abilities.sets.push(set.name.into());
        } else if !check.detail.is_empty() {
            abilities.partial_sets.push(set.name.into());
        }
        checks.push(check);
    }
    let rdt = Rdt::new(settings.resctrl.clone());
    for (field, wants) in [
        ("cacheOccupancy", Wants { occupancy: true, ..Wants::default() }),
        ("memoryBandwidth", Wants { bandwidth: true, ..Wants::default() }),
    ] {
        abilities.rdt.extend(rdt.gaps(wants).is_empty().then(|| field.into()));
    }
    checks.push(check_rdt(settings));
    for (set, check) in check_uncore(settings) {
        abilities.uncore_sets.extend((!check.detail.is_empty()).then(|| set.into()));
        checks.push(check);
    }
    for (field, rule) in profiling_rules() {
        let check = match may_profile {
            true => check_profiling(field, rule, &catalog, abilities.hardware_pmu, without_bpf),
            false => failed(field, &switched_off()),
        };
        abilities.profiling.extend((!check.detail.is_empty()).then(|| field.into()));
        checks.push(check);
    }
    (abilities, checks)
}
