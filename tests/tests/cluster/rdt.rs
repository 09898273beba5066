//! RDT and NUMA for real pods.

use std::process::Command;

use podpmu_tests::{Process, Resctrl, eventually, until};
use serde_json::json;

use crate::lab::{IDLE, Lab, container, pod, policy};

fn rdt_for(app: &str, priority: i32) -> serde_json::Value {
    let spec = json!({"podSelector": {"matchLabels": {"app": app}}, "priority": priority, "interval": "2m", "rdt": {"cacheOccupancy": true}});
    policy("ProfilingPolicy", app, spec)
}

#[test]
#[ignore = "needs the test cluster"]
fn the_chart_starts_without_resctrl_and_knows_each_containers_numa_memory() {
    let lab = Lab::installed("sockets");
    let spec = json!({"interval": "1s", "counters": {"sets": ["numa"]}, "rdt": {"memoryBandwidth": true}, "uncore": {"sets": ["power"]}});
    lab.apply(&policy("ProfilingPolicy", "p", spec));
    let memory = eventually("the agent's memory", || {
        lab.collector.samples_with("container", "agent").metric("podpmu.numa.memory").0.pop()
    });
    assert!(memory.value > 1e6, "{memory:?}");
    let gaps = lab.await_reason("profilingpolicy/p", "Measuring")["gaps"].to_string();
    assert!(gaps.contains("this machine has no resctrl"), "{gaps}");
}

#[test]
#[ignore = "needs the test cluster"]
fn the_one_rmid_goes_by_priority_an_exec_joins_and_uninstalling_leaves_no_group() {
    // The test cluster's /sys/fs is its own.
    let folder = tempfile::Builder::new().prefix("resctrl").rand_bytes(0).tempdir_in("/sys/fs");
    let resctrl = Resctrl::mount_in(folder.unwrap(), 2, &[0]);
    let lab = Lab::installed("rmids");
    for (app, priority) in [("low", 0), ("high", 1)] {
        lab.apply(&pod(app, &[container("main", IDLE)]));
        lab.apply(&rdt_for(app, priority));
        until("the RMID to be taken", || {
            resctrl.model().limbo = 0;
            lab.get(&format!("profilingpolicy/{app}"))["status"]["conditions"][0]["reason"]
                == "Measuring"
        });
    }
    let waiting = lab.await_reason("profilingpolicy/low", "NoRmid");
    assert!(
        waiting["conditions"][0]["message"].as_str().unwrap().contains("rmids/low/main"),
        "{waiting}"
    );

    let members = || {
        let model = resctrl.model();
        model.groups.first().map_or(0, |group| model.threads_of(group).len())
    };
    assert_eq!(members(), 1);
    let _exec = Process::spawn(
        Command::new("kubectl").args(["-n", "rmids", "exec", "high", "--", "sleep", "80"]),
    );
    until("the exec, long before the next interval", || members() == 2);

    let mut values = lab.values();
    values["tenants"]["maxRmids"] = 0.into();
    lab.install(&values);
    let refused = lab.await_reason("profilingpolicy/high", "CeilingReached");
    assert!(refused.to_string().contains("tenants.maxRmids") && resctrl.model().groups.is_empty());
    let spec =
        json!({"podSelector": {"matchLabels": {"app": "low"}}, "rdt": {"cacheOccupancy": true}});
    lab.apply(&policy("ClusterProfilingPolicy", "admin", spec));
    until("a cluster policy to get the RMID", || {
        resctrl.model().limbo = 0;
        members() == 1
    });

    crate::lab::run("helm uninstall podpmu -n rmids");
    until("the group to go", || resctrl.model().groups.is_empty());
}
