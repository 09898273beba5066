//! The tracepoints that tracefs lists.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use regex_lite::Regex;

use crate::{Problem, Reason, file_names, read_trimmed};

pub(super) struct Tracepoints(PathBuf);

impl Tracepoints {
    pub fn open(sys: &Path) -> Result<Self, Problem> {
        let events = sys.join("kernel/tracing/events");
        events.read_dir().map(|_| Self(events)).map_err(|error| {
            if let Some(problem) = crate::confinement::blame_for_file("read tracefs", &error) {
                return problem;
            }
            let (cause, remedy) = match error.kind() {
                ErrorKind::PermissionDenied => {
                    ("this user may not read tracefs", "Run as root (sudo).")
                }
                _ => (
                    "tracefs is not mounted",
                    "On the node, run `mount -t tracefs tracefs /sys/kernel/tracing`. The chart must have tracepoints.enabled.",
                ),
            };
            Problem::new(Reason::NoTracefs, cause, remedy)
        })
    }

    /// The name and ID of each that matches `system:name`, where `*` and `?` are wildcards.
    pub fn find(&self, pattern: &str) -> Vec<(String, u64)> {
        let (systems, names) = pattern.split_once(':').unwrap_or_default();
        let mut found = Vec::new();
        // ftrace's own events would hook every function in the kernel.
        for system in matching(&self.0, systems).filter(|it| it != "ftrace") {
            let folder = self.0.join(&system);
            found.extend(matching(&folder, names).filter_map(|name| {
                let id = read_trimmed(folder.join(&name).join("id"))?.parse().ok()?;
                Some((format!("{system}:{name}"), id))
            }));
        }
        found
    }
}

fn matching(folder: &Path, glob: &str) -> impl Iterator<Item = String> + use<> {
    let pattern = regex_lite::escape(glob).replace(r"\*", ".*").replace(r"\?", ".");
    let pattern = Regex::new(&format!("(?i)^{pattern}$")).ok();
    file_names(folder)
        .into_iter()
        .filter(move |it| pattern.as_ref().is_some_and(|re| re.is_match(it)))
}
