//! `podpmu-agent doctor`: tries each thing for real, and says what it found.

use std::io::Write;
use std::process::ExitCode;
use std::rc::Rc;

use clap::Args;
use podpmu_crds::Gap;
use podpmu_pmu::confinement::Confinement;
use podpmu_pmu::counters::{Backend, trial};
use podpmu_pmu::events::{Catalog, Pmu};
use podpmu_pmu::inspector::Inspector;
use podpmu_pmu::privileges::Privileges;
use podpmu_pmu::resctrl::Resctrl;
use podpmu_pmu::topology::Topology;
use podpmu_pmu::{Problem, Reason, cpus, machine};
use serde::Serialize;

use super::{Counting, Format};
use crate::plan::sets::SETS;
use crate::plan::{Rule, gap};
use crate::sources::contention::Contention;
use crate::sources::counters::CounterSource;
use crate::sources::profiling::Profiler;
use crate::sources::uncore::probes;
use crate::sources::{Settings, abilities};
use crate::text::printable;

/// From AWS's, GCP's and Hyper-V's documentation; none has been tried.
const CLOUDS: [&str; 3] = [
    "AWS: use a .metal size, or one that fills a socket. Smaller sizes have a part, or none.",
    "GCP: create C4 or C4A nodes with --performance-monitoring-unit=standard, or enhanced for L3 events.",
    "Azure: no setting adds one, so try another size. On your own Hyper-V: Set-VMProcessor -Perfmon pmu.",
];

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

#[derive(Serialize)]
struct Check {
    name: String,
    ok: bool,
    /// What works.
    detail: String,
    gaps: Vec<Gap>,
}

impl Check {
    fn new(name: &str, detail: String, gaps: Vec<Gap>) -> Self {
        Self { name: name.into(), ok: gaps.is_empty(), detail, gaps }
    }

    fn failed(name: &str, problem: &Problem) -> Self {
        Self::new(name, String::new(), vec![gap(problem, None)])
    }
}

/// Fails only if nothing at all can be counted.
pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let catalog = Catalog::read(&options.counting.roots.checked()?);
    let (checks, can_count) = match options.counting.settings(None) {
        Ok(settings) => check(&settings, &catalog)?,
        Err(error) => (vec![Check::failed("cgroups", &error.downcast()?)], false),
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
            Err(problem) => Check::failed(&name, &problem),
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
    checks.push(match Resctrl::open(&settings.resctrl) {
        Ok(fs) => {
            let features = Vec::from_iter(fs.features.iter().map(|it| it.file())).join(", ");
            Check::new(
                "rdt",
                format!("{features}; {} RMIDs, {} cache domains", fs.rmids, fs.domains.len()),
                Vec::new(),
            )
        }
        Err(problem) => Check::failed("rdt", &problem),
    });
    let topology = Topology::read(&settings.roots.sys);
    for set in probes::SETS {
        let uncore = abilities::try_uncore(set, settings, &topology);
        checks.push(Check::new(
            &format!("uncore {set}"),
            if uncore.is_counting() { "opens" } else { "" }.into(),
            uncore.gaps(0),
        ));
    }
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
        Err(problem) => Check::failed("hardware PMU", &problem),
    }
}

fn check_tables(settings: &Settings, catalog: &Catalog) -> Check {
    match catalog.vendor_names().len() {
        0 => {
            let message = format!("{:?} has no table for this CPU", settings.roots.tables);
            let remedy =
                "Fill it from a recent Linux with scripts/event-tables.sh. The sets work without.";
            Check::failed("vendor's names", &Problem::new(Reason::UnsupportedCpu, message, remedy))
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
    let mut explained = Vec::new();
    for check in &findings.checks {
        let verdict = if check.ok {
            "ok"
        } else if check.detail.is_empty() {
            "no"
        } else {
            "part"
        };
        lines.push(format!("{verdict:<5} {:<19} {}", check.name, check.detail).trim_end().into());
        for gap in &check.gaps {
            let subject = gap
                .event
                .as_ref()
                .filter(|_| !check.detail.is_empty())
                .map_or(String::new(), |it| format!("{it}: "));
            lines.push(format!("        Why: {subject}{}.", gap.message));
            if !explained.contains(&&gap.remedy) {
                lines.push(format!("        Remedy: {}", gap.remedy));
                explained.push(&gap.remedy);
            }
        }
    }
    lines.extend(
        ["", "A VM has no PMU, or a part of one. To get more:"]
            .into_iter()
            .chain(findings.clouds)
            .map(String::from),
    );
    Vec::from_iter(lines.iter().map(|line| printable(line, 1000))).join("\n")
}
