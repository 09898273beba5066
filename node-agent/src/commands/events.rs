//! `podpmu-agent events`: lists and resolves events, and opens none.

use std::io::Write;
use std::process::ExitCode;

use clap::Args;
use comfy_table::{Table, presets};
use podpmu_crds::printable;
use podpmu_pmu::events::{Catalog, Encoding, parse};
use podpmu_pmu::{Problem, Reason, cpus};
use serde::Serialize;

use super::{EventRoots, Format};
use crate::plan::{Name, Part, Recipe, sets};
use crate::sources::uncore::probes::{self, Measure};

#[derive(Args)]
pub struct Options {
    /// Events as perf takes them, or sets [default: all but the tracepoints, which are '*:*']
    #[arg(value_name = "EVENT")]
    events: Vec<String>,
    #[arg(long, short, default_value = "text")]
    output: Format,
    #[command(flatten)]
    roots: EventRoots,
}

/// One counter of an event.
#[derive(Serialize)]
struct Row {
    name: String,
    pmu: String,
    #[serde(rename = "type")]
    attr_type: u32,
    config: u64,
    config1: u64,
    config2: u64,
    /// Where it would be opened.
    cpus: Vec<u32>,
    scale: f64,
}

/// Prints what resolves, and fails if something that was asked for does not.
pub fn run(options: &Options) -> anyhow::Result<ExitCode> {
    let roots = options.roots.checked()?;
    let catalog = Catalog::read(&roots);
    let online: Vec<_> = cpus::online(&roots.sys).iter().flatten().map(|cpu| cpu.id).collect();
    let lists_all = options.events.is_empty();
    let (mut rows, mut code) = (Vec::new(), ExitCode::SUCCESS);
    for text in if lists_all { catalog.names() } else { options.events.clone() } {
        for (shown, recipe) in resolve(&text, &catalog) {
            match recipe {
                Ok(recipe) => rows.extend(recipe.inputs().map(|it| row(&recipe, it, &online))),
                Err(_) if lists_all => {}
                Err(problem) => {
                    eprintln!("podpmu-agent: {}: {problem}", printable(&shown, 200));
                    code = ExitCode::FAILURE;
                }
            }
        }
    }
    match options.output {
        Format::Json => writeln!(std::io::stdout(), "{}", serde_json::to_string_pretty(&rows)?)?,
        Format::Text if rows.is_empty() => {}
        Format::Text => writeln!(std::io::stdout(), "{}", render(&rows))?,
    }
    Ok(code)
}

fn resolve(text: &str, catalog: &Catalog) -> Vec<(String, Result<Recipe, Problem>)> {
    if let Some(set) = sets::find(&text.trim().to_ascii_lowercase()) {
        if set.ratios.is_empty() {
            let message = "this set has no events: it follows the scheduler";
            let problem = Problem::new(
                Reason::InvalidEvent,
                message,
                "`podpmu-agent doctor` says whether it works here.",
            );
            return vec![(text.into(), Err(problem))];
        }
        return set.members().map(|it| (it.name.into(), it.recipe(catalog))).collect();
    }
    if probes::SETS.contains(&text) {
        let recipe = |it: Measure| Recipe {
            name: Name {
                event: format!("{} {}", it.kind.name, it.word).trim().into(),
                ..Name::default()
            },
            scale: it.factor * it.kind.scale,
            parts: vec![Part::sum(it.encodings)],
        };
        let parts =
            probes::of_set(text, catalog).into_iter().flat_map(|(shown, found)| match found {
                Ok(measures) => {
                    measures.into_iter().map(|it| (shown.clone(), Ok(recipe(it)))).collect()
                }
                Err(problem) => vec![(shown, Err(problem))],
            });
        return parts.collect();
    }
    let specs = match parse(text) {
        Ok(groups) => groups.concat(),
        Err(problem) => return vec![(text.into(), Err(problem))],
    };
    let resolved = specs.iter().flat_map(|spec| match catalog.resolve(spec) {
        Ok(events) => events.into_iter().map(|it| (spec.to_string(), Ok(it.into()))).collect(),
        Err(problem) => vec![(spec.to_string(), Err(problem))],
    });
    resolved.collect()
}

fn row(recipe: &Recipe, encoding: &Encoding, online: &[u32]) -> Row {
    let [config, config1, config2] = encoding.config;
    Row {
        name: recipe.name.label(),
        pmu: encoding.pmu.name.clone(),
        attr_type: encoding.attr_type,
        config,
        config1,
        config2,
        cpus: encoding.pmu.cpus.as_deref().unwrap_or(online).to_vec(),
        scale: recipe.scale,
    }
}

fn render(rows: &[Row]) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(["EVENT", "PMU", "TYPE", "CONFIG", "CONFIG1", "CPUS", "SCALE"]);
    for row in rows {
        let ranges = row.cpus.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        table.add_row([
            printable(&row.name, 200),
            printable(&row.pmu, 200),
            row.attr_type.to_string(),
            format!("{:#x}", row.config),
            format!("{:#x}", row.config1),
            Vec::from_iter(ranges).join(","),
            format!("{:?}", row.scale),
        ]);
    }
    table.trim_fmt()
}
