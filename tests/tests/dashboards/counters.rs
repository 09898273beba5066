//! Perf counters as a FUSE file, since the agent reads its descriptors without the C library.
//! `programs/pmu-shim.c` opens it in place of each event.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, UNIX_EPOCH};

use fuser::*;

/// What each read adds to the time enabled. It is long, so that no count seems impossible.
const NANOS: u64 = 1 << 40;

#[derive(Clone, Copy)]
pub struct Counter {
    pub attr_type: u64,
    pub config: u64,
    /// 0 for a whole CPU.
    pub cgroup: u64,
    /// All ones for the calling thread.
    pub cpu: u64,
}

#[derive(Default)]
struct Group {
    members: Vec<Counter>,
    reads: u64,
}

struct Server<F> {
    /// By file handle.
    groups: Mutex<Vec<Group>>,
    turns: u64,
    count: F,
}

/// `count` gives a counter's true total. A core's events get a counter once in so many `turns`.
pub fn mount(
    file: &Path,
    turns: u64,
    count: impl Fn(Counter) -> u64 + Send + Sync + 'static,
) -> BackgroundSession {
    File::create(file).unwrap();
    spawn_mount(Server { groups: Mutex::default(), turns, count }, file, &Config::default())
        .unwrap()
}

impl<F: Fn(Counter) -> u64 + Send + Sync + 'static> Filesystem for Server<F> {
    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let attributes = FileAttr {
            ino,
            kind: FileType::RegularFile,
            perm: 0o600,
            nlink: 1,
            atime: UNIX_EPOCH,
            mtime: UNIX_EPOCH,
            ctime: UNIX_EPOCH,
            crtime: UNIX_EPOCH,
            size: 0,
            blocks: 0,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        };
        reply.attr(&Duration::MAX, &attributes);
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        let mut groups = self.groups.lock().unwrap();
        groups.push(Group::default());
        reply.opened(FileHandle(groups.len() as u64 - 1), FopenFlags::FOPEN_DIRECT_IO);
    }

    /// As a group's leader answers.
    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: u64,
        _: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let group = &mut self.groups.lock().unwrap()[handle.0 as usize];
        group.reads += 1;
        let (leader, enabled) = (group.members[0], group.reads * NANOS);
        let is_multiplexed = leader.cgroup != 0 && leader.attr_type != crate::model::SOFTWARE;
        let turns = if is_multiplexed { self.turns } else { 1 };
        let head = [group.members.len() as u64, enabled, enabled / turns];
        let counts = group.members.iter().map(|&it| (self.count)(it) / turns);
        reply.data(&Vec::from_iter(head.into_iter().chain(counts).flat_map(u64::to_ne_bytes)));
    }

    /// Adds a member. Enabling has no data, and nothing to do.
    fn ioctl(
        &self,
        _: &Request,
        _: INodeNo,
        handle: FileHandle,
        _: IoctlFlags,
        _: u32,
        data: &[u8],
        _: u32,
        reply: ReplyIoctl,
    ) {
        let words = Vec::from_iter(data.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it)));
        if let [attr_type, config, cgroup, cpu] = words[..] {
            let counter = Counter { attr_type, config, cgroup, cpu };
            self.groups.lock().unwrap()[handle.0 as usize].members.push(counter);
        }
        reply.ioctl(0, &[]);
    }
}
