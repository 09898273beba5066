//! Real cgroups and threads, against the model of resctrl.

use std::io::Write;
use std::process::{Command, Stdio};

use podpmu_tests::{
    Agent, Cgroups, Process, Resctrl, Samples, agent_command, eventually, limited_agent, until,
};

use crate::BACKENDS;

const RDT: &str =
    "{interval: 1s, counters: {sets: [os]}, rdt: {cacheOccupancy: true, memoryBandwidth: true}}";

fn start(cgroups: &Cgroups, flag: &str, backend: &str) -> Agent {
    let mut agent =
        Agent::start(agent_command(), cgroups, RDT, &["--output=json", flag, "--backend", backend]);
    agent.await_interval();
    agent
}

pub fn group_with(resctrl: &Resctrl, process: &Process) -> String {
    eventually("a group of podpmu's", || {
        Some(resctrl.group_of(process.0.id())).filter(|it| it.contains("podpmu-"))
    })
}

fn traffic(samples: &Samples, domain: &str, locality: &str) -> Samples {
    samples.metric("podpmu.memory.traffic").with("cache_domain", domain).with("locality", locality)
}

#[test]
#[ignore = "needs root"]
fn every_thread_is_taken_in_whenever_it_comes() {
    for backend in BACKENDS {
        let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0]));
        let path = Cgroups::container(0).0;
        let mut server =
            Process::spawn(cgroups.workload(&path, &["threads", "2"]).stdin(Stdio::piped()));
        until("its threads", || server.threads().len() == 3);
        resctrl.model().doomed = Some(server.threads()[1]);
        let mut agent = start(&cgroups, &resctrl.flag(), backend);
        let group = group_with(&resctrl, &server);
        let members = || resctrl.model().threads_of(&group).len();
        until("the two that did not end in mid-write", || members() == 2);

        writeln!(server.0.stdin.as_ref().unwrap()).unwrap();
        let nested = cgroups.sleeper(&format!("{path}/exec"));
        until("a new thread and a new process", || members() == 4);
        assert_eq!(resctrl.group_of(nested.0.id()), group);

        server.0.kill().unwrap();
        drop((server, nested));
        cgroups.remove(&path);
        until("the group to go with its container", || resctrl.model().groups.is_empty());
        agent.finish();
    }
}

#[test]
#[ignore = "needs root"]
fn totals_are_right_through_errors_resets_and_sub_nodes() {
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0, 2]));
    let process = cgroups.sleeper("a");
    let mut agent = start(&cgroups, &resctrl.flag(), "bpf");
    let group = group_with(&resctrl, &process);
    assert!(agent.last_interval().metric("podpmu.llc.occupancy").is_empty(), "it is still filling");
    for (file, bytes) in [
        ("llc_occupancy", 300),
        ("mon_sub_L3_00/llc_occupancy", 100),
        ("mon_sub_L3_01/llc_occupancy", 200),
    ] {
        resctrl.model().set(&group, 2, file, bytes);
    }
    for (step, local, total) in [
        (1, "60", "100"),
        (2, "Error", "Unavailable"),
        (3, "90", "150"),
        (4, "0", "0"),
        (5, "7", "10"),
    ] {
        let mut model = resctrl.model();
        model.set(&group, 0, "mbm_local_bytes", local);
        model.set(&group, 0, "mbm_total_bytes", total);
        model.set(&group, 2, "mbm_total_bytes", 1000 * step);
        drop(model);
        (0..2).for_each(|_| agent.await_interval());
    }
    ["mbm_local_bytes", "mbm_total_bytes"]
        .into_iter()
        .for_each(|it| resctrl.model().set(&group, 2, it, "Unassigned"));
    until("the reason", || agent.log().contains("no bandwidth counter left"));
    agent.await_interval();
    let last = agent.last_interval();
    assert_eq!(last.metric("podpmu.memory.traffic").values_of("cache_domain"), ["0".into()].into());
    assert_eq!(last.metric("podpmu.llc.occupancy").with("cache_domain", "2").0[0].value, 300.0);

    let samples = agent.finish();
    let totals = [("0", "local"), ("0", "remote"), ("2", "remote")]
        .map(|it| traffic(&samples, it.0, it.1).total());
    assert_eq!(totals, [97.0, 63.0, 5000.0]);
    assert!(resctrl.model().groups.is_empty());
}

