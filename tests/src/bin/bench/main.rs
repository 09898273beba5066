//! Measures the agent beside its peers, in interleaved rounds. It runs inside
//! `tests/lab/cluster.sh run`, after `up api-only`.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod changes;
mod contender;
mod counters;
mod rdt;
mod redis;
mod sampling;
mod soak;
mod storm;

use std::path::PathBuf;
use std::sync::LazyLock;

use clap::Parser;
use comfy_table::{CellAlignment, Table, presets};
use podpmu_tests::SimulatedNode;

#[derive(Parser)]
struct Options {
    /// A perf that has --bpf-counters
    #[arg(long)]
    perf: PathBuf,
    /// redis-server
    #[arg(long)]
    redis: String,
    /// How many containers to count, the fewest first
    #[arg(long, value_delimiter = ',', default_value = "10,250,1000,2500")]
    containers: Vec<usize>,
    #[arg(long, default_value = "5")]
    rounds: usize,
    /// Intervals over which each round measures CPU time
    #[arg(long, default_value = "5")]
    intervals: u32,
    /// Run only these parts. The soak takes half an hour, and runs only when it is named
    #[arg(long, value_delimiter = ',', value_parser = ["counters", "storm", "redis", "rdt", "sampling", "soak"])]
    only: Vec<String>,
}

fn main() {
    let options = Options::parse();
    let runs = |part| {
        options.only.iter().any(|it| it == part) || (options.only.is_empty() && part != "soak")
    };
    let node = LazyLock::new(SimulatedNode::create);
    if runs("storm") {
        storm::run(options.rounds);
    }
    if runs("redis") {
        redis::run(&options.redis, 40 * options.rounds);
    }
    if runs("counters") {
        counters::run(&options, &node);
    }
    if runs("rdt") {
        rdt::run(options.intervals);
    }
    if runs("sampling") {
        sampling::run(&options.perf, options.rounds.div_ceil(2));
    }
    if runs("soak") {
        soak::run(&node);
    }
}

fn last_cpu() -> String {
    format!("--cpu={}", std::thread::available_parallelism().unwrap().get() - 1)
}

fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

fn print_table(title: &str, header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
    println!("\n{title}\n\n{table}");
}
