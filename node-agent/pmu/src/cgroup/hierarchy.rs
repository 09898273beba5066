//! Which mounted hierarchy to use.

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use cgroups_rs::fs::hierarchies::mountinfo_self;

use crate::confinement::blame_for_file;
use crate::{Problem, Reason};

const CGROUP2_MAGIC: u32 = 0x6367_7270;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    V1,
    V2,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::V1 { "v1" } else { "v2" })
    }
}

#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub version: Version,
    /// Where it is mounted.
    pub mount: PathBuf,
    /// The cgroup below which to search.
    pub root: PathBuf,
}

impl Hierarchy {
    /// `folder` is a cgroup, or the folder that holds the hierarchies, as `/sys/fs/cgroup` does on
    /// v1 and hybrid hosts. There perf events follow v1's `perf_event` if that is mounted.
    pub fn find(folder: &Path) -> Result<Self, Problem> {
        let problem = |what: String| {
            let remedy = "Point --cgroup-root at the host's /sys/fs/cgroup, or at a cgroup in its \
                          v2 or perf_event hierarchy.";
            Problem::new(Reason::NoCgroups, format!("{folder:?} {what}"), remedy)
        };
        let folder = folder.read_dir().and_then(|_| folder.canonicalize()).map_err(|error| {
            blame_for_file("read the cgroups", &error)
                .unwrap_or_else(|| problem(format!("cannot be read: {error}")))
        })?;
        if is_v2(&folder) {
            return Ok(Self::at(Version::V2, folder));
        }
        let v1 = mountinfo_self().into_iter();
        for mount in v1.filter(|mount| mount.super_opts.iter().any(|option| option == "perf_event"))
        {
            if folder.starts_with(&mount.mount_point) {
                return Ok(Self::at(Version::V1, folder));
            }
            if mount.mount_point.parent() == Some(&folder) {
                return Ok(Self::at(Version::V1, mount.mount_point));
            }
        }
        let unified = folder.join("unified");
        if is_v2(&unified) {
            return Ok(Self::at(Version::V2, unified));
        }
        Err(problem("is in no cgroup hierarchy that perf events can use".into()))
    }

    /// A sample has the ID of its cgroup in the hierarchy of `perf_event`, and each numbers its own.
    pub fn check_for_samples(&self) -> Result<(), Problem> {
        let own = crate::read_trimmed("/proc/self/cgroup").unwrap_or_default();
        let mut controllers =
            own.lines().filter_map(|it| it.split(':').nth(1)).flat_map(|it| it.split(','));
        if self.version == Version::V1 || controllers.all(|it| it != "perf_event") {
            return Ok(());
        }
        let message = "samples go by the v1 perf_event hierarchy here, and the agent by v2";
        Err(Problem::new(Reason::NoCgroups, message, "Point --cgroup-root at /sys/fs/cgroup."))
    }

    fn at(version: Version, root: PathBuf) -> Self {
        let device = |path: &Path| path.metadata().map(|it| it.dev()).ok();
        let mount = root.ancestors().take_while(|path| device(path) == device(&root)).last();
        Self { version, mount: mount.unwrap_or(&root).to_owned(), root }
    }
}

fn is_v2(path: &Path) -> bool {
    path.is_dir() && rustix::fs::statfs(path).is_ok_and(|fs| fs.f_type as u32 == CGROUP2_MAGIC)
}
