//! The forms in which profiles leave.

use std::process::Command;

use podpmu_tests::{Agent, Answer, Cgroups, Collector, Process, agent_command, program, until};

const SPEC: &str =
    "{interval: 1s, sampling: [{event: cpu-clock, frequency: 999}, {event: minor-faults}]}";

fn printed(output: &str) -> Agent {
    let cgroups = Cgroups::create();
    let _busy = Process::spawn(&mut cgroups.exec("a;b", &program("split-go"), &["999"]));
    let mut agent =
        Agent::start(agent_command(), &cgroups, SPEC, &["--count=2", "--output", output]);
    assert!(agent.process.wait().success(), "{}", agent.log());
    agent
}

#[test]
#[ignore = "needs root"]
fn go_tool_pprof_shows_the_split_and_the_threads() {
    let agent = printed("pprof");
    let pprof = |report| {
        let output = Command::new("go")
            .args(["tool", "pprof", report])
            .arg(agent.output_file())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let top = pprof("-top");
    let share = top
        .lines()
        .find(|it| it.ends_with(" main.hot"))
        .unwrap()
        .split_whitespace()
        .nth(4)
        .unwrap();
    assert!(
        top.contains("Type: cpu")
            && (72.0..78.0).contains(&share.trim_end_matches('%').parse::<f64>().unwrap()),
        "{top}"
    );
    let tags = pprof("-tags");
    assert!(
        ["thread.name", "split-go", "cpu.logical_number", "workload"]
            .iter()
            .all(|it| tags.contains(it)),
        "{tags}"
    );
}

#[test]
#[ignore = "needs root"]
fn folded_stacks_run_from_the_event_to_the_innermost_function() {
    let output = printed("folded").output();
    let line = output.lines().find(|it| it.contains(";main.hot ")).unwrap();
    let (stack, nanos) = line.rsplit_once(' ').unwrap();
    assert!(
        stack.starts_with("cpu;/podpmu-test")
            && stack.contains("/a:b;split-go;split-go;runtime.goexit"),
        "{line}"
    );
    assert!(nanos.parse::<u64>().unwrap() > 1_000_000);

    let mut agent = Agent::start(agent_command(), &Cgroups::create(), "{}", &["--output=folded"]);
    assert!(!agent.process.wait().success() && agent.log().contains("no policy asks"));
}

#[test]
#[ignore = "needs root"]
fn a_collector_without_profiles_is_named_once_and_gets_the_metrics() {
    for protocol in ["grpc", "http/protobuf"] {
        let (cgroups, collector) = (Cgroups::create(), Collector::start([127, 0, 0, 1], None));
        collector.answer(Answer::NoProfiles);
        let _busy = Process::spawn(&mut cgroups.exec("a", &program("split-c"), &["999"]));
        let mut command = agent_command();
        command.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", collector.address));
        command.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
        let mut agent = Agent::start(command, &cgroups, SPEC, &[]);
        until("two refusals", || {
            collector.requests().iter().filter(|it| !it.accepted).count() >= 2
        });
        assert!(collector.samples().event("cpu_clock").total() > 0.0);
        assert_eq!(agent.log().matches("cannot export").count(), 1, "{}", agent.log());
        assert!(agent.log().contains("service.profilesSupport"));

        collector.answer(Answer::Accept);
        until("a profile", || collector.profiles().0.iter().any(|it| it.has("hot")));
        assert!(agent.stop().success());
    }
}
