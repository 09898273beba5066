//! A model of resctrl, mounted through FUSE so that the real agent can use it.

mod model;

use std::ffi::OsStr;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, UNIX_EPOCH};

use fuser::*;
pub use model::Model;
use tempfile::TempDir;

pub struct Resctrl {
    // Unmounted before its folder is removed.
    _session: BackgroundSession,
    folder: TempDir,
    model: Arc<Mutex<Model>>,
}

impl Resctrl {
    pub fn mount(rmids: usize, domains: &[u32]) -> Self {
        Self::mount_in(TempDir::new().unwrap(), rmids, domains)
    }

    pub fn mount_in(folder: TempDir, rmids: usize, domains: &[u32]) -> Self {
        let model =
            Arc::new(Mutex::new(Model { rmids, domains: domains.into(), ..Model::default() }));
        let paths = Mutex::new(vec![String::new()]);
        let mut config = Config::default();
        config.mount_options.push(MountOption::DefaultPermissions);
        let server = Server { model: Arc::clone(&model), paths };
        Self { _session: spawn_mount(server, &folder, &config).unwrap(), folder, model }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn flag(&self) -> String {
        format!("--resctrl-root={}", self.path().display())
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    /// The group that a thread is in; empty for the default group.
    pub fn group_of(&self, thread: u32) -> String {
        self.model().threads.get(&thread).cloned().unwrap_or_default()
    }
}

struct Server {
    model: Arc<Mutex<Model>>,
    /// By inode, from 1.
    paths: Mutex<Vec<String>>,
}

impl Server {
    fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    fn path(&self, inode: INodeNo) -> String {
        self.paths.lock().unwrap()[inode.0 as usize - 1].clone()
    }

    fn child(&self, parent: INodeNo, name: impl AsRef<OsStr>) -> String {
        format!("{}/{}", self.path(parent), name.as_ref().display()).trim_start_matches('/').into()
    }

    fn attributes(&self, path: &str) -> FileAttr {
        let mut paths = self.paths.lock().unwrap();
        let index = paths.iter().position(|it| it == path).unwrap_or_else(|| {
            paths.push(path.into());
            paths.len() - 1
        });
        FileAttr {
            ino: INodeNo(index as u64 + 1),
            kind: if self.model().list(path).is_some() {
                FileType::Directory
            } else {
                FileType::RegularFile
            },
            perm: if ["", "mon_groups"].contains(&path) { 0o555 } else { 0o755 },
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
        }
    }
}

fn errno(error: rustix::io::Errno) -> Errno {
    Errno::from_i32(error.raw_os_error())
}

impl Filesystem for Server {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let names = self.model().list(&self.path(parent)).unwrap_or_default();
        match names.iter().any(|it| name == it.as_str()) {
            true => reply.entry(
                &Duration::ZERO,
                &self.attributes(&self.child(parent, name)),
                Generation(0),
            ),
            false => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &self.attributes(&self.path(inode)));
    }

    fn readdir(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        mut reply: ReplyDirectory,
    ) {
        let names = self.model().list(&self.path(inode)).unwrap_or_default();
        for (next, name) in (1..).zip(names).skip(offset as usize) {
            let child = self.attributes(&self.child(inode, &name));
            if reply.add(child.ino, next, child.kind, name) {
                break;
            }
        }
        reply.ok();
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let text = self.model().read(&self.path(inode));
        reply.data(&Vec::from_iter(text.bytes().skip(offset as usize).take(size as usize)));
    }

    fn write(
        &self,
        _: &Request,
        inode: INodeNo,
        _: FileHandle,
        _: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        let (path, thread) = (self.path(inode), String::from_utf8_lossy(data).trim().parse());
        let result = match (model::split(&path), thread) {
            ((group, "tasks"), Ok(thread)) => self.model().assign(group, thread),
            _ => Err(rustix::io::Errno::INVAL),
        };
        match result {
            Ok(()) => reply.written(data.len() as u32),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn mkdir(
        &self,
        _: &Request,
        parent: INodeNo,
        name: &OsStr,
        _: Mode,
        _: Mode,
        _: Owner,
        _: &[SecurityContext<'_>],
        reply: ReplyEntry,
    ) {
        let path = self.child(parent, name);
        let result = self.model().create(&path);
        match result {
            Ok(()) => reply.entry(&Duration::ZERO, &self.attributes(&path), Generation(0)),
            Err(error) => reply.error(errno(error)),
        }
    }

    fn rmdir(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        match self.model().remove(&self.child(parent, name)) {
            Ok(()) => reply.ok(),
            Err(error) => reply.error(errno(error)),
        }
    }
}
