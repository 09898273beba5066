//! `podpmu-agent doctor`: tries each thing for real, and says what it found.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use podpmu_crds::checks::{self, CLOUDS, Check};
use podpmu_crds::printable;
use podpmu_pmu::confinement::Confinement;
use podpmu_pmu::events::Catalog;
use podpmu_pmu::machine;
use serde::Serialize;

use super::{Counting, Format};
use crate::survey::{failed, tried};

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
        Ok(settings) => tried::check(&settings, &catalog)?,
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
