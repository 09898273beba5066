//! What a machine can measure, as both doctors show it.

use serde::{Deserialize, Serialize};

use crate::Gap;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Check {
    pub name: String,
    pub ok: bool,
    /// What works.
    pub detail: String,
    pub gaps: Vec<Gap>,
}

impl Check {
    pub fn new(name: &str, detail: String, gaps: Vec<Gap>) -> Self {
        Self { name: name.into(), ok: gaps.is_empty(), detail, gaps }
    }
}

/// A line for each check, and below it why it fails. Each remedy is given once.
pub fn render(checks: &[Check]) -> Vec<String> {
    let (mut lines, mut explained) = (Vec::new(), Vec::new());
    for check in checks {
        let verdict = match check.ok {
            true => "ok",
            false if check.detail.is_empty() => "no",
            false => "part",
        };
        lines.push(format!("{verdict:<5} {:<19} {}", check.name, check.detail).trim_end().into());
        for gap in &check.gaps {
            let subject = gap.event.as_ref().filter(|_| !check.detail.is_empty());
            let subject = subject.map_or(String::new(), |it| format!("{it}: "));
            lines.push(format!("        Why: {subject}{}.", gap.message));
            if !explained.contains(&&gap.remedy) {
                lines.push(format!("        Remedy: {}", gap.remedy));
                explained.push(&gap.remedy);
            }
        }
    }
    lines
}

/// How a VM gets a PMU. From AWS's, GCP's and Hyper-V's documentation; none has been tried.
pub const CLOUDS: [&str; 3] = [
    "AWS: use a .metal size, or one that fills a socket. Smaller sizes have a part, or none.",
    "GCP: create C4 or C4A nodes with --performance-monitoring-unit=standard, or enhanced for L3 events.",
    "Azure: no setting adds one, so try another size. On your own Hyper-V: Set-VMProcessor -Perfmon pmu.",
];

pub fn about_clouds() -> impl Iterator<Item = String> {
    ["", "A VM has no PMU, or a part of one. To get more:"]
        .into_iter()
        .chain(CLOUDS)
        .map(String::from)
}
