//! Shares the RMIDs out, and keeps each container's threads in its groups.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use foldhash::HashSet;
use podpmu_pmu::cgroup::{CgroupId, Tree};
use podpmu_pmu::resctrl::{Feature, Group, Resctrl, Value, no_rmid};
use podpmu_pmu::{Problem, Reason, machine, threads};

use super::census::{Census, Placement};
use super::watch::Watch;
use super::{Held, Rdt};
use crate::plan::ceiling;
use crate::sources::books::{Book, Books};

/// The kernel looks at the RMIDs in limbo once a second.
const RETRY: Duration = Duration::from_secs(2);
/// How long an earlier agent's group waits for the cluster to say that it is still wanted.
const GRACE: Duration = Duration::from_secs(30);

impl Rdt {
    /// Says whether the status may differ.
    pub fn keep_up(&mut self, books: &mut Books, tree: &Tree) -> bool {
        let (to_survey, now) = (std::mem::take(&mut self.to_survey), Instant::now());
        self.due = None;
        let Ok(fs) = &self.fs else { return false };
        // Before the census: a thread that began after it may be in another's group without its knowing.
        let surveyed = to_survey.into_iter().filter(|&key| tree.contains(key)).filter_map(|key| {
            Some((key, threads_of(books.workloads.get(&key).filter(|it| it.wants.rdt())?, tree)))
        });
        let surveyed: BTreeMap<_, _> = surveyed.collect();
        let fresh: BTreeSet<_> = surveyed.keys().copied().collect();
        self.inherited.extend(self.census.list(fs, tree).into_iter().map(|it| (it, now + GRACE)));
        self.held.retain(|key, _| books.workloads.get(key).is_some_and(|it| it.wants.rdt()));
        for (key, threads) in surveyed {
            let (held, book) = (self.held.entry(key).or_default(), &books.workloads[&key]);
            held.problem =
                survey(&mut self.census, fs, tree, book, threads, &mut held.placement).err();
        }

        let served = self.share_out(books);
        self.inherited.retain(|_, until| now < *until);
        self.remove_groups_but_for(&served);
        let exhausted = self.occupy(served, &fresh, books, tree);
        let next_try =
            (!self.to_survey.is_empty()).then_some(if exhausted { now + RETRY } else { now });
        self.due = self.inherited.values().copied().chain(next_try).min();
        self.publish_problems(books)
    }

    /// The workloads that get their RMIDs, in order.
    fn share_out(&mut self, books: &mut Books) -> Vec<CgroupId> {
        let Ok(fs) = &self.fs else { return Vec::new() };
        // Among equals, whoever has a group keeps it, and then the older comes first.
        let wanted = books.workloads.iter().filter(|(_, book)| book.wants.rdt());
        let mut order: Vec<_> =
            wanted.map(|(&key, book)| (book.wants.rank, !self.holds(key), key)).collect();
        order.sort_unstable();

        // A tenth is left for others, and the default group has one.
        let mut free = (fs.rmids - fs.rmids / 10).saturating_sub(1 + self.census.foreign.len());
        let (mut served, mut used_by_namespace) = (Vec::new(), BTreeMap::new());
        for (.., key) in order {
            let held = self.held.entry(key).or_default();
            held.placement.own.keys().for_each(|group| _ = self.inherited.remove(group));
            held.problem.take_if(|it| matches!(it.reason, Reason::NoRmid | Reason::CeilingReached));
            if held.problem.is_some() {
                continue;
            }
            let needed = held.placement.own.len();
            let tenant = books.workloads[&key].wants.rmid_ceiling;
            let used = used_by_namespace.entry(tenant.map(|it| it.0)).or_insert(0);
            held.problem = match tenant {
                Some((_, most)) if *used + needed > most as usize => {
                    Some(ceiling("maxRmids", format!("a namespace gets {most} RMIDs on a node")))
                }
                _ => (needed > free).then(no_rmid),
            };
            if held.problem.is_none() {
                (free, *used) = (free - needed, *used + needed);
                served.push(key);
            } else if let Some(book) =
                books.workloads.get_mut(&key).filter(|_| !held.groups.is_empty())
            {
                held.read_traffic(fs, book, &mut books.metrics);
            }
        }
        served
    }

    fn remove_groups_but_for(&mut self, served: &[CgroupId]) {
        let Ok(fs) = &self.fs else { return };
        let kept = served.iter().flat_map(|key| self.held[key].placement.own.keys());
        let kept: BTreeSet<_> = kept.chain(self.inherited.keys()).collect();
        let spare = self.census.ours.iter().filter(|it| !kept.contains(it));
        let removed: BTreeSet<_> = spare.filter(|it| fs.remove(it).is_ok()).cloned().collect();
        self.census.forget(&removed);
    }

    /// Says whether the kernel ran out of RMIDs. Nobody later may then take the next that comes
    /// out of limbo.
    fn occupy(
        &mut self,
        served: Vec<CgroupId>,
        fresh: &BTreeSet<CgroupId>,
        books: &Books,
        tree: &Tree,
    ) -> bool {
        let Ok(fs) = &self.fs else { return false };
        let mut exhausted = false;
        for key in served {
            let Some(held) = self.held.get_mut(&key) else { continue };
            // A list of threads from an earlier pass is too old to act on.
            if !fresh.contains(&key)
                && (held.groups.is_empty()
                    || !held.placement.own.keys().all(|it| self.census.ours.contains(it)))
            {
                held.problem = (!held.placement.own.is_empty()).then(no_rmid);
                self.to_survey.extend((tree.contains(key) && !exhausted).then_some(key));
                continue;
            }
            held.problem =
                held.occupy(&mut self.census, fs, exhausted, &books.workloads[&key]).err();
            if held.problem.as_ref().is_some_and(|it| it.reason == Reason::NoRmid) {
                exhausted = true;
                self.to_survey.insert(key);
            }
        }
        exhausted
    }

