//! How the agent's own work for RDT grows. Plain files stand in for resctrl, whose reads also
//! interrupt a CPU each.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use podpmu_tests::{Answer, Cgroups, Collector, Process, policy_file, until};

const FILES: [&str; 3] = ["llc_occupancy", "mbm_total_bytes", "mbm_local_bytes"];

pub fn run(intervals: u32) {
    println!("\nRDT, with occupancy and traffic.\n");
    println!(
        "| Containers | Threads in each | Cache domains | CPU per interval, ms | For each container and domain, µs |"
    );
    println!("|--:|--:|--:|--:|--:|");
    for (containers, threads, all_domains) in
        [(250, 1, &[2, 8][..]), (2500, 1, &[2, 8]), (1, 1, &[2]), (1, 5000, &[2])]
    {
        let cgroups = Cgroups::create();
        let spawn = |n| {
            Process::spawn(
                cgroups
                    .workload(&Cgroups::container(n).0, &["threads", &(threads - 1).to_string()])
                    .stdin(Stdio::null()),
            )
        };
        let processes: Vec<_> = (0..containers).map(spawn).collect();
        until("the threads", || processes.iter().all(|it| it.threads().len() == threads));
        for &domains in all_domains {
            let millis = measure(&cgroups, &processes, domains, intervals);
            println!(
                "| {containers} | {threads} | {domains} | {millis:.2} | {:.1} |",
                millis * 1e3 / (containers * domains) as f64
            );
        }
    }
}

fn write(path: &Path, text: &str) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}

fn measure(cgroups: &Cgroups, processes: &[Process], domains: usize, intervals: u32) -> f64 {
    let (root, own) = (tempfile::tempdir_in("/dev/shm").unwrap(), Cgroups::create());
    write(&root.path().join("info/L3_MON/num_rmids"), "4096");
    write(&root.path().join("info/L3_MON/mon_features"), &FILES.join("\n"));
    // The groups are there already, as after a restart of the agent.
    let groups = processes.iter().enumerate().map(|(n, process)| {
        let id = cgroups.make(&Cgroups::container(n).0).metadata().unwrap().ino();
        (format!("mon_groups/podpmu-{id}"), process.threads())
    });
    for (group, threads) in groups.chain([(String::new(), Vec::new())]) {
        let folder = root.path().join(group);
        write(
            &folder.join("tasks"),
            &String::from_iter(threads.iter().map(|it| format!("{it}\n"))),
        );
        for domain in 0..domains {
            FILES.iter().for_each(|it| {
                write(&folder.join(format!("mon_data/mon_L3_{domain:02}/{it}")), "4096\n")
            });
        }
    }
    let collector = Collector::start([127, 0, 0, 1], None);
    collector.answer(Answer::Discard);
    let policy = policy_file(
        "{interval: 1s, counters: {sets: []}, rdt: {cacheOccupancy: true, memoryBandwidth: true}}",
    );
    let mut command = own.agent(cgroups, &collector);
    command.arg("--policy").arg(policy.path()).arg("--resctrl-root").arg(root.path());
    let _agent = Process::spawn(&mut command);
    until("the first export", || !collector.requests().is_empty());
    std::thread::sleep(Duration::from_millis(2500));
    let before = own.cpu_seconds("tool");
    std::thread::sleep(Duration::from_secs(intervals.into()));
    (own.cpu_seconds("tool") - before) * 1e3 / f64::from(intervals)
}
