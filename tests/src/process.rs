//! A child process that ends with its test.

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, prlimit};
use rustix::thread::{CpuSet, sched_setaffinity};

pub struct Process(pub Child);

/// A binary that cargo has built beside the running one.
pub fn sibling_binary(name: &str) -> PathBuf {
    let running = std::env::current_exe().unwrap();
    let mut candidates = running.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is not built; use `make test`"))
}

/// How many perf events are open in the process that has this folder in /proc.
pub fn perf_events_of(process: &Path) -> usize {
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    descriptors
        .filter(|it| it.path().read_link().is_ok_and(|it| it == *"anon_inode:[perf_event]"))
        .count()
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    /// For a workload that takes orders.
    pub fn piped(command: &mut Command) -> Self {
        Self::spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()))
    }

    /// Returns when it has been carried out.
    pub fn order(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
        self.0.stdout.as_mut().unwrap().read_exact(&mut vec![0; line.len() + 1]).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn while_stopped(&self, work: impl FnOnce()) {
        self.signal(Signal::STOP);
        work();
        self.signal(Signal::CONT);
    }

    pub fn perf_events(&self) -> usize {
        perf_events_of(&self.proc(""))
    }

    pub fn wait(&mut self) -> ExitStatus {
        crate::eventually("a process to exit", || self.0.try_wait().unwrap())
    }

    pub fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.0.id()).into()
    }

    pub fn threads(&self) -> Vec<u32> {
        let folders = fs::read_dir(self.proc("task")).unwrap().flatten();
        folders.map(|it| it.file_name().to_string_lossy().parse().unwrap()).collect()
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(self.proc("fd")).unwrap().count()
    }

    /// A pool of connections grows and shrinks by chance.
    pub fn descriptors_but_sockets(&self) -> usize {
        let targets = fs::read_dir(self.proc("fd")).unwrap().flat_map(|it| it?.path().read_link());
        targets.filter(|it| !it.to_string_lossy().starts_with("socket:")).count()
    }

    pub fn resident_bytes(&self) -> u64 {
        1024 * self.number("status", "VmRSS:")
    }

    /// Absent once it has exited.
    pub fn peak_resident_bytes(&self) -> Option<u64> {
        Some(1024 * number_after(&fs::read_to_string(self.proc("status")).ok()?, "VmHWM:")?)
    }

    /// Of its first thread.
    pub fn cpu_seconds(&self) -> f64 {
        self.number("schedstat", "") as f64 / 1e9
    }

    /// What its first thread has spent runnable and not running.
    pub fn waited_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.proc("schedstat")).unwrap();
        stat.split(' ').nth(1).unwrap().parse::<f64>().unwrap() / 1e9
    }

    pub fn await_cgroup(&self, path: &str) {
        crate::until("a process to join", || {
            fs::read_to_string(self.proc("cgroup")).unwrap().contains(&format!("/{path}\n"))
        });
    }

    pub fn pin(&self, cpu: usize) {
        let mut set = CpuSet::new();
        set.set(cpu);
        sched_setaffinity(Some(Pid::from_child(&self.0)), &set).unwrap();
    }

    fn number(&self, file: &str, label: &str) -> u64 {
        number_after(&fs::read_to_string(self.proc(file)).unwrap(), label).unwrap()
    }

    /// Of its first thread, by the scheduler's own account.
    pub fn switches(&self) -> u64 {
        ["voluntary", "nonvoluntary"]
            .map(|it| self.number("status", &format!("{it}_ctxt_switches:")))
            .iter()
            .sum()
    }

    /// From now on it can open only so many more.
    pub fn limit_descriptors(&self, more: usize) {
        let is_free = |it: &u64| self.proc(&format!("fd/{it}")).read_link().is_err();
        self.set_descriptor_limit((0..).filter(is_free).nth(more));
    }

    pub fn lift_descriptor_limit(&self) {
        self.set_descriptor_limit(getrlimit(Resource::Nofile).maximum);
    }

    fn set_descriptor_limit(&self, current: Option<u64>) {
        let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
        prlimit(Some(Pid::from_child(&self.0)), Resource::Nofile, limit).unwrap();
    }
}

pub(crate) fn number_after(text: &str, label: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?.parse().ok()
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
