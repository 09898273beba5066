//! `kubectl podpmu`: asks the agents what limits a pod.
//!
//! Each command has a folder or a file. They reach the agents through [`cluster`].

mod cluster;
mod completion;
mod doctor;
mod output;
mod profile;
mod top;
mod units;
mod why;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use podpmu_crds::printable;

use crate::cluster::{Cluster, Flags};
use crate::output::Format;

/// Shows what limits a pod: its CPU limit, a neighbour, memory, or its own code.
#[derive(Parser)]
#[command(name = "kubectl-podpmu", bin_name = "kubectl podpmu", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// How to print the result
    #[arg(long, short, global = true, default_value = "text", display_order = 100)]
    output: Format,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Show CPU, IPC, cache, bandwidth and waits live, for pods, containers, nodes or threads
    Top(top::Options),
    /// Say what limits a pod, and name a neighbour if the evidence is strong
    Why(why::Options),
    /// Sample a pod's call chains, and write a flame graph or pprof
    Profile(profile::Options),
    /// Show what each kind of node can measure, and the remedy for the rest
    Doctor(doctor::Options),
}

async fn run(cli: Cli) -> anyhow::Result<()> {
    let cluster = Cluster::connect(&cli.flags).await?;
    match cli.command {
        Command::Top(options) => top::run(cluster, options, cli.output).await,
        Command::Why(options) => why::run(&cluster, &options, cli.output).await,
        Command::Profile(options) => profile::run(&cluster, &options, cli.output).await,
        Command::Doctor(options) => doctor::run(&cluster, &options, cli.output).await,
    }
}

fn block_on<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

fn main() -> ExitCode {
    let result =
        if completion::is_asked_for() { completion::run() } else { block_on(run(Cli::parse())) };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        // The reader has had enough, as `head` does.
        Err(error)
            if error
                .downcast_ref()
                .is_some_and(|it: &output::Unwritable| it.0.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            writeln!(std::io::stderr(), "error: {}", printable(&format!("{error:#}"), 4000)).ok();
            ExitCode::FAILURE
        }
    }
}
