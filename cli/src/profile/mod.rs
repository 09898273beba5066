//! `profile`: samples one pod for a while, and writes a file.

mod flame;
mod stacks;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::{Args, ValueEnum};
use clap_complete::ArgValueCandidates;
use indicatif::{ProgressBar, ProgressStyle};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use podpmu_crds::session::{Request, Samples};
use podpmu_crds::{Gap, Sampling};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep_until};

use self::stacks::Stacks;
use crate::cluster::{Agent, Cluster, pod_name};
use crate::output::{self, Format};
use crate::{completion, units};

const PROGRESS: Duration = Duration::from_secs(1);
const HOTTEST: usize = 5;

#[derive(Args)]
pub struct Options {
    #[arg(value_parser = pod_name, add = ArgValueCandidates::new(completion::pods))]
    pod: String,
    /// Only this container [default: all]
    #[arg(long, short, add = ArgValueCandidates::new(completion::containers))]
    container: Option<String>,
    /// How long to sample. Ctrl-C ends it early, and keeps what it has
    #[arg(long, short, default_value = "30s", value_name = "TIME", value_parser = |it: &str| units::duration(it, 1..=3600))]
    duration: Duration,
    /// What to sample on, as a policy names it [default: cycles, or the timer without a PMU]
    #[arg(long, short)]
    event: Option<String>,
    /// Samples a second on each busy CPU
    #[arg(long, short = 'F', default_value = "99", value_name = "HZ", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    frequency: u32,
    /// What to write [default: by the file's name, or else flame]
    #[arg(long, ignore_case = true)]
    format: Option<FileFormat>,
    /// Where to write it [default: POD-TIME.html, here]
    #[arg(long, short)]
    file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum FileFormat {
    /// A flame graph, as one HTML page
    Flame,
    /// For go tool pprof, Pyroscope and others
    Pprof,
    /// A line for each stack
    Folded,
}

impl FileFormat {
    fn of(file: &Path) -> Result<Self> {
        Ok(
            match file
                .extension()
                .unwrap_or("html".as_ref())
                .to_string_lossy()
                .to_lowercase()
                .as_str()
            {
                "html" | "htm" => Self::Flame,
                "pprof" | "pb" | "gz" | "prof" => Self::Pprof,
                "folded" | "txt" => Self::Folded,
                other => bail!(
                    "it writes .html, .pprof or .folded, and no .{other}. Choose one with --format."
                ),
            },
        )
    }

    fn extension(self) -> &'static str {
        match self {
            Self::Flame => "html",
            Self::Pprof => "pprof",
            Self::Folded => "folded",
        }
    }
}

#[derive(Default)]
struct Recording {
    stacks: Stacks,
    count: u64,
    lost: u64,
    unit: String,
    pprof: Option<String>,
    gaps: Vec<Gap>,
    seconds: f64,
}

impl Recording {
    fn add(&mut self, samples: Samples) {
        self.stacks.add(&samples.folded);
        (self.count, self.lost, self.pprof) =
            (self.count + samples.count, self.lost + samples.lost, samples.pprof);
        if samples.count > 0 {
            self.unit = samples.unit;
        }
        self.gaps.retain(|it| !samples.gaps.contains(it));
        self.gaps.extend(samples.gaps);
    }

