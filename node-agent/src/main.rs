use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use podpmu_agent::commands::Cli;

fn main() -> ExitCode {
    Cli::parse().execute().unwrap_or_else(|error| {
        let closed = |it: &std::io::Error| it.kind() == std::io::ErrorKind::BrokenPipe;
        // The reader has had enough, as `head` does.
        if error.downcast_ref().is_some_and(closed) {
            return ExitCode::SUCCESS;
        }
        writeln!(std::io::stderr(), "error: {error:#}").ok();
        ExitCode::FAILURE
    })
}
