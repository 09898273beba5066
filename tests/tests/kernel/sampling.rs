//! Which samples are taken, and what they are called.

use std::process::Command;

use podpmu_tests::{
    Agent, Cgroups, Process, agent_command, assert_close, policy_file, program, until,
};

const PROCESS: &str = "process.executable.name";

fn sampling(cgroups: &Cgroups, entries: &str) -> Agent {
    let spec = format!("{{interval: 1s, counters: {{sets: []}}, sampling: [{entries}]}}");
    Agent::counting(cgroups, &spec, "auto")
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success());
}

#[test]
#[ignore = "needs root"]
fn each_language_shows_its_split_and_only_a_chain_without_frame_pointers_is_marked() {
    let cgroups = Cgroups::create();
    let mut agent = sampling(&cgroups, "{event: cpu-clock, frequency: 1999}");
    let programs = [
        ("split-c", "", "main"),
        ("split-cpp", "shop::", "shop::serve"),
        ("split-rust", "split::", "split::main"),
        ("split-go", "main.", "runtime.main"),
        ("split-go-pie", "main.", "runtime.main"),
        ("split-frameless", "", "[truncated]"),
    ];
    programs.iter().for_each(|it| run(&mut cgroups.exec(it.0, &program(it.0), &["50"])));
    let seconds = cgroups.cpu_seconds("split-c");
    let (metrics, all) = (agent.finish(), agent.profiles());
    for (name, prefix, caller) in programs {
        let profile = all.with(PROCESS, name);
        profile.assert_split(prefix);
        assert!(profile.percent(|it| it.has(caller)) > 95.0, "{name}");
        assert_eq!(
            profile.percent(|it| it.has("[truncated]")) > 5.0,
            caller == "[truncated]",
            "{name}"
        );
    }
    let of_c = all.filter(|it| it.get("podpmu.cgroup.path").ends_with("split-c"));
    assert_close("CPU time", of_c.total() / 1e9, seconds, 10.0);
    let counted = metrics
        .metric("podpmu.sampling.samples")
        .filter(|it| it.get("cgroup").ends_with("split-c"));
    assert_eq!(counted.total(), of_c.samples() as f64);
    assert_eq!(metrics.metric("podpmu.sampling.lost").total(), 0.0);
}

#[test]
#[ignore = "needs root"]
fn a_process_that_has_gone_is_named_from_its_own_root_and_a_replaced_file_is_not() {
    let (cgroups, root) = (Cgroups::create(), tempfile::tempdir().unwrap());
    std::fs::create_dir(root.path().join("tmp")).unwrap();
    for (from, to) in
        [("jit", "jit"), ("split-c", "brief"), ("split-c", "replaced"), ("split-go", "other")]
    {
        std::fs::copy(program(from), root.path().join(to)).unwrap();
    }
    let (container, id) = Cgroups::container(0);
    let inside = |path: &str, arguments: &[&str]| {
        let mut command =
            cgroups.exec(path, "/usr/bin/unshare".as_ref(), &["--pid", "--kill-child", "--root"]);
        command.arg(root.path()).args(arguments);
        command
    };
    let jit = Process::spawn(&mut inside(&container, &["/jit"]));
    let mut agent = sampling(&cgroups, "{event: cpu-clock, frequency: 499}");
    agent.process.while_stopped(|| {
        run(&mut inside(&format!("{container}/nested/deeper"), &["/brief", "5"]));
        run(&mut inside(&container, &["/replaced", "5"]));
        std::fs::rename(root.path().join("other"), root.path().join("replaced")).unwrap();
    });
    agent.await_interval();
    agent.process.while_stopped(|| {
        std::thread::sleep(std::time::Duration::from_millis(500));
        drop(jit);
        until("the JIT to go", || {
            std::fs::read(cgroups.root.join(&container).join("cgroup.procs")).unwrap().is_empty()
        });
    });
    agent.finish();
    let all = agent.profiles().with("container.id", &id);
    assert!(all.with(PROCESS, "jit").percent(|it| it.has("JS:*spin; \u{1b}[2J app.js:1")) > 97.0);
    let brief = all.with(PROCESS, "brief");
    assert!(brief.percent(|it| it.has("serve")) > 80.0, "{brief:?}");
    assert!(all.with(PROCESS, "replaced").percent(|it| it.functions[0] == "[replaced]") > 80.0);
}