#[test]
#[ignore = "needs root"]
fn others_groups_are_read_or_left_alone_and_no_allocation_changes() {
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0]));
    let containers = [0, 1, 2, 3].map(Cgroups::container);
    let processes = containers.each_ref().map(|it| cgroups.sleeper(&it.0));
    let theirs = ["gold", &containers[1].1, "mon_groups/cadvisor", "mon_groups/whole-pod"];
    for (group, process) in theirs.iter().zip(&processes) {
        resctrl.model().create(group).unwrap();
        resctrl.model().assign(group, process.0.id()).unwrap();
        resctrl.model().set(group, 0, "llc_occupancy", 4096);
    }
    resctrl.model().assign(theirs[3], std::process::id()).unwrap();
    let before = resctrl.model().threads.clone();

    let mut agent = start(&cgroups, &resctrl.flag(), "bpf");
    assert!(group_with(&resctrl, &processes[0]).starts_with("gold/mon_groups/"));
    assert_eq!(resctrl.model().groups.len(), 5);
    agent.await_interval();
    let occupancy = agent.finish().metric("podpmu.llc.occupancy").filter(|it| it.value == 4096.0);
    assert_eq!(
        occupancy.values_of("container.id"),
        [containers[1].1.clone(), containers[2].1.clone()].into()
    );
    assert!(
        agent.log().contains(&format!("in one group with others: {}", Cgroups::pod_uid(3))),
        "{}",
        agent.log()
    );
    assert_eq!(resctrl.model().threads, before);
}

#[test]
#[ignore = "needs root"]
fn a_container_without_an_rmid_keeps_its_counters_says_why_and_gets_the_next() {
    // Of twenty, two are left free, and the default group and others have sixteen.
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(20, &[0]));
    (0..15).for_each(|n| resctrl.model().create(&format!("mon_groups/other{n}")).unwrap());
    let [first, _second, third] = ["a", "b", "c"].map(|it| cgroups.sleeper(it));
    let mut agent = start(&cgroups, &resctrl.flag(), "bpf");
    agent.await_interval();
    let last = agent.last_interval();
    assert_eq!(
        [last.event("cpu_clock"), last.metric("podpmu.memory.traffic")]
            .map(|it| it.values_of("cgroup").len()),
        [3, 2]
    );
    assert!(
        agent.log().contains(&format!("waiting for a free RMID: /{}", cgroups.perf_name("c"))),
        "{}",
        agent.log()
    );

    resctrl.model().limbo = 2;
    drop(first);
    cgroups.remove("a");
    until("the first's RMID to be in limbo", || resctrl.model().limbo == 3);
    (0..2).for_each(|_| agent.await_interval());
    assert_eq!(resctrl.group_of(third.0.id()), "");
    resctrl.model().limbo = 0;
    group_with(&resctrl, &third);
    agent.finish();
}

#[test]
#[ignore = "needs root"]
fn after_a_kill_live_groups_are_adopted_dead_ones_removed_and_others_left() {
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0]));
    resctrl.model().create("mon_groups/foreign").unwrap();
    let [live, dead] = ["live", "dead"].map(|it| cgroups.sleeper(it));
    let killed = start(&cgroups, &resctrl.flag(), "bpf");
    let [kept, _] = [&live, &dead].map(|it| group_with(&resctrl, it));
    drop((killed, dead));
    cgroups.remove("dead");
    resctrl.model().set(&kept, 0, "mbm_total_bytes", 5000);

    let mut agent = start(&cgroups, &resctrl.flag(), "bpf");
    assert_eq!(resctrl.model().groups, ["mon_groups/foreign".into(), kept.clone()].into());
    assert_eq!(resctrl.model().limbo, 1, "the live one was made anew");
    resctrl.model().set(&kept, 0, "mbm_total_bytes", 5040);
    assert_eq!(traffic(&agent.finish(), "0", "remote").total(), 40.0);
    assert_eq!(resctrl.model().groups, ["mon_groups/foreign".into()].into());
}

