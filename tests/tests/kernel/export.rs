//! OTLP over both protocols, to a Collector that is well and one that is not.

use std::fs;

use podpmu_tests::{Agent, Answer, Cgroups, Collector, Samples, Tls, agent_command, until};
use rustix::process::Signal;

use crate::{FAULTS, LOOPBACK, OS, assert_faults};

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

/// `settings` are further variables, without the prefix OTEL_EXPORTER_OTLP_.
fn export(
    cgroups: &Cgroups,
    collector: &Collector,
    protocol: &str,
    settings: &[(&str, &str)],
) -> Agent {
    let scheme = if settings.iter().any(|it| it.0 == "CERTIFICATE") { "https" } else { "http" };
    let endpoint = format!("{scheme}://{}", collector.address);
    let mut command = agent_command();
    for (name, value) in
        [("ENDPOINT", endpoint.as_str()), ("PROTOCOL", protocol)].iter().chain(settings)
    {
        command.env(format!("OTEL_EXPORTER_OTLP_{name}"), value);
    }
    command.env("OTEL_METRIC_EXPORT_INTERVAL", "700");
    Agent::start(command, cgroups, OS, &[])
}

fn one_container() -> (Cgroups, String, String) {
    let (cgroups, (path, id)) = (Cgroups::create(), Cgroups::container(0));
    cgroups.make(&path);
    (cgroups, path, id)
}

fn faults(collector: &Collector, id: &str) -> Option<f64> {
    let series = collector.samples_with("container.id", id).event("minor_faults");
    (!series.is_empty()).then(|| series.total())
}

