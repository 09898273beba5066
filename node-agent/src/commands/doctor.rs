//! `podpmu-agent doctor`: tries each thing for real, and says what it found.

use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;

use clap::Args;
use podpmu_crds::checks::{self, CLOUDS, Check};
use podpmu_crds::{Gap, printable};
use podpmu_pmu::confinement::Confinement;
use podpmu_pmu::counters::{Backend, trial};
use podpmu_pmu::events::{Catalog, Pmu};
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::privileges::Privileges;
use podpmu_pmu::{Problem, Reason, cpus, machine};
use serde::Serialize;

use super::{Counting, Format};
use crate::plan::Rule;
use crate::plan::sets::SETS;
use crate::sources::abilities::{check_rdt, check_uncore, failed};
use crate::sources::contention::Contention;
use crate::sources::counters::CounterSource;
use crate::sources::profiling::Profiler;
use crate::sources::{Settings, abilities};

#[derive(Args)]
pub struct Options {
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    counting: Counting,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    kernel: String,
    cpu_model: Option<String>,
    /// For a policy's cpuModels.
    cpu_ids: Vec<String>,
    /// The security profiles that it ran under.
    confinement: Vec<String>,
    checks: Vec<Check>,
    /// How to get a whole PMU.
    clouds: [&'static str; 3],
}

/// Fails only if nothing at all can be counted.
pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let catalog = Catalog::read(&options.counting.roots.checked()?);
    let (checks, can_count) = match options.counting.settings(None) {
        Ok(settings) => check(&settings, &catalog)?,
        Err(error) => (vec![failed("cgroups", &error.downcast()?)], false),
    };
    let mut cpu_ids: Vec<_> = catalog.cores().map(|pmu| pmu.model.to_string()).collect();
    cpu_ids.dedup();
    let findings = Findings {
        kernel: machine::kernel_release(),
        cpu_model: machine::cpu_model_name(),
        cpu_ids,
        confinement: Confinement::current().names(),
        checks,
        clouds: CLOUDS,
    };
    let text = match options.output {
        Format::Json => serde_json::to_string_pretty(&findings)?,
        Format::Text => render(&findings),
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(if can_count { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(settings: &Settings, catalog: &Catalog) -> anyhow::Result<(Vec<Check>, bool)> {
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
    for (field, rule) in abilities::profiling_rules() {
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

fn render(findings: &Findings) -> String {
    let mut lines = vec![
        format!(
            "Linux {}, {} ({})",
            findings.kernel,
            findings.cpu_model.as_deref().unwrap_or("unknown CPU"),
            findings.cpu_ids.join(", ")
        ),
        String::new(),
    ];
    if !findings.confinement.is_empty() {
        lines.insert(1, format!("Confined by {}", findings.confinement.join(", ")));
    }
    lines.extend(checks::render(&findings.checks).into_iter().chain(checks::about_clouds()));
    Vec::from_iter(lines.iter().map(|line| printable(line, 1000))).join("\n")
}
