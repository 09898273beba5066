//! The command line.

mod doctor;
mod policy_file;
mod run;

use std::io::IsTerminal;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use podpmu_pmu::Problem;
use podpmu_pmu::cgroup::Hierarchy;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Measures what each Kubernetes pod does to the CPU, and exports it over OTLP.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// error, warn, info, debug or trace
    #[arg(long, global = true, default_value = "info", value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Subcommand)]
enum Command {
    /// Count, and export or print the totals
    Run(run::Options),
    /// Show what this machine can measure, and the remedy for the rest
    Doctor(doctor::Options),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Where the machine is seen.
#[derive(Args)]
struct Roots {
    /// Search below this cgroup, or in the hierarchy under this folder [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR")]
    cgroup_root: Option<PathBuf>,
    /// Use this folder in place of /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sys_root: PathBuf,
}

impl Roots {
    fn hierarchy(&self) -> Result<Hierarchy, Problem> {
        Hierarchy::find(
            &self.cgroup_root.clone().unwrap_or_else(|| self.sys_root.join("fs/cgroup")),
        )
    }
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        // Libraries stay quiet: what fails in them is reported once, with its remedy.
        let targets = Targets::new()
            .with_targets(["podpmu_agent", "podpmu_pmu"].map(|it| (it, self.log_level)));
        let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
        if std::io::stderr().is_terminal() {
            tracing_subscriber::registry().with(log.without_time()).with(targets).init();
        } else {
            tracing_subscriber::registry().with(log).with(targets).init();
        }
        match self.command {
            Command::Run(options) => run::run(options),
            Command::Doctor(options) => doctor::run(&options),
        }
    }
}
