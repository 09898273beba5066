//! Times each command of `kubectl podpmu` through a real API server, against a real agent that has
//! all the pods on its node. It runs inside `tests/lab/cluster.sh run`, after `up api-only`.
#![allow(clippy::unwrap_used, reason = "a harness fails by panicking")]

mod kubelet;

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use clap::Parser;
use comfy_table::{Table, presets};
use podpmu_tests::lab::NODE_IP;
use podpmu_tests::{Answer, Cgroups, Collector, Process, SimulatedNode, median, program, until};
use tokio::net::TcpListener;

/// With the seconds for which each measures.
const COMMANDS: [(&str, f64); 7] = [
    ("top", 1.0),
    ("top --by container -o json", 1.0),
    ("top -l app=p0", 1.0),
    ("top p0 --threads", 1.0),
    ("why p0 --duration 1s", 1.0),
    ("profile p0 --duration 1s --file p0.html", 1.0),
    ("doctor", 0.0),
];

#[derive(Parser)]
struct Options {
    #[arg(long)]
    plugin: PathBuf,
    #[arg(long, value_delimiter = ',', default_value = "10,1000")]
    pods: Vec<usize>,
    #[arg(long, default_value = "5")]
    rounds: usize,
}

fn main() {
    let (options, lab) = (Options::parse(), PathBuf::from(std::env::var("LAB_DIR").unwrap()));
    let node = SimulatedNode::create();
    let listener = node.runtime.block_on(TcpListener::bind((NODE_IP, 0))).unwrap();
    node.set_kubelet_port(listener.local_addr().unwrap().port());
    node.runtime.spawn(async move { kubelet::serve(listener, &lab.join("state/pki")).await });

    let (own, collector, folder) =
        (Cgroups::create(), Collector::start([127, 0, 0, 1], None), tempfile::tempdir().unwrap());
    collector.answer(Answer::Discard);
    let agent =
        Process::spawn(node.agent(&own, &collector).arg("--serve-kubectl=kube-system/agent"));
    let mut processes = Vec::new();
    let plugin = |line: &str| {
        let mut command = Command::new(&options.plugin);
        command.args(line.split(' ')).current_dir(&folder).stderr(Stdio::null()).output().unwrap()
    };

    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Command",
        "Pods",
        "Beyond the time that it measures, ms",
        "The agent's CPU, ms",
    ]);
    for &pods in &options.pods {
        for n in processes.len()..pods {
            // The first is busy, and the others wake twice a second.
            let path = node.add_pod(n, false);
            processes.push(Process::spawn(&mut match n {
                0 => node.cgroups.exec(&path, &program("split-c"), &["999999"]),
                _ => node.cgroups.workload(&path, &["tick"]),
            }));
        }
        until("all pods to show", || {
            plugin("top --no-headers").stdout.iter().filter(|&&it| it == b'\n').count() == pods
        });
        for (line, measuring) in COMMANDS {
            let time = |_| {
                let (start, cpu) = (Instant::now(), agent.cpu_seconds());
                assert!(plugin(line).status.success(), "{line}");
                let wall = start.elapsed().as_secs_f64() - measuring;
                // The agent clears up after the command has gone.
                std::thread::sleep(std::time::Duration::from_millis(500));
                [wall, agent.cpu_seconds() - cpu]
            };
            let rounds = Vec::from_iter((0..options.rounds).map(time));
            let [wall, cpu] =
                [0, 1].map(|at| format!("{:.0}", median(rounds.iter().map(|it| it[at])) * 1e3));
            table.add_row([line.into(), pods.to_string(), wall, cpu]);
        }
    }
    println!("{table}");
}