#[test]
#[ignore = "needs root"]
fn a_tenant_gets_no_kernel_frames_and_only_what_it_names_in_the_cgroups_searched() {
    let (cgroups, outside) = (Cgroups::create(), Cgroups::create());
    let _unselected = Process::piped(&mut outside.workload("a", &["regions", "2"]));
    let mut selected = Process::piped(&mut cgroups.workload("a", &["regions", "2"]));
    let _other = Process::spawn(&mut cgroups.exec("a", &program("split-c"), &["999"]));
    selected.order("1");
    let profile = |kind: &str| {
        let policy = policy_file(
            "{interval: 1s, sampling: [{event: cpu-clock, frequency: 999, processes: [work*], threads: [neighbour]}]}",
        );
        std::fs::write(
            &policy,
            std::fs::read_to_string(&policy).unwrap().replace("ClusterProfilingPolicy", kind),
        )
        .unwrap();
        let mut command = agent_command();
        command
            .args(["run", "--output=json", "--count=1", "--policy"])
            .arg(policy.path())
            .arg("--cgroup-root")
            .arg(&cgroups.root);
        let (output, mut profiles) = (command.output().unwrap(), podpmu_tests::Profiles::default());
        let mut lines = str::from_utf8(&output.stdout).unwrap().lines();
        profiles.add(
            serde_json::from_str(lines.find(|it| it.contains("resourceProfiles")).unwrap())
                .unwrap(),
        );
        assert_eq!(
            Vec::from_iter(profiles.values_of("process.pid")),
            [selected.0.id().to_string()]
        );
        assert_eq!(Vec::from_iter(profiles.values_of("thread.name")), ["neighbour"]);
        profiles.filter(|it| it.files[0] == "[kernel]")
    };
    assert!(profile("ClusterProfilingPolicy").percent(|it| it.has("handle_mm_fault")) > 5.0);
    assert_eq!(
        profile("ProfilingPolicy")
            .percent(|it| it.functions[0] == "[kernel]" && it.files[1] != "[kernel]"),
        100.0
    );
}

#[test]
#[ignore = "needs root"]
fn a_period_is_kept_to_and_each_fault_names_its_area() {
    let cgroups = Cgroups::create();
    let mut agent = sampling(&cgroups, "{event: minor-faults, period: 2}");
    let mut process = Process::piped(&mut cgroups.workload("a", &["areas"]));
    process.order("0");
    agent.finish();
    let (all, file) =
        (agent.profiles().with("type", "minor-faults"), podpmu_tests::sibling_binary("workload"));
    assert!(all.0.iter().flat_map(|it| &it.values).all(|&it| it == 2));
    for area in ["[heap]", "[stack]", "[anonymous]", file.to_str().unwrap()] {
        let faults = all.with("podpmu.memory.area", area).total();
        assert!(
            (880.0..1150.0).contains(&faults),
            "{area} has {faults} of {:?}",
            all.values_of("podpmu.memory.area")
        );
    }
}

#[test]
#[ignore = "needs root"]
fn samples_that_find_no_room_are_counted() {
    let cgroups = Cgroups::create();
    let mut agent = sampling(&cgroups, "{event: minor-faults, period: 1}");
    agent.process.while_stopped(|| cgroups.run("a", &["--cpu=0", "fault", "100000"]));
    // The kernel tells of a loss with the next sample that fits.
    agent.await_interval();
    cgroups.run("a", &["--cpu=0", "fault", "1"]);
    let lost = agent.finish().metric("podpmu.sampling.lost").total();
    assert!(lost > 90_000.0 && agent.log().contains("has lost"), "{lost} {}", agent.log());
    assert_close("taken and lost", agent.profiles().total() + lost, 100_000.0, 10.0);
}

#[test]
#[ignore = "needs root"]
fn cycles_are_sampled_by_the_pmu_or_else_by_the_timer_with_a_word() {
    let cgroups = Cgroups::create();
    let _busy = Process::spawn(&mut cgroups.exec("a", &program("split-c"), &["999"]));
    let agent = sampling(&cgroups, "{}");
    until("a profile", || agent.profiles().samples() > 0);
    let expected =
        if agent.log().contains("so the timer takes its place") { "cpu" } else { "cycles" };
    assert_eq!(Vec::from_iter(agent.profiles().values_of("type")), [expected]);
}

/// The model is a sysfs whose `mem-loads` is the kernel's count of minor faults.
#[test]
#[ignore = "needs root"]
fn each_sampled_load_is_in_the_histogram_and_in_the_profile() {
    let (cgroups, sys) = (Cgroups::create(), tempfile::tempdir().unwrap());
    let pmu = sys.path().join("bus/event_source/devices/cpu");
    for (file, text) in
        [("type", "1"), ("events/mem-loads", "config=5,ldlat=3"), ("format/ldlat", "config1:0-15")]
    {
        std::fs::create_dir_all(pmu.join(file).parent().unwrap()).unwrap();
        std::fs::write(pmu.join(file), text).unwrap();
    }
    std::os::unix::fs::symlink("/sys/devices", sys.path().join("devices")).unwrap();
    let spec = "{interval: 1s, counters: {sets: []}, loadLatency: {period: 100}}";
    let mut agent = Agent::start(
        agent_command(),
        &cgroups,
        spec,
        &["--output=json", "--sys-root", sys.path().to_str().unwrap()],
    );
    agent.await_interval();
    cgroups.run("a", &["fault", "20000"]);
    agent.await_interval();
    let loads = agent.finish().metric("podpmu.memory.load_latency").with("source", "other").total();
    assert_close("loads", loads, 200.0, 10.0);
    let profile = agent.profiles().with("type", "load-latency").with("unit", "cycles");
    assert_eq!(profile.with("podpmu.memory.source", "other").samples() as f64, loads);
}
