//! A profile as lines of `EVENT;WORKLOAD;PROCESS;THREAD;OUTERMOST;…;INNERMOST VALUE`.

use std::collections::BTreeMap;
use std::fmt::Write;

use podpmu_crds::printable;

use super::{Labels, Profile};
use crate::export::Identity;

fn frame(text: &str) -> String {
    match printable(text, 1024).replace(';', ":") {
        text if text.is_empty() => "[unknown]".into(),
        text => text,
    }
}

/// What goes before the stack, and what after it.
fn ends(labels: &Labels) -> (String, String) {
    let [process, thread] =
        [labels.process, labels.thread].map(|it| frame(&String::from_utf8_lossy(it.bytes())));
    let memory = [
        labels.area.as_deref().map(|it| format!("[data in {}]", it.trim_matches(['[', ']']))),
        labels.node.map(|it| format!("[on node {it}]")),
        labels.source.map(|it| format!("[from {it}]")),
    ];
    (
        format!("{process};{thread}"),
        memory.iter().flatten().map(|it| format!(";{}", frame(it))).collect(),
    )
}

pub fn write(out: &mut String, identity: &Identity, profile: &Profile) {
    let (frames, ends) = (
        Vec::from_iter(profile.frames.iter().map(|it| frame(it.name()))),
        Vec::from_iter(profile.labels.iter().map(ends)),
    );
    let mut lines = BTreeMap::new();
    profile.for_each_kind(|same| {
        let sum: &mut u64 =
            lines.entry((&ends[same[0].labels as usize], same[0].stack)).or_default();
        *sum = same.iter().fold(*sum, |sum, it| sum.saturating_add(it.value));
    });
    let start = format!("{};{};", frame(&profile.name), frame(&identity.label));
    for (((before, after), stack), sum) in lines {
        out.extend([start.as_str(), before]);
        out.extend(
            profile.stacks[stack as usize].iter().rev().flat_map(|&it| [";", &frames[it as usize]]),
        );
        writeln!(out, "{after} {sum}").ok();
    }
}
