//! Redis under redis-benchmark, with the default policy and with no agent.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use podpmu_tests::{Answer, Cgroups, Collector, Process, policy_file, until};

use crate::{last_cpu, print_table};

const REQUESTS: &str = "40000";

/// Many short pairs in both orders, since a VM's speed drifts by far more than is to be seen.
pub fn run(program: &str, pairs: usize) {
    let (cgroups, own, collector) =
        (Cgroups::create(), Cgroups::create(), Collector::start([127, 0, 0, 1], None));
    collector.answer(Answer::Discard);
    let [server, client] = [0, 1].map(|n| Cgroups::container(n).0);
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let (port, cpu, policy) = (address.port().to_string(), last_cpu(), policy_file("{}"));
    let serve = [&cpu, "exec", program, "--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let _server = Process::spawn(cgroups.workload(&server, &serve).stdout(Stdio::null()));
    until("Redis", || TcpStream::connect(address).is_ok());

    let throughput = |with_agent: bool| -> f64 {
        let requests = collector.requests().len();
        let start = || {
            Process::spawn(
                own.agent(&cgroups, &collector)
                    .arg("--policy")
                    .arg(policy.path())
                    .stderr(Stdio::null()),
            )
        };
        let agent = with_agent.then(start);
        match agent {
            Some(_) => until("the first export", || collector.requests().len() > requests),
            // The same rest before each.
            None => std::thread::sleep(std::time::Duration::from_millis(300)),
        }
        let load = [
            "--cpu=0",
            "exec",
            "redis-benchmark",
            "-p",
            &port,
            "-n",
            REQUESTS,
            "-t",
            "set,get",
            "--csv",
        ];
        let (start, output) =
            (std::time::Instant::now(), cgroups.workload(&client, &load).output().unwrap());
        assert!(output.status.success());
        2.0 * REQUESTS.parse::<f64>().unwrap() / start.elapsed().as_secs_f64()
    };
    let all = Vec::from_iter((0..pairs).map(|pair| {
        let mut both = [pair % 2 == 0, pair % 2 == 1].map(throughput);
        both.rotate_left(pair % 2);
        both
    }));
    let mean = |of: &dyn Fn(&[f64; 2]) -> f64| all.iter().map(of).sum::<f64>() / pairs as f64;
    let change = mean(&|[with, without]| (with / without).ln());
    let error = (mean(&|[with, without]| ((with / without).ln() - change).powi(2))
        / (pairs - 1) as f64)
        .sqrt();
    let [change, low, high] = [0.0, -1.96, 1.96].map(|it| 100.0 * (change + it * error).exp_m1());
    let row = vec![
        format!("{:.0}", mean(&|it| it[1])),
        format!("{:.0}", mean(&|it| it[0])),
        format!("{change:+.2}%"),
        format!("{low:+.2}% to {high:+.2}%"),
    ];
    let title = format!("Redis, SET and GET from 50 clients, in {pairs} pairs of runs.");
    print_table(&title, &["Requests a second", "With podpmu", "Change", "95% confidence"], [row]);
}
