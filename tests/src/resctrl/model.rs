//! resctrl's rules, as `arch/x86/kernel/cpu/resctrl` has them. Paths start at its root.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rustix::io::Errno;

const FILES: [&str; 3] = ["llc_occupancy", "mbm_total_bytes", "mbm_local_bytes"];

#[derive(Default)]
pub struct Model {
    pub rmids: usize,
    /// Freed RMIDs whose cache lines have not gone yet.
    pub limbo: usize,
    pub domains: Vec<u32>,
    /// All but the default group.
    pub groups: BTreeSet<String>,
    /// Each thread that is not in the default group.
    pub threads: BTreeMap<u32, String>,
    /// What differs from 0.
    pub values: BTreeMap<String, String>,
    /// A thread that ends just as it is written.
    pub doomed: Option<u32>,
}

fn control_of(group: &str) -> &str {
    group.split("mon_groups/").next().unwrap_or_default().trim_end_matches('/')
}

fn is_alive(thread: u32) -> bool {
    Path::new(&format!("/proc/{thread}")).exists()
}

pub(super) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

impl Model {
    pub fn set(&mut self, group: &str, domain: u32, file: &str, value: impl ToString) {
        self.values
            .insert(format!("{group}/mon_data/mon_L3_{domain:02}/{file}"), value.to_string());
    }

    pub fn threads_of(&self, group: &str) -> Vec<u32> {
        let members = self.threads.iter().filter(|(_, it)| *it == group || control_of(it) == group);
        members.map(|(&thread, _)| thread).filter(|&it| is_alive(it)).collect()
    }

    /// Nothing for a file.
    pub(super) fn list(&self, path: &str) -> Option<Vec<String>> {
        let names = |names: &[&str]| Vec::from_iter(names.iter().map(|it| it.to_string()));
        let groups = || {
            self.groups
                .iter()
                .map(|it| split(it))
                .filter(|it| it.0 == path)
                .map(|it| it.1.to_owned())
        };
        Some(match split(path).1 {
            "" => names(&["info", "mon_groups", "mon_data", "tasks"])
                .into_iter()
                .chain(groups())
                .collect(),
            "info" => names(&["L3_MON"]),
            "L3_MON" => names(&["num_rmids", "mon_features"]),
            "mon_groups" => groups().collect(),
            "mon_data" => self.domains.iter().map(|it| format!("mon_L3_{it:02}")).collect(),
            name if name.starts_with("mon_L3_") => {
                names(&[&FILES[..], &["mon_sub_L3_00", "mon_sub_L3_01"]].concat())
            }
            name if name.starts_with("mon_sub_L3_") => names(&FILES),
            _ if !self.groups.contains(path) => return None,
            _ if control_of(path) == path => names(&["mon_groups", "mon_data", "tasks"]),
            _ => names(&["mon_data", "tasks"]),
        })
    }

    pub(super) fn read(&self, path: &str) -> String {
        match split(path) {
            (_, "num_rmids") => format!("{}\n", self.rmids),
            (_, "mon_features") => FILES.join("\n") + "\n",
            (group, "tasks") => self.threads_of(group).iter().map(|it| format!("{it}\n")).collect(),
            _ => format!("{}\n", self.values.get(path).map_or("0", String::as_str)),
        }
    }

    pub fn create(&mut self, group: &str) -> Result<(), Errno> {
        if 1 + self.groups.len() + self.limbo >= self.rmids {
            return Err(if self.limbo > 0 { Errno::BUSY } else { Errno::NOSPC });
        }
        self.groups.insert(group.into()).then_some(()).ok_or(Errno::EXIST)
    }

    /// Its threads go to its parent.
    pub fn remove(&mut self, group: &str) -> Result<(), Errno> {
        self.groups.remove(group).then_some(()).ok_or(Errno::NOENT)?;
        self.limbo += 1;
        self.threads
            .values_mut()
            .filter(|it| *it == group)
            .for_each(|it| *it = control_of(group).into());
        Ok(())
    }

    pub fn assign(&mut self, group: &str, thread: u32) -> Result<(), Errno> {
        if self.doomed == Some(thread) || !is_alive(thread) {
            return Err(Errno::SRCH);
        }
        let control = self.threads.get(&thread).map_or("", |it| control_of(it));
        if control_of(group) != group && control_of(group) != control {
            return Err(Errno::INVAL);
        }
        self.threads.insert(thread, group.into());
        Ok(())
    }
}
