//! `podpmu-agent doctor`: tries each thing for real, and says what it found.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use podpmu_crds::{AgentConfigSpec, Gap};
use podpmu_pmu::counters::Backend;
use podpmu_pmu::{Problem, machine};
use serde::Serialize;

use super::{Format, Roots};
use crate::engine::CounterSource;
use crate::plan::{Rule, SETS, gap};
use crate::text::printable;

#[derive(Args)]
pub struct Options {
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    roots: Roots,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Findings {
    kernel: String,
    cpu_model: Option<String>,
    checks: Vec<Check>,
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
    let (checks, can_count) = check(&options.roots)?;
    let findings = Findings {
        kernel: machine::kernel_release(),
        cpu_model: machine::cpu_model_name(),
        checks,
    };
    let text = match options.output {
        Format::Json => serde_json::to_string_pretty(&findings)?,
        Format::Text => render(&findings),
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(if can_count { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn check(roots: &Roots) -> anyhow::Result<(Vec<Check>, bool)> {
    let hierarchy = match roots.hierarchy() {
        Ok(hierarchy) => hierarchy,
        Err(problem) => return Ok((vec![Check::failed("cgroups", &problem)], false)),
    };
    let mut checks = vec![Check::new(
        "cgroups",
        format!("{} at {}", hierarchy.version, hierarchy.root.display()),
        Vec::new(),
    )];
    let rule = |set: &str| {
        Rule::new(set.into(), 0, AgentConfigSpec { sets: vec![set.into()], ..Default::default() })
    };
    let start = |backend| CounterSource::start(roots.sys_root.clone(), hierarchy.clone(), backend);

    for backend in [Backend::Bpf, Backend::Cgroup] {
        let name = format!("{backend} back end");
        checks.push(match start(Some(backend)) {
            Ok(mut source) => {
                source.apply(&[rule("os")?]);
                let gaps = source
                    .plan
                    .grants
                    .remove(0)
                    .gaps
                    .into_iter()
                    .map(|gap| Gap { event: None, ..gap });
                Check::new(&name, String::new(), gaps.collect())
            }
            Err(problem) => Check::failed(&name, &problem),
        });
    }
    let mut source = start(None)?;
    let mut can_count = false;
    for set in SETS {
        source.apply(&[rule(set.name)?]);
        let counted: Vec<_> = source.counted.values().map(|it| it.status.name.as_str()).collect();
        can_count |= !counted.is_empty();
        checks.push(Check::new(
            &format!("set {}", set.name),
            counted.join(", "),
            source.plan.grants.remove(0).gaps,
        ));
    }
    Ok((checks, can_count))
}

fn render(findings: &Findings) -> String {
    let mut lines = vec![
        format!(
            "Linux {}, {}",
            findings.kernel,
            findings.cpu_model.as_deref().unwrap_or("unknown CPU")
        ),
        String::new(),
    ];
    let mut explained = Vec::new();
    for check in &findings.checks {
        let verdict = if check.ok {
            "ok"
        } else if check.detail.is_empty() {
            "no"
        } else {
            "part"
        };
        lines.push(format!("{verdict:<5} {:<16} {}", check.name, check.detail).trim_end().into());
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
    Vec::from_iter(lines.iter().map(|line| printable(line, 1000))).join("\n")
}
