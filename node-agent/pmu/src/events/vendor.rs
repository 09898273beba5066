//! The vendors' names for core events, from the tables that perf is built with.
//!
//! The folder is laid out as `tools/perf/pmu-events/arch` is in Linux's source.

use std::collections::BTreeMap;
use std::path::Path;

use regex_lite::Regex;
use serde_json::{Map, Value};

use super::Pmu;
use super::sysfs::number;
use crate::cpu_model::CpuModel;
use crate::{file_names, read_trimmed};

type Entry = Map<String, Value>;

/// The terms of each event, by its name in lower case.
pub(super) type Table = BTreeMap<String, String>;

const FIELDS: [(&str, &str); 6] = [
    ("EventCode", "event"),
    ("UMask", "umask"),
    ("CounterMask", "cmask"),
    ("EdgeDetect", "edge"),
    ("Invert", "inv"),
    ("AnyThread", "any"),
];
/// The terms that stand for Intel's extra registers.
const REGISTERS: [(u64, &str); 4] =
    [(0x1a6, "offcore_rsp"), (0x1a7, "offcore_rsp"), (0x3f6, "ldlat"), (0x3f7, "frontend")];
/// Intel's tables give these by their fixed counter, and the kernel takes the architectural code.
const FIXED: [(&str, &str); 4] = [
    ("inst_retired.any", "event=0xc0"),
    ("cpu_clk_unhalted.thread", "event=0x3c"),
    ("cpu_clk_unhalted.core", "event=0x3c"),
    ("cpu_clk_unhalted.thread_any", "event=0x3c,any=1"),
];

/// Nothing, if the folder has no table for the PMU's model.
pub(super) fn load(tables: &Path, pmu: &Pmu) -> Option<Table> {
    let is_arm = matches!(pmu.model, CpuModel::Arm { .. });
    let root = tables.join(if is_arm { "arm64" } else { "x86" });
    let map = read_trimmed(root.join("mapfile.csv"))?;
    let rows = map.lines().map(|line| line.split(',').collect::<Vec<_>>());
    let row = rows.filter(|row| row.len() > 2).find(|row| is_for(row[0], &pmu.model))?;

    // Arm's cores refer to the architecture's events by name.
    let standard: BTreeMap<_, _> = entries(&root).filter_map(|it| describe(&it)).collect();
    let own =
        entries(&root.join(row[2])).filter(|it| text(it, "Unit").is_none_or(|it| it == pmu.name));
    let described = own.filter_map(|entry| match text(&entry, "ArchStdEvent") {
        Some(name) => {
            standard.get_key_value(&name.to_ascii_lowercase()).map(|(a, b)| (a.clone(), b.clone()))
        }
        None => describe(&entry),
    });
    Some(described.collect())
}

fn is_for(pattern: &str, model: &CpuModel) -> bool {
    match model {
        CpuModel::X86 { .. } => Regex::new(&format!("^(?:{pattern})(-[0-9A-F]+)?$"))
            .is_ok_and(|it| it.is_match(&model.to_string())),
        _ => model.is(pattern),
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = Entry> + use<> {
    let has_core_events = |name: &String| {
        name.ends_with(".json") && !name.starts_with("uncore") && !name.contains("metric")
    };
    let folder = folder.to_owned();
    file_names(&folder).into_iter().filter(has_core_events).flat_map(move |name| {
        let text = read_trimmed(folder.join(name)).unwrap_or_default();
        serde_json::from_str::<Vec<Entry>>(&text).unwrap_or_default()
    })
}

fn text<'a>(entry: &'a Entry, key: &str) -> Option<&'a str> {
    entry.get(key)?.as_str()
}

fn describe(entry: &Entry) -> Option<(String, String)> {
    let name = text(entry, "EventName")?.to_ascii_lowercase();
    if let Some((_, terms)) = FIXED.iter().find(|it| it.0 == name) {
        return Some((name, (*terms).into()));
    }
    // Where two codes would do, the kernel moves the event to the other as it needs to.
    let value = |key| text(entry, key).map_or(Some(0), |it| number(it.split(',').next()?.trim()));
    let mut terms = Vec::new();
    for (key, term) in FIELDS {
        let value = value(key)?;
        if value != 0 || term == "event" {
            terms.push(format!("{term}={value:#x}"));
        }
    }
    // An event with a register that is not known here would count something else.
    let register = value("MSRIndex")?;
    if register != 0 {
        let (_, term) = REGISTERS.iter().find(|it| it.0 == register)?;
        terms.push(format!("{term}={:#x}", value("MSRValue")?));
    }
    Some((name, terms.join(",")))
}