#[test]
#[ignore = "needs root"]
fn mutual_tls_headers_and_gzip_work_and_certificates_may_rotate() {
    for protocol in PROTOCOLS {
        let ((cgroups, path, id), folder) = (one_container(), tempfile::tempdir().unwrap());
        let [authority, certificate, key] =
            ["ca", "crt", "key"].map(|name| folder.path().join(name).display().to_string());
        let issue = || {
            let tls = Tls::for_host("127.0.0.1");
            for (path, pem) in
                [(&authority, &tls.authority), (&certificate, &tls.certificate), (&key, &tls.key)]
            {
                fs::write(path, pem).unwrap();
            }
            tls
        };
        let mut collector = Collector::start(LOOPBACK, Some(&issue()));
        let settings = [
            ("CERTIFICATE", authority.as_str()),
            ("CLIENT_CERTIFICATE", &certificate),
            ("CLIENT_KEY", &key),
            ("HEADERS", "authorization=Bearer%20s3cret\n"),
            ("COMPRESSION", "gzip"),
        ];
        let mut agent = export(&cgroups, &collector, protocol, &settings);
        until("data", || faults(&collector, &id).is_some());
        until("the agent's own metrics", || {
            !collector.samples_with("service.name", "podpmu-agent").is_empty()
        });

        collector.go_down();
        collector.come_back(Some(&Tls::for_host("127.0.0.1")));
        until("the stranger to be refused", || agent.log().contains("Check the certificates"));
        cgroups.run(&path, &["fault", "1000"]);
        collector.go_down();
        collector.come_back(Some(&issue()));
        until("the faults", || faults(&collector, &id) >= Some(1000.0));
        assert!(agent.stop().success() && !agent.log().contains("s3cret"), "{}", agent.log());

        let (encoding, path) = if protocol == "grpc" {
            ("grpc-encoding", "MetricsService/Export")
        } else {
            ("content-encoding", "/v1/metrics")
        };
        for request in collector.requests() {
            assert!(request.path.ends_with(path), "{request:?}");
            assert!(
                request.headers["authorization"] == "Bearer s3cret"
                    && request.headers[encoding] == "gzip",
                "{request:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs root"]
fn totals_and_ended_containers_survive_every_kind_of_outage() {
    for protocol in PROTOCOLS {
        let (cgroups, path, id) = one_container();
        let mut collector = Collector::start(LOOPBACK, None);
        collector.go_down();
        let mut agent = export(&cgroups, &collector, protocol, &[("TIMEOUT", "500")]);
        until("the complaint", || agent.log().contains("Connection refused"));
        for (n, outage) in [(1, None), (2, Some(Answer::Unavailable)), (3, Some(Answer::Hang))] {
            outage.inspect(|&answer| collector.answer(answer));
            let (brief, requests) = (Cgroups::container(n).0, collector.requests().len());
            cgroups.run(&path, &["fault", "1000"]);
            cgroups.run(&brief, &["fault", "1000"]);
            cgroups.remove(&brief);
            match outage {
                Some(_) => until("several tries", || collector.requests().len() > requests + 3),
                None => {
                    collector.answer(Answer::Unavailable);
                    collector.come_back(None);
                }
            }
        }
        collector.answer(Answer::Accept);
        until("the totals", || faults(&collector, &id) >= Some(3000.0));
        assert!(agent.stop().success(), "{}", agent.log());
        assert!(faults(&collector, &id) < Some(3120.0));
        for n in 1..=3 {
            assert!(
                (1000.0..1040.0).contains(&faults(&collector, &Cgroups::container(n).1).unwrap())
            );
        }
        assert_eq!(agent.log().matches("Connection refused").count(), 1, "{}", agent.log());
    }
}

#[test]
#[ignore = "needs root"]
fn requests_shrink_to_what_the_collector_takes() {
    for protocol in PROTOCOLS {
        let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
        (0..100).for_each(|n| drop(cgroups.make(&Cgroups::container(n).0)));
        collector.answer(Answer::Limit(10_000));
        let mut agent = export(&cgroups, &collector, protocol, &[]);
        until("every container", || collector.samples().values_of("container.id").len() == 100);
        assert!(agent.stop().success() && agent.log().is_empty(), "{}", agent.log());
        assert!((1..6).contains(&collector.requests().iter().filter(|it| !it.accepted).count()));
    }
}

#[test]
#[ignore = "needs root"]
fn a_refusal_and_a_partial_success_are_reported_and_not_sent_again() {
    for protocol in PROTOCOLS {
        let ((cgroups, _, id), collector) = (one_container(), Collector::start(LOOPBACK, None));
        collector.answer(Answer::Unauthorized);
        let mut agent = export(&cgroups, &collector, protocol, &[]);
        until("the complaint", || agent.log().contains("Check the credentials"));
        collector.answer(Answer::RejectSome);
        until("the complaint", || agent.log().contains("too old"));
        let dropped = || collector.samples_with("reason", "refused").last();
        until("the drop to be counted", || dropped() >= Some(1.0));
        assert!(!agent.stop().success());
        let rejected = collector.samples().metric("podpmu.agent.export.rejected").last();
        let requests =
            collector.requests().into_iter().filter(|it| it.accepted && it.has_containers);
        assert_eq!(rejected, Some(requests.count() as f64));
        let series = collector.samples_with("container.id", &id).event("cpu_clock").0;
        assert!(series[0].time > series[0].start, "the refused zero point came again");
        assert!(series.array_windows().all(|[a, b]| a.time < b.time));
    }
}

#[test]
#[ignore = "needs root"]
fn a_pause_that_the_collector_asks_for_is_kept_even_on_the_way_out() {
    for protocol in PROTOCOLS {
        let ((cgroups, path, id), collector) = (one_container(), Collector::start(LOOPBACK, None));
        collector.answer(Answer::TooMany);
        let mut agent = export(&cgroups, &collector, protocol, &[]);
        // The SDK sends the agent's own metrics, and goes by its own rules.
        let tries = || {
            Vec::from_iter(
                collector.requests().into_iter().filter(|it| it.has_containers).map(|it| it.time),
            )
        };
        until("a second try", || tries().len() > 1);
        cgroups.run(&path, &["fault", "1000"]);
        let before = tries().len();
        agent.process.signal(Signal::TERM);
        until("a try on the way out", || tries().len() > before);
        collector.answer(Answer::Accept);
        assert!(agent.process.wait().success(), "{}", agent.log());
        assert!(tries().array_windows().all(|[a, b]| (*b - *a).as_secs() >= 1));
        assert_faults(&collector.samples_with("container.id", &id), 1000, 1);
    }
}

#[test]
#[ignore = "needs root"]
fn the_backlog_keeps_the_containers_that_ended_last_and_counts_the_rest() {
    const KEPT: usize = 2048;
    let (cgroups, collector) = (Cgroups::create(), Collector::start(LOOPBACK, None));
    let mut visitor = cgroups.visitor();
    collector.answer(Answer::WebPage);
    let mut agent = Agent::exporting(&cgroups, &collector, FAULTS, &[]);
    let (ended, entries) = (2 * KEPT + 300, agent.process.map_entries());
    for n in 0..ended {
        cgroups.visit(&mut visitor, n, 1 + n % 9);
        if n % 400 == 399 {
            until("the agent to catch up", || agent.process.map_entries() <= entries + 1);
        }
    }
    until("the complaint", || agent.log().contains("a web page"));
    collector.answer(Answer::Accept);
    assert!(agent.stop().success(), "{}", agent.log());

    let arrived = collector.samples().event("minor_faults").by("container.id");
    let total = |n| arrived.get(&Cgroups::container(n).1).and_then(Samples::last);
    (ended - KEPT..ended)
        .for_each(|n| assert_eq!(total(n), Some((1 + n % 9) as f64), "container {n}"));
    let dropped = collector.samples_with("reason", "backlog").last().unwrap() as usize;
    // Each has had one report or two.
    let lost = ended - arrived.len();
    assert!(lost > 0 && (lost..=ended).contains(&dropped), "{lost} lost, {dropped} counted");
}
