//! Two NUMA nodes, with a CPU each.

use podpmu_tests::{Agent, Process, assert_close, until};

use crate::{BACKENDS, cgroups_in_a_guest};

#[test]
#[ignore = "needs a guest with two nodes"]
fn memory_and_cpu_time_are_on_the_nodes_where_they_were_put() {
    const BYTES: f64 = 25_000.0 * 4096.0;
    for backend in BACKENDS {
        let cgroups = cgroups_in_a_guest();
        std::fs::write(cgroups.root.join("cgroup.subtree_control"), "+memory +cpuset").unwrap();
        cgroups.make("runs");
        std::fs::write(cgroups.make("holds").join("cpuset.mems"), "1").unwrap();
        let mut agent =
            Agent::counting(&cgroups, "{interval: 1s, counters: {sets: [numa]}}", backend);
        cgroups.run("runs", &["--cpu=0", "spin", "500"]);
        let on_0 = cgroups.cpu_seconds("runs");
        cgroups.run("runs", &["--cpu=1", "spin", "1500"]);
        let on_1 = cgroups.cpu_seconds("runs") - on_0;
        let _holder = Process::spawn(
            &mut cgroups.workload("holds", &["--cpu=0", "fault", "25000", "--hold"]),
        );
        let resident = |agent: &Agent, node| {
            let memory = agent.last_interval().metric("podpmu.numa.memory");
            memory.filter(|it| it.get("cgroup").ends_with("holds")).with("numa_node", node).0[0]
                .value
        };
        until("the pages", || resident(&agent, "1") > 0.99 * BYTES);
        assert_close("node 1", resident(&agent, "1"), BYTES, 2.0);
        assert!(resident(&agent, "0") < BYTES / 100.0);

        let time = agent
            .finish()
            .metric("podpmu.numa.cpu_time")
            .filter(|it| it.get("cgroup").ends_with("runs"));
        assert_close("node 0", time.with("numa_node", "0").total(), on_0, 5.0);
        assert_close("node 1", time.with("numa_node", "1").total(), on_1, 5.0);
    }
}

#[test]
#[ignore = "needs a guest with two nodes"]
fn a_sampled_page_is_on_its_own_node_and_not_on_the_cpus() {
    let cgroups = cgroups_in_a_guest();
    std::fs::write(cgroups.root.join("cgroup.subtree_control"), "+memory +cpuset").unwrap();
    let spec =
        "{interval: 1s, counters: {sets: []}, sampling: [{event: minor-faults, period: 20}]}";
    let mut agent = Agent::counting(&cgroups, spec, "auto");
    let places = [("0", "1"), ("1", "0"), ("1", "1")];
    for (cpu, node) in places {
        let name = format!("on{cpu}in{node}");
        std::fs::write(cgroups.make(&name).join("cpuset.mems"), node).unwrap();
        cgroups.run(&name, &["--cpu", cpu, "fault", "4000"]);
    }
    agent.finish();
    for (cpu, node) in places {
        let own = agent
            .profiles()
            .filter(|it| it.get("podpmu.cgroup.path").ends_with(&format!("on{cpu}in{node}")));
        let pages = own.with("podpmu.memory.area", "[anonymous]").with("cpu.logical_number", cpu);
        assert_close("pages", pages.total(), 4000.0, 2.0);
        assert_eq!(pages.with("podpmu.memory.numa_node", node).total(), pages.total());
    }
}
