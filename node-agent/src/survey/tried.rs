//! For `podpmu-agent doctor`.

use std::rc::Rc;

use podpmu_crds::Gap;
use podpmu_crds::checks::Check;
use podpmu_pmu::counters::{Backend, trial};
use podpmu_pmu::events::{Catalog, Pmu};
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::privileges::Privileges;
use podpmu_pmu::{Problem, Reason, cpus};

use super::{check_rdt, check_uncore, failed, profiling_rules};
use crate::plan::Rule;
use crate::plan::sets::SETS;
use crate::sources::Settings;
use crate::sources::contention::Contention;
use crate::sources::counters::CounterSource;
use crate::sources::profiling::Profiler;

/// Also says whether anything can be counted.
pub fn check(settings: &Settings, catalog: &Catalog) -> anyhow::Result<(Vec<Check>, bool)> {
    let hierarchy = &settings.hierarchy;
    let mut checks = vec![Check::new(
        "cgroups",
        format!("{} at {}", hierarchy.version, hierarchy.root.display()),
        Vec::new(),
    )];
    let start = |backend| CounterSource::start(Settings { backend, ..settings.clone() });

    for backend in [Backend::Bpf, Backend::Cgroup] {
        let name = format!("{backend} back end");
        checks.push(match start(Some(backend)) {
            Ok(mut source) => {
                source.apply(&[Rule::of_set("os")]);
                let gaps = source.gaps(0).into_iter().map(|gap| Gap { event: None, ..gap });
                Check::new(&name, String::new(), gaps.collect())
            }
            Err(problem) => failed(&name, &problem),
        });
    }
    checks.extend([check_pmu(settings, catalog), check_tables(settings, catalog)]);
    let mut source = start(None)?;
    let mut can_count = false;
    for set in SETS {
        source.apply(&[Rule::of_set(set.name)]);
        let counted: Vec<_> = source.counted.values().map(|it| it.status.name.as_str()).collect();
        can_count |= !counted.is_empty();
        let mut contention = Contention::default();
        contention.apply(&[Rule::of_set(set.name)], &source);
        let name = format!("set {}", set.name);
        checks.push(match contention.gap() {
            Some(gap) => Check::new(&name, String::new(), vec![gap]),
            None if contention.due.is_some() => Check::new(&name, "loads".into(), source.gaps(0)),
            None => Check::new(&name, counted.join(", "), source.gaps(0)),
        });
    }
    checks.push(check_rdt(settings));
    checks.extend(check_uncore(settings).into_iter().map(|it| it.1));
    let mut profiler =
        Profiler::new(Privileges::current().sys_ptrace.then(Inspector::start).transpose()?)?;
    for (field, rule) in profiling_rules() {
        let rules = [rule];
        source.apply(&rules);
        profiler.apply(&rules, &source);
        checks.push(Check::new(
            field,
            if profiler.is_busy() { "opens" } else { "" }.into(),
            profiler.gaps(0),
        ));
    }
    Ok((checks, can_count))
}

fn check_pmu(settings: &Settings, catalog: &Catalog) -> Check {
    let describe = || {
        let cpus = cpus::not_isolated(&settings.roots.sys)?;
        let free = |pmu: &Rc<Pmu>| {
            Ok(format!("{} has {} free counters", pmu.name, trial::free_counters(pmu, &cpus)?))
        };
        let cores = catalog.cores().map(free).collect::<Result<Vec<_>, Problem>>()?;
        trial::calibrate(catalog).map(|()| cores.join(", "))
    };
    match describe() {
        Ok(detail) => Check::new("hardware PMU", detail, Vec::new()),
        Err(problem) => failed("hardware PMU", &problem),
    }
}

fn check_tables(settings: &Settings, catalog: &Catalog) -> Check {
    match catalog.vendor_names().len() {
        0 => {
            let message = format!("{:?} has no table for this CPU", settings.roots.tables);
            let remedy =
                "Fill it from a recent Linux with scripts/event-tables.sh. The sets work without.";
            failed("vendor's names", &Problem::new(Reason::UnsupportedCpu, message, remedy))
        }
        count => Check::new("vendor's names", format!("{count} events"), Vec::new()),
    }
}
