//! Work of a known kind and amount, for tests and benchmarks.

mod memory;

use std::hint::black_box;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{
    CapabilitySet, CpuSet, remove_capability_from_bounding_set, sched_setaffinity,
};
use rustix::time::{ClockId, clock_gettime};
use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id,
};

#[derive(Parser)]
struct Options {
    /// Join this cgroup first
    #[arg(long)]
    join: Option<PathBuf>,
    /// Stay on this CPU
    #[arg(long)]
    cpu: Option<usize>,
    /// Run ahead of all ordinary tasks, where that is allowed. Some sandboxes' kernels report no
    /// switch away from their own supervisor, so work that it preempts is counted only in part
    #[arg(long)]
    realtime: bool,
    /// Leave the next program only these capabilities
    #[arg(long, value_delimiter = ',')]
    capabilities: Option<Vec<String>>,
    /// Limit the open files
    #[arg(long)]
    descriptors: Option<u64>,
    #[command(subcommand)]
    work: Work,
}

#[derive(Subcommand)]
enum Work {
    /// Use this much CPU time, and never yield
    Spin { millis: u64 },
    /// Fault this many pages in
    Fault {
        pages: usize,
        /// And keep them for ever
        #[arg(long)]
        hold: bool,
    },
    /// For each line of input, go through a region so many times, while another thread faults
    Regions {
        /// New pages to touch in each call, in which it also sleeps and changes its CPU
        pages: usize,
    },
    /// Fault pages of the heap, the stack, anonymous memory and a file in, for each line of input
    Areas,
    /// Start this many more threads, and another for each line of input. All sleep for ever
    Threads { count: usize },
    /// Copy far more memory than any cache holds, for ever
    Stream,
    /// Work for this long and then sleep for as long, so many times
    Nap { micros: u64, times: u32 },
    /// Wake twice a second for ever
    Tick,
    /// Spin, move to another cgroup, and spin there
    Hop { before_millis: u64, to: PathBuf, after_millis: u64 },
    /// For each line of input, which has a number and a cgroup, go there, fault so many pages in, and come back
    Visit { home: PathBuf },
    /// Pass a byte to and from a peer in that cgroup, and print the nanoseconds for one switch
    PingPong { peer: PathBuf, round_trips: u32 },
    /// The peer
    Echo,
    /// Become another program
    Exec {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

fn main() -> Result<()> {
    let options = Options::parse();
    options.cpu.map(pin).transpose()?;
    if let Some(kept) = options.capabilities {
        for (_, capability) in
            CapabilitySet::all().iter_names().filter(|it| !kept.iter().any(|name| name == it.0))
        {
            remove_capability_from_bounding_set(capability)?;
        }
    }
    if let limit @ Some(_) = options.descriptors {
        setrlimit(Resource::Nofile, Rlimit { current: limit, maximum: limit })?;
    }
    if options.realtime {
        let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
        set_thread_priority_and_policy(thread_native_id(), ThreadPriority::Min, policy).ok();
    }
    options.join.map(join).transpose()?;
    // Before Linux 6.2, joining a cpuset undoes that.
    options.cpu.map(pin).transpose()?;
    match options.work {
        Work::Spin { millis } => spin(millis),
        Work::Fault { pages, hold } => {
            let _memory = memory::touch(pages)?;
            hold.then(sleep_for_ever);
        }
        Work::Regions { pages } => memory::regions(pages)?,
        Work::Areas => memory::areas()?,
        Work::Threads { count } => {
            for () in (0..count).map(drop).chain(std::io::stdin().lines().map(drop)) {
                std::thread::Builder::new().stack_size(64 << 10).spawn(sleep_for_ever)?;
            }
            sleep_for_ever();
        }
        Work::Stream => {
            let (from, mut to) = (vec![1u8; 1 << 30], vec![2u8; 1 << 30]);
            loop {
                black_box(&mut to).copy_from_slice(&from);
            }
        }
        Work::Nap { micros, times } => (0..times).for_each(|_| {
            let (start, span) = (Instant::now(), Duration::from_micros(micros));
            while start.elapsed() < span {}
            std::thread::sleep(span);
        }),
        Work::Tick => loop {
            std::thread::sleep(Duration::from_millis(500));
        },
        Work::Hop { before_millis, to, after_millis } => {
            spin(before_millis);
            join(to)?;
            spin(after_millis);
        }
        Work::Visit { home } => {
            for line in std::io::stdin().lines() {
                let line = line?;
                let (pages, cgroup) = line.split_once(' ').context("no cgroup")?;
                let pages = pages.parse()?;
                join(cgroup.into())?;
                drop(memory::touch(pages)?);
                join(home.clone())?;
                println!("{line}");
            }
        }
        Work::PingPong { peer, round_trips } => ping_pong(peer, round_trips)?,
        Work::Echo => {
            let (input, output, mut byte) = (std::io::stdin(), std::io::stdout(), [0]);
            // Its peer may be killed at any time.
            while rustix::io::read(&input, &mut byte)? == 1
                && rustix::io::write(&output, &byte).is_ok()
            {}
        }
        Work::Exec { command } => {
            let (program, arguments) = command.split_first().context("no command")?;
            return Err(Command::new(program).args(arguments).exec().into());
        }
    }
    Ok(())
}

fn pin(cpu: usize) -> rustix::io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    sched_setaffinity(None, &set)
}

fn sleep_for_ever() {
    loop {
        std::thread::park();
    }
}

fn join(cgroup: PathBuf) -> std::io::Result<()> {
    std::fs::write(cgroup.join("cgroup.procs"), "0")
}

fn spin(millis: u64) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let end = used() + Duration::from_millis(millis);
    while used() < end {
        (0..2000).for_each(|step| _ = black_box(step));
    }
}

/// Prints the best of many short batches, which leaves out those that something else disturbed.
fn ping_pong(peer: PathBuf, round_trips: u32) -> Result<()> {
    const BATCH: u32 = 1000;
    let mut command = Command::new(std::env::current_exe()?);
    let mut peer = command
        .arg("--join")
        .arg(peer)
        .arg("echo")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut to, mut from) = peer.stdin.take().zip(peer.stdout.take()).context("no pipes")?;
    let mut best = Duration::MAX;
    for _ in 0..round_trips / BATCH {
        let start = Instant::now();
        for _ in 0..BATCH {
            to.write_all(&[0])?;
            from.read_exact(&mut [0])?;
        }
        best = best.min(start.elapsed());
    }
    drop(to);
    peer.wait()?;
    println!("{}", best.as_nanos() as f64 / f64::from(2 * BATCH));
    Ok(())
}