    /// What it has by then stays, whatever ends it.
    async fn take(&mut self, agent: &mut Agent, duration: Duration) -> Result<()> {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let style = ProgressStyle::with_template(
            "Sampling {bar:30} {pos}/{len} s, {msg} samples. Ctrl-C ends it early.",
        )?;
        let bar = ProgressBar::new(duration.as_secs())
            .with_style(style)
            .with_message("0")
            .with_finish(indicatif::ProgressFinish::AndClear);
        if bar.is_hidden() {
            output::note(&format!("Sampling for {}.", humantime::format_duration(duration)));
        }
        let (start, mut last) = (Instant::now(), false);
        loop {
            bar.set_position(start.elapsed().as_secs());
            let mut ended =
                async || tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} };
            if !last {
                tokio::select! {
                    () = sleep_until((Instant::now() + PROGRESS).min(start + duration)) => last = start.elapsed() >= duration,
                    () = ended() => last = true,
                }
            }
            let (asked, request) = (start.elapsed(), Request::ReadSamples { last });
            let mut answer = std::pin::pin!(agent.ask::<Samples>(&request));
            let (was_last, samples) = (
                last,
                loop {
                    tokio::select! {
                        samples = &mut answer => break samples?,
                        () = ended() => if std::mem::replace(&mut last, true) { bail!("it was interrupted twice") },
                    }
                },
            );
            last |= samples.must_end || self.stacks.is_full();
            self.add(samples);
            self.seconds = asked.as_secs_f64();
            bar.set_message(self.count.to_string());
            if was_last {
                return Ok(());
            }
        }
    }

    fn encode(&self, format: FileFormat, title: &str) -> Result<Vec<u8>> {
        Ok(match format {
            FileFormat::Flame => {
                let about = format!(
                    "{} samples of {} in {:.0} s",
                    self.count,
                    self.stacks.event(),
                    self.seconds
                );
                let format = if self.unit == "nanoseconds" {
                    |it| units::time(it / 1e9)
                } else {
                    units::count
                };
                flame::page(
                    &self.stacks,
                    title,
                    &[about].into_iter().chain(self.warnings()).collect::<Vec<_>>(),
                    format,
                )
                .into()
            }
            FileFormat::Folded => self.stacks.folded().into(),
            FileFormat::Pprof => BASE64_STANDARD
                .decode(self.pprof.as_ref().context("the agent has sent no pprof")?)?,
        })
    }

    fn warnings(&self) -> impl Iterator<Item = String> {
        let lost = (self.lost > 0).then(|| {
            format!("{} of the node's samples found no room. Lower --frequency.", self.lost)
        });
        lost.into_iter()
            .chain(output::causes(&self.gaps).into_iter().map(|it| format!("Note: {it}")))
    }
}

/// Before the wait, and without harm to a file that is there.
fn check_writable(file: &Path) -> std::io::Result<()> {
    match File::create_new(file) {
        Ok(_) => std::fs::remove_file(file),
        Err(_) if file.exists() => File::options().append(true).open(file).map(drop),
        Err(error) => Err(error),
    }
}

pub async fn run(cluster: &Cluster, options: &Options, output: Format) -> Result<()> {
    let by_name = || options.file.as_deref().map_or(Ok(FileFormat::Flame), FileFormat::of);
    let format = options.format.map_or_else(by_name, Ok)?;
    let pod = cluster.live_pod(&options.pod).await?;
    let usual = || {
        format!(
            "{:.200}-{}.{}",
            pod.name_any(),
            Timestamp::now().strftime("%Y%m%dT%H%M%SZ"),
            format.extension()
        )
    };
    let mut file = options.file.clone().unwrap_or_else(|| usual().into());
    check_writable(&file).with_context(|| format!("cannot write {}", file.display()))?;

    let sampling = Sampling {
        event: options.event.clone(),
        frequency: Some(options.frequency),
        ..Sampling::default()
    };
    let request = Request::Profile {
        scope: pod.scope(options.container.as_deref())?,
        sampling,
        pprof: format == FileFormat::Pprof,
    };
    let (mut agent, mut recording) =
        (cluster.agent(&pod.spec.node_name).await?, Recording::default());
    recording.add(agent.ask(&request).await?);
    let ending = recording.take(&mut agent, options.duration).await;
    drop(agent);
    recording.warnings().for_each(|it| output::note(&it));
    if recording.count == 0 {
        ending?;
        bail!(
            "{} gave no samples in {:.0} s, so nothing is written. Is it idle?",
            pod.label(),
            recording.seconds
        );
    }
    let is_cut_off = format == FileFormat::Pprof && recording.pprof.is_none();
    if is_cut_off {
        // The agent had the pprof. The stacks are here.
        file.add_extension(FileFormat::Folded.extension());
    }
    let content =
        recording.encode(if is_cut_off { FileFormat::Folded } else { format }, &pod.label())?;
    std::fs::write(&file, content).with_context(|| format!("cannot write {}", file.display()))?;
    report(&recording, &file, output)?;
    ending.context("the profile is cut short")
}

fn report(recording: &Recording, file: &Path, format: Format) -> Result<()> {
    let (Recording { count, lost, seconds, gaps, stacks, .. }, hottest) =
        (recording, recording.stacks.hottest(HOTTEST));
    if format == Format::Json {
        let hottest =
            Vec::from_iter(hottest.iter().map(|it| json!({"function": it.0, "share": it.1})));
        return output::json(&json!({
            "file": file.to_string_lossy(), "event": stacks.event(), "samples": count, "lost": lost, "seconds": seconds, "hottest": hottest, "gaps": gaps,
        }));
    }
    let title = format!(
        "Wrote {}: {count} samples of {} in {seconds:.0} s. Most are in:",
        file.display(),
        stacks.event()
    );
    output::lines(
        [title]
            .into_iter()
            .chain(hottest.iter().map(|it| format!("{:>6.1}%  {:.150}", it.1 * 100.0, it.0))),
    )
}
