//! What another process has mapped, and its files. All but [`Name`] are for the inspector's thread.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};

/// Room for four times the kernel's usual limit of 65,530 mappings.
const MAX_MAPS_BYTES: u64 = 32 << 20;

/// A thread's name. A process goes by that of its first thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Name([u8; Self::LENGTH]);

impl Name {
    /// The kernel cuts off the rest.
    pub const LENGTH: usize = 15;

    pub fn new(bytes: &[u8]) -> Self {
        Self(std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)))
    }

    pub fn of(thread: u32) -> Option<Self> {
        Some(Self::new(std::fs::read(format!("/proc/{thread}/comm")).ok()?.strip_suffix(b"\n")?))
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.split(|&it| it == 0).next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    pub executable: bool,
    pub file: MappedFile,
}

/// Memory that is in no file has the inode 0, and a path such as `[heap]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MappedFile {
    pub path: PathBuf,
    pub device: (u32, u32),
    pub inode: u64,
}

pub fn mappings(thread: u32) -> io::Result<Vec<Mapping>> {
    let file = File::open(format!("/proc/{thread}/maps"))?;
    let lines = BufReader::new(file.take(MAX_MAPS_BYTES)).split(b'\n');
    lines.filter_map(|line| line.map(|it| parse_mapping(&it)).transpose()).collect()
}

fn parse_mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&it| it == b' ');
    let mut next = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let ((start, end), rights, offset) = (next()?.split_once('-')?, next()?, hex(next()?)?);
    let ((major, minor), inode) = (next()?.split_once(':')?, next()?.parse().ok()?);
    let path = OsStr::from_bytes(fields.next().unwrap_or_default().trim_ascii_start()).into();
    let file = MappedFile { path, device: (hex(major)? as u32, hex(minor)? as u32), inode };
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        executable: rights.contains('x'),
        file,
    })
}

/// A process's root folder. It stays readable after the process has gone.
pub struct Root(OwnedFd);

impl Root {
    pub fn of(thread: u32) -> io::Result<Self> {
        Self::at(format!("/proc/{thread}/root"))
    }

    fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(path.as_ref(), flags, Mode::empty())?))
    }

    pub fn open(&self, path: &Path) -> io::Result<File> {
        self.open_if(path, |_| true)
    }

    /// Refuses another file that has taken its place.
    pub fn open_mapped(&self, file: &MappedFile) -> io::Result<File> {
        // An overlay has a device of its own, and may keep its layer's number in the upper bits.
        self.open_if(&file.path, |it| it.st_ino as u32 == file.inode as u32)
    }

    /// For a process that shares our files: it must be the very one that was mapped.
    pub fn open_among_ours(file: &MappedFile) -> io::Result<File> {
        let device = rustix::fs::makedev(file.device.0, file.device.1);
        Self::at("/")?.open_if(&file.path, |it| (it.st_dev, it.st_ino) == (device, file.inode))
    }

    fn open_if(&self, path: &Path, is_meant: impl Fn(&Stat) -> bool) -> io::Result<File> {
        // No link leads out of the root. Opening a device or a pipe has effects, so look first.
        let rules = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let found = rustix::fs::openat2(
            &self.0,
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
            rules,
        )?;
        let stat = rustix::fs::fstat(&found)?;
        // The files in /proc have no size, and reading some, such as kmsg, empties them.
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile
            || stat.st_size == 0
            || !is_meant(&stat)
        {
            return Err(io::ErrorKind::NotFound.into());
        }
        // Without NONBLOCK, the owner of a lease could keep us waiting.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Ok(rustix::fs::open(path_of(&found), flags, Mode::empty())?.into())
    }
}

pub(crate) fn path_of(open: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", open.as_raw_fd())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn a_path_keeps_its_spaces_and_memory_has_none() {
        let file =
            parse_mapping(b"7f00-7f80 r-xp 00002000 fe:1a 77      /opt/my app (deleted)").unwrap();
        assert_eq!(
            (file.start, file.end, file.offset, file.executable),
            (0x7f00, 0x7f80, 0x2000, true)
        );
        assert_eq!(
            file.file,
            MappedFile { path: "/opt/my app (deleted)".into(), device: (254, 26), inode: 77 }
        );
        assert_eq!(
            parse_mapping(b"10-20 rw-p 00000000 00:00 0 ").unwrap().file.path,
            Path::new("")
        );
    }

    #[test]
    fn only_ordinary_files_within_the_root_are_opened() {
        let outside = tempfile::tempdir().unwrap();
        let (inside, secret) = (outside.path().join("root"), outside.path().join("secret"));
        std::fs::create_dir(&inside).unwrap();
        for file in [&secret, &inside.join("program")] {
            std::fs::write(file, "x").unwrap();
        }
        symlink(&secret, inside.join("absolute")).unwrap();
        symlink("../secret", inside.join("relative")).unwrap();
        symlink("/program", inside.join("own")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, inside.join("pipe"), Mode::RWXU).unwrap();
        let root = Root::at(&inside).unwrap();
        let names = ["/absolute", "/relative", "/../secret", "/pipe", "/", "/own"];
        assert_eq!(
            names.map(|it| root.open(it.as_ref()).is_ok()),
            [false, false, false, false, false, true]
        );
        assert!(Root::at("/").unwrap().open("/proc/version".as_ref()).is_err());

        let mapped = |inode| MappedFile { path: "/program".into(), device: (0, 0), inode };
        let inode = inside.join("program").metadata().unwrap().ino();
        assert!(
            root.open_mapped(&mapped(inode)).is_ok()
                && root.open_mapped(&mapped(inode + 1)).is_err()
        );
    }
}
