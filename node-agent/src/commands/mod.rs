//! The command line.

mod doctor;
mod event_loop;
mod events;
mod policy_file;
mod run;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use podpmu_pmu::cgroup::Hierarchy;
use podpmu_pmu::counters::Backend;
use podpmu_pmu::events::Roots;
use tracing::Level;

use crate::sources::Settings;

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
    /// List this machine's events, or show what the ones named resolve to
    Events(events::Options),
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Where the machine's events are described.
#[derive(Args)]
struct EventRoots {
    /// Use this folder in place of /sys, and the proc beside it for the CPU's model
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    sys_root: PathBuf,
    /// The vendors' event tables, laid out as Linux's tools/perf/pmu-events/arch
    #[arg(
        long,
        value_name = "DIR",
        env = "PODPMU_EVENT_TABLES",
        default_value = "/usr/local/share/podpmu/events"
    )]
    event_tables: PathBuf,
}

impl EventRoots {
    fn checked(&self) -> anyhow::Result<Roots> {
        let sys = self.sys_root.clone();
        let is_sysfs =
            ["bus/event_source", "devices/system/cpu"].iter().any(|it| sys.join(it).is_dir());
        anyhow::ensure!(
            is_sysfs,
            "{sys:?} is not a sysfs or a copy of one: it has no bus/event_source. Correct --sys-root."
        );
        Ok(Roots { sys, tables: self.event_tables.clone() })
    }
}

/// Where and how much to count.
#[derive(Args)]
struct Counting {
    /// Search below this cgroup, or in the hierarchy under this folder [default: /sys/fs/cgroup]
    #[arg(long, value_name = "DIR")]
    cgroup_root: Option<PathBuf>,
    #[command(flatten)]
    roots: EventRoots,
    /// Where resctrl is mounted [default: /sys/fs/resctrl]
    #[arg(long, value_name = "DIR", env = "PODPMU_RESCTRL_ROOT")]
    resctrl_root: Option<PathBuf>,
    /// The most hardware events that all policies together get. Each one more thins out the others
    #[arg(long, value_name = "N", default_value = "32", value_parser = clap::value_parser!(u8).range(..=64))]
    max_hardware_events: u8,
}

impl Counting {
    fn settings(&self, backend: Option<Backend>) -> anyhow::Result<Settings> {
        let roots = self.roots.checked()?;
        let hierarchy = Hierarchy::find(
            &self.cgroup_root.clone().unwrap_or_else(|| roots.sys.join("fs/cgroup")),
        )?;
        let (resctrl, cap) = (self.resctrl(), self.max_hardware_events.into());
        Ok(Settings { roots, hierarchy, resctrl, backend, cap })
    }

    fn resctrl(&self) -> PathBuf {
        self.resctrl_root.clone().unwrap_or_else(|| self.roots.sys_root.join("fs/resctrl"))
    }
}

impl Cli {
    pub fn execute(self) -> anyhow::Result<ExitCode> {
        podpmu_telemetry::log_to_stderr(
            &["podpmu_agent", "podpmu_kubernetes", "podpmu_pmu"],
            self.log_level,
        );
        match self.command {
            Command::Run(options) => run::run(options),
            Command::Doctor(options) => doctor::run(&options),
            Command::Events(options) => events::run(&options),
        }
    }
}
