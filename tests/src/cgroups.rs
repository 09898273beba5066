//! A cgroup subtree of the test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::process::number_after;
use crate::{Process, sibling_binary};

/// Declare it before the processes that run in it, so that they end first.
pub struct Cgroups {
    pub root: PathBuf,
    name: String,
}

impl Cgroups {
    pub fn create() -> Self {
        static SERIAL: AtomicU32 = AtomicU32::new(0);
        let mounts = ["/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified", "/sys/fs/cgroup"]
            .map(Path::new);
        let mount = mounts
            .into_iter()
            .find(|it| it.join("cgroup.procs").exists())
            .expect("a cgroup hierarchy");
        let name = format!(
            "podpmu-test-{}-{}",
            std::process::id(),
            SERIAL.fetch_add(1, Ordering::Relaxed)
        );
        let root = mount.join(&name);
        fs::create_dir(&root).expect("root is needed to make cgroups");
        Self { root, name }
    }

    /// The path of container number `n`, in a pod of its own, and its ID.
    pub fn container(n: usize) -> (String, String) {
        let id = format!("{:016x}", (n as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15)).repeat(4);
        (format!("kubepods/burstable/pod{}/{id}", Self::pod_uid(n)), id)
    }

    pub fn pod_uid(n: usize) -> String {
        format!("00000000-0000-4000-8000-{n:012}")
    }

    pub fn make(&self, path: &str) -> PathBuf {
        let folder = self.root.join(path);
        fs::create_dir_all(&folder).unwrap();
        folder
    }

    pub fn remove(&self, path: &str) {
        let folder = self.root.join(path);
        crate::until("a cgroup to empty", || remove_tree(&folder));
    }

    /// The path as perf takes it, from the hierarchy's root.
    pub fn perf_name(&self, path: &str) -> String {
        format!("{}/{path}", self.name)
    }

    /// The `workload` program, which joins this cgroup before it does its work.
    pub fn workload(&self, path: &str, arguments: &[&str]) -> Command {
        let mut command = Command::new(sibling_binary("workload"));
        command.arg("--join").arg(self.make(path)).args(arguments);
        command
    }

    /// Runs another program in this cgroup.
    pub fn exec(&self, path: &str, program: &Path, arguments: &[&str]) -> Command {
        let mut command = self.workload(path, &["exec"]);
        command.arg(program).args(arguments);
        command
    }

    /// A process that has joined this cgroup, and does nothing.
    pub fn sleeper(&self, path: &str) -> Process {
        let process = Process::spawn(&mut self.workload(path, &["tick"]));
        process.await_cgroup(path);
        process
    }

    /// A process for [`Self::visit`], which is in no container meanwhile.
    pub fn visitor(&self) -> Process {
        let home = self.make("kubepods");
        let mut visitor = Process::piped(
            &mut self.workload("kubepods", &["--realtime", "visit", home.to_str().unwrap()]),
        );
        // Its first visit has faults of its own.
        visitor.order(&format!("1 {}", home.display()));
        visitor
    }

    /// Container number `n` comes, faults so many pages in, and goes with its pod.
    pub fn visit(&self, visitor: &mut Process, n: usize, pages: usize) {
        let folder = self.make(&Self::container(n).0);
        visitor.order(&format!("{pages} {}", folder.display()));
        folder.ancestors().take(2).for_each(|it| fs::remove_dir(it).unwrap());
    }

    /// Runs a workload to its end, undisturbed.
    pub fn run(&self, path: &str, arguments: &[&str]) {
        assert!(self.workload(path, &["--realtime"]).args(arguments).status().unwrap().success());
    }

    /// The scheduler's own account, which shares nothing with perf events.
    pub fn cpu_seconds(&self, path: &str) -> f64 {
        let stat = fs::read_to_string(self.root.join(path).join("cpu.stat")).expect("cgroup v2");
        number_after(&stat, "usage_usec").unwrap() as f64 / 1e6
    }
}

pub(crate) fn remove_tree(folder: &Path) -> bool {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|it| it.is_dir()) {
            remove_tree(&entry.path());
        }
    }
    fs::remove_dir(folder).is_ok() || !folder.exists()
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        self.remove("");
    }
}