#[test]
#[ignore = "needs root"]
fn without_resctrl_the_counters_go_on_and_the_log_has_the_remedy() {
    let (cgroups, empty) = (Cgroups::create(), tempfile::tempdir().unwrap());
    cgroups.make("a");
    for (folder, expected) in [("missing", "has no resctrl"), ("", "mount -t resctrl")] {
        let mut agent = start(
            &cgroups,
            &format!("--resctrl-root={}", empty.path().join(folder).display()),
            "bpf",
        );
        assert!(
            !agent.finish().event("cpu_clock").is_empty() && agent.log().contains(expected),
            "{}",
            agent.log()
        );
    }
}

#[test]
#[ignore = "needs root"]
fn making_a_group_takes_dac_override() {
    let (cgroups, resctrl) = (Cgroups::create(), Resctrl::mount(32, &[0]));
    let _process = cgroups.sleeper("a");
    for (more, groups) in [("", 0), (",DAC_OVERRIDE", 1)] {
        let command = limited_agent(&format!("--capabilities=PERFMON,BPF,SYS_ADMIN{more}"));
        let mut agent = Agent::start(command, &cgroups, RDT, &["--output=json", &resctrl.flag()]);
        agent.await_interval();
        assert_eq!(
            (resctrl.model().groups.len(), agent.log().contains("DAC_OVERRIDE")),
            (groups, groups == 0)
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_thread_that_takes_the_group_elsewhere_is_shaken_off() {
    let (cgroups, elsewhere, resctrl) =
        (Cgroups::create(), Cgroups::create(), Resctrl::mount(32, &[0]));
    let (parent, child) = (cgroups.sleeper("a"), elsewhere.sleeper("b"));
    let killed = start(&cgroups, &resctrl.flag(), "bpf");
    let group = group_with(&resctrl, &parent);
    resctrl.model().assign(&group, child.0.id()).unwrap();
    // A restart brings the audit forward.
    drop(killed);
    let _agent = start(&cgroups, &resctrl.flag(), "bpf");
    until("a new group", || resctrl.model().threads_of(&group) == [parent.0.id()]);
}

#[test]
#[ignore = "needs root and PODPMU_SAMPLES"]
fn a_runtimes_group_is_read_in_a_capture() {
    let (cgroups, folder) = (Cgroups::create(), tempfile::tempdir().unwrap());
    let archive = format!("{}/resctrl/goresctrl.tar.gz", std::env::var("PODPMU_SAMPLES").unwrap());
    assert!(
        Command::new("tar")
            .args(["-xf", &archive])
            .current_dir(&folder)
            .status()
            .unwrap()
            .success()
    );
    let (root, process) = (folder.path().join("resctrl.full"), cgroups.sleeper("a"));
    let group = root.join("goresctrl.Guaranteed/mon_groups/goresctrl.predefined_group_live");
    // Only the default group has captured values.
    assert!(
        Command::new("cp")
            .arg("-r")
            .args([&root.join("mon_data"), &group])
            .status()
            .unwrap()
            .success()
    );
    std::fs::write(group.join("tasks"), process.0.id().to_string()).unwrap();
    let occupancy = start(&cgroups, &format!("--resctrl-root={}", root.display()), "bpf")
        .finish()
        .metric("podpmu.llc.occupancy");
    for domain in 0..4 {
        let file =
            std::fs::read_to_string(group.join(format!("mon_data/mon_L3_0{domain}/llc_occupancy")))
                .unwrap();
        assert_eq!(
            occupancy.with("cache_domain", &domain.to_string()).0[0].value.to_string(),
            file.trim()
        );
    }
}
