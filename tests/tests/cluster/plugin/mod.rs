//! `kubectl podpmu`, as kubectl runs it, against the real agent.

mod access;
mod profile;
mod top;
mod why;

use std::process::Command;

use podpmu_tests::{Terminal, sibling_binary, until};
use serde_json::Value;
use tempfile::TempDir;

use crate::lab::{Lab, SPIN, agent_process, container, pod};

struct Plugin<'a> {
    lab: &'a Lab,
    /// It is on the path, and is where the commands run.
    folder: TempDir,
}

impl<'a> Plugin<'a> {
    fn of(lab: &'a Lab) -> Self {
        let folder = TempDir::new().unwrap();
        for name in ["kubectl-podpmu", "kubectl_complete-podpmu"] {
            std::os::unix::fs::symlink(sibling_binary("kubectl-podpmu"), folder.path().join(name))
                .unwrap();
        }
        Self { lab, folder }
    }

    fn path(&self) -> String {
        format!("{}:{}", self.folder.path().display(), std::env::var("PATH").unwrap())
    }

    fn kubectl(&self) -> Command {
        let mut command = Command::new("kubectl");
        command.env("PATH", self.path()).current_dir(&self.folder);
        command
    }

    fn command(&self, line: &str) -> Command {
        let mut command = self.kubectl();
        command.arg("podpmu").args(line.split(' ')).args(["-n", self.lab.namespace]);
        command
    }

    #[track_caller]
    fn run(&self, line: &str) -> String {
        let output = self.command(line).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{line} -o json"))).unwrap()
    }

    #[track_caller]
    fn refuses(&self, line: &str, cause: &str) {
        let output = self.command(line).output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && said.contains(cause), "{line}: {said}");
    }

    fn terminal(&self) -> Terminal {
        Terminal::open(self.folder.path(), &self.path())
    }

    /// Returns once the agent measures them.
    fn start(&self, pods: &[Value]) {
        pods.iter().for_each(|it| self.lab.apply(it));
        until("the pods to show", || {
            let listed = self.command("top").output().unwrap().stdout;
            let is_listed = |it: &Value| {
                String::from_utf8_lossy(&listed)
                    .contains(&format!(" {} ", it["metadata"]["name"].as_str().unwrap()))
            };
            pods.iter().all(is_listed)
        });
    }
}

fn spinner(name: &str, cpu: u32) -> Value {
    pod(name, &[container("main", &format!("exec taskset -c {cpu} sh -c '{SPIN}'"))])
}

/// Without a policy, any perf event that the agent has open is a session's.
fn await_nothing_counted() {
    until("the agent to let go", || podpmu_tests::perf_events_of(&agent_process().unwrap()) == 0);
}

/// One installation serves them all, since each takes a quarter of a minute.
#[test]
#[ignore = "needs the test cluster"]
fn the_commands_work_without_a_policy_and_export_nothing() {
    let lab = Lab::installed("plugin");
    let plugin = Plugin::of(&lab);
    plugin.start(&[spinner("victim", 0), spinner("hog", 0), spinner("bystander", 1)]);
    why::names_the_hog(&plugin);
    top::is_plain_in_a_pipe(&plugin);
    top::is_live_in_a_terminal(&plugin);
    access::completes_names(&plugin);
    access::examines_each_kind_of_node(&plugin);
    access::is_for_admins_only(&plugin);
    lab.kubectl("delete pods victim hog");
    why::tells_a_limit_from_a_neighbour(&plugin);
    lab.kubectl("delete pods bystander limited");
    plugin.start(&[profile::pod_with_a_hostile_name()]);
    top::counts_each_thread(&plugin);
    profile::draws_a_flame_graph(&plugin);
    profile::leaves_nothing_behind(&plugin);
    access::says_what_is_in_the_way(&plugin);

    let of_the_agents = |metric: &str| {
        metric.starts_with("podpmu.agent.") || metric.starts_with("podpmu.operator.")
    };
    let exported = lab.collector.samples().filter(|it| !of_the_agents(&it.metric));
    assert!(
        exported.is_empty() && lab.collector.profiles().0.is_empty(),
        "{:?}",
        exported.0.first()
    );
}