    fn publish_problems(&mut self, books: &mut Books) -> bool {
        let mut changed = false;
        for (key, book) in &mut books.workloads {
            let problem = self.held.get_mut(key).and_then(|held| {
                if held.problem.is_some() {
                    held.groups.clear();
                }
                held.problem.clone().or_else(|| held.lacks_counters.then(unassigned))
            });
            changed |= std::mem::replace(&mut book.rdt_problem, problem) != book.rdt_problem;
        }
        changed
    }
}

fn threads_of(book: &Book, tree: &Tree) -> Vec<u32> {
    book.cgroups.iter().flat_map(|&id| tree.threads(id)).collect()
}

fn survey(
    census: &mut Census,
    fs: &Resctrl,
    tree: &Tree,
    book: &Book,
    mut threads: Vec<u32>,
    placement: &mut Placement,
) -> Result<(), Problem> {
    let key = book.cgroups[0];
    let is_its_own = |group: &Group| {
        let name = group.monitor.as_ref().unwrap_or(&group.control).to_string_lossy();
        book.container_id.as_ref().is_some_and(|id| name.contains(id))
    };
    let is_settled = |it: &Placement| {
        it.own.values().all(Vec::is_empty) && it.borrowed.iter().all(|it| is_its_own(it))
    };
    // A child keeps its parent's group when it leaves the cgroup. Only a new group is rid of it.
    let members = census.audit(fs, key);
    if !members.is_empty() {
        let now: HashSet<_> = threads_of(book, tree).into_iter().collect();
        if members.into_iter().any(|it| !now.contains(&it) && threads::is_alive(it)) {
            let remedy =
                "The agent makes it anew. Select no cgroup that starts processes for others.";
            return Err(Problem::new(
                Reason::GroupInUse,
                "threads from outside are in its group",
                remedy,
            ));
        }
    }
    let mut found = census.place(key, is_its_own, &threads, |_| false);
    if !census.foreign.is_empty() && !found.as_ref().is_some_and(is_settled) {
        if !census.is_fresh {
            census.refresh(fs);
        }
        let now: HashSet<_> = threads_of(book, tree).into_iter().collect();
        threads.retain(|it| now.contains(it));
        found = census
            .place(key, is_its_own, &threads, |it| !now.contains(&it) && threads::is_alive(it));
    }
    match found {
        // It has ended, or has not begun.
        Some(_) if threads.is_empty() && *placement != Placement::default() => Ok(()),
        Some(_) if threads.is_empty() => Err(Problem::new(
            Reason::NoThreads,
            "no thread is in sight",
            "If it has any, run the agent in the host's PID namespace: the chart's rdt.enabled does that.",
        )),
        Some(found) => {
            *placement = found;
            Ok(())
        }
        None => Err(Problem::new(
            Reason::GroupInUse,
            "another monitor has its threads, in one group with others",
            "A thread can be in only one group. Stop that monitor, or give it a group for each container.",
        )),
    }
}

fn unassigned() -> Problem {
    Problem::new(
        Reason::NoBandwidthCounter,
        "the CPU has no bandwidth counter left, so only occupancy is measured",
        "Select fewer containers for rdt; info/L3_MON/num_mbm_cntrs is the limit.",
    )
}

impl Held {
    /// Creates the groups that it lacks, and moves its new threads in.
    fn occupy(
        &mut self,
        census: &mut Census,
        fs: &Resctrl,
        exhausted: bool,
        book: &Book,
    ) -> Result<(), Problem> {
        let Placement { borrowed, own } = &mut self.placement;
        self.groups.retain(|it, _| {
            borrowed.contains(it) || (own.contains_key(it) && census.ours.contains(it))
        });
        let mut new = Vec::from_iter(borrowed.iter().map(|it| (&**it, None)));
        for (group, missing) in own {
            let is_new = !census.ours.contains(group);
            if is_new {
                if exhausted { Err(no_rmid()) } else { fs.create(group) }?;
                census.ours.insert(group.clone());
            }
            if !missing.is_empty() {
                census.record(group, fs.assign(group, &std::mem::take(missing))?);
            }
            new.push((group, is_new.then(Instant::now)));
        }
        for (group, created) in new {
            self.groups.entry(group.clone()).or_insert_with(|| {
                // Counters need not start at zero. A new group's does if it is not available yet,
                // except where an old kernel leaves it the total of the RMID's last holder.
                let baseline = |value| {
                    if value == Value::Unavailable
                        && created.is_some()
                        && !machine::kernel_is_older_than([6, 1])
                    {
                        Value::Bytes(0)
                    } else {
                        value
                    }
                };
                let mut watch = Watch::new(created);
                for &domain in fs.domains.iter().filter(|_| book.wants.bandwidth) {
                    let [local, total] = [Feature::LocalBytes, Feature::TotalBytes]
                        .map(|it| baseline(fs.read(group, domain, it)));
                    watch.traffic.entry(domain).or_default().advance(local, total);
                }
                watch
            });
        }
        Ok(())
    }
}
