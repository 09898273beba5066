//! `top`: the [`feed`] asks the agents, a [`sheet`] sums and sorts, and the [`screen`] or a pipe shows it.

mod columns;
mod feed;
mod screen;
mod sheet;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;
use clap::{Args, ValueEnum};
use clap_complete::ArgValueCandidates;
use serde_json::json;

use self::feed::{Feed, Frame};
use self::sheet::{Sheet, View};
use crate::cluster::{Cluster, object_name, pod_name};
use crate::output::{self, Format};
use crate::{completion, units};

#[derive(Args)]
pub struct Options {
    /// Only this pod
    #[arg(value_parser = pod_name, conflicts_with_all = ["all_namespaces", "selector", "node"], add = ArgValueCandidates::new(completion::pods))]
    pod: Option<String>,
    /// Only this container of it
    #[arg(long, short, requires = "pod", add = ArgValueCandidates::new(completion::containers))]
    container: Option<String>,
    /// Count each process and thread of the pod, for as long as this runs
    #[arg(long, requires = "pod")]
    threads: bool,
    /// Only the threads whose name, or whose process's name, has this part
    #[arg(long, requires = "threads", value_name = "PART")]
    name: Option<String>,
    /// Pods of all namespaces
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Only the pods with these labels, as in app=web,tier!=cache
    #[arg(long, short = 'l')]
    selector: Option<String>,
    /// Only this node. Without -n, that is all of its pods
    #[arg(long, value_parser = object_name, add = ArgValueCandidates::new(completion::nodes))]
    node: Option<String>,
    /// What a row is [default: pod; for one pod, container; with --threads, thread]
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// The column to sort by, the largest first
    #[arg(long, default_value = "cpu", value_name = "COLUMN", ignore_case = true, value_parser = PossibleValuesParser::new(columns::keys(None)))]
    sort_by: String,
    /// The time that each table covers
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = |it: &str| units::duration(it, 1..=30))]
    interval: Duration,
    /// Print one table and stop, as it does in a pipe
    #[arg(long, conflicts_with = "watch")]
    once: bool,
    /// Print a table for each interval, also in a pipe
    #[arg(long, short)]
    watch: bool,
    /// Leave the header out
    #[arg(long)]
    no_headers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum By {
    Pod,
    Container,
    Node,
    Process,
    Thread,
}

impl By {
    fn needs_threads(self) -> bool {
        matches!(self, Self::Process | Self::Thread)
    }
}

impl Options {
    fn view(&self) -> Result<View> {
        let usual = match (self.threads, &self.pod) {
            (true, _) => By::Thread,
            (_, Some(_)) => By::Container,
            _ => By::Pod,
        };
        let (by, sort) = (self.by.unwrap_or(usual), self.sort_by.to_lowercase());
        ensure!(
            by.needs_threads() == self.threads,
            "--by process and --by thread go with POD --threads, and the others without"
        );
        let keys = columns::keys(Some(self.threads));
        ensure!(keys.contains(&sort.as_str()), "this table can be sorted by {}", keys.join(", "));
        Ok(View { by, sort, is_reversed: false, filter: String::new() })
    }
}

pub async fn run(cluster: Cluster, options: Options, format: Format) -> Result<()> {
    let view = options.view()?;
    let is_live = format == Format::Text && !options.once && !options.watch;
    let mut feed = Feed::open(cluster, &options).await?;
    if is_live && std::io::stdout().is_terminal() && std::io::stdin().is_terminal() {
        return screen::run(feed, view).await;
    }
    let mut told = Vec::new();
    loop {
        let frame = feed.next().await;
        print(&frame, &view, &options, format)?;
        frame.notes.iter().filter(|it| !told.contains(*it)).for_each(|it| output::note(it));
        if !options.watch {
            ensure!(frame.nodes_missed == 0, "the table lacks {} of the nodes", frame.nodes_missed);
            return Ok(());
        }
        told = frame.notes;
    }
}

fn print(frame: &Frame, view: &View, options: &Options, format: Format) -> Result<()> {
    let sheet = Sheet::of(&frame.data, view);
    match format {
        Format::Json => output::json(&json!({"items": sheet.objects(), "notes": frame.notes})),
        Format::Text if sheet.rows.is_empty() => {
            output::note("Nothing that runs was found to measure.");
            Ok(())
        }
        Format::Text => output::lines(
            sheet
                .lines()
                .into_iter()
                .skip(options.no_headers.into())
                .chain(options.watch.then(String::new)),
        ),
    }
}
