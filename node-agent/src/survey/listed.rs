//! For the node's status. It loads no program, and reads none of the kernel's symbols.

use podpmu_crds::Abilities;
use podpmu_crds::checks::Check;
use podpmu_pmu::Problem;
use podpmu_pmu::events::Catalog;

use super::{check_rdt, check_uncore, failed, profiling_rules};
use crate::plan::sampling::Measure;
use crate::plan::sets::SETS;
use crate::plan::{Rule, Wants, sampling};
use crate::sources::counters::{CounterSource, try_plan};
use crate::sources::profiling::{switched_off, uprobe_type};
use crate::sources::rdt::Rdt;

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
    match without_bpf.cloned().or_else(|| uprobe_type(catalog).err()) {
        Some(problem) => failed(field, &problem),
        None => Check::new(field, "uprobes".into(), Vec::new()),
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
