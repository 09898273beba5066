//! Completes a command line. kubectl runs `kubectl_complete-podpmu`, a link to this program, with
//! the words so far, and speaks to the shell itself.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use clap_complete::CompletionCandidate;
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::ListParams;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};

use crate::cluster::{Cluster, Flags};
use crate::{Cli, block_on, output};

/// A shell waits for this.
const PATIENCE: Duration = Duration::from_secs(3);
/// Tells kubectl not to offer files as well.
const NO_FILES: &str = ":4";

pub fn is_asked_for() -> bool {
    std::env::args_os()
        .next()
        .is_some_and(|it| Path::new(&it).file_stem() == Some("kubectl_complete-podpmu".as_ref()))
}

pub fn run() -> Result<()> {
    let words = Vec::from_iter(std::env::args_os());
    let (last, folder) = (words.len() - 1, std::env::current_dir().ok());
    // kubectl's scripts put `--flag=` back themselves.
    let flag = words[last]
        .to_str()
        .filter(|it| it.starts_with('-'))
        .and_then(|it| it.split_inclusive('=').next().filter(|it| it.ends_with('=')));
    let flag = flag.unwrap_or_default().to_owned();
    let wants_flag = words[last].as_encoded_bytes().starts_with(b"-");
    let found =
        clap_complete::engine::complete(&mut Cli::command(), words, last, folder.as_deref());
    let words = found.into_iter().flatten().map(|it| it.get_value().to_string_lossy().into_owned());
    let words = words
        .filter(|it| wants_flag || !it.starts_with('-'))
        .map(|it| it.trim_start_matches(&flag).to_owned());
    output::lines(words.chain([NO_FILES.into()]))
}

/// What the words before the last one say, as far as they go.
fn typed() -> (Flags, Option<String>) {
    let mut words = Vec::from_iter(std::env::args_os());
    words.pop();
    // A flag that waits for its value would spoil those before it.
    words.pop_if(|it: &mut OsString| {
        it.to_str().is_some_and(|it| {
            it.starts_with('-') && !it.contains('=') && (it.len() == 2 || it.starts_with("--"))
        })
    });
    let matches =
        Cli::command().ignore_errors(true).try_get_matches_from(words).unwrap_or_default();
    let pod = matches.subcommand().and_then(|it| it.1.try_get_one::<String>("pod").ok()?.cloned());
    (Flags::from_arg_matches(&matches).unwrap_or_default(), pod)
}

fn from_cluster(
    find: impl AsyncFnOnce(Cluster) -> Result<Vec<String>>,
) -> Vec<CompletionCandidate> {
    let search = async { find(Cluster::connect(&typed().0).await?).await };
    let found = block_on(async { tokio::time::timeout(PATIENCE, search).await? });
    found.into_iter().flatten().map(CompletionCandidate::new).collect()
}

async fn names<K: kube::Resource + Clone + std::fmt::Debug + serde::de::DeserializeOwned>(
    cluster: &Cluster,
    api: Api<K>,
) -> Result<Vec<String>> {
    Ok(cluster
        .list("names", &api, ListParams::default())
        .await?
        .iter()
        .map(ResourceExt::name_any)
        .collect())
}

pub fn pods() -> Vec<CompletionCandidate> {
    from_cluster(async |it| {
        names::<PartialObjectMeta<Pod>>(&it, Api::namespaced(it.client.clone(), &it.namespace))
            .await
    })
}

pub fn containers() -> Vec<CompletionCandidate> {
    from_cluster(async |it| {
        Ok(it
            .pod(&typed().1.unwrap_or_default())
            .await?
            .container_names()
            .map(Into::into)
            .collect())
    })
}

pub fn namespaces() -> Vec<CompletionCandidate> {
    from_cluster(async |it| {
        names::<PartialObjectMeta<Namespace>>(&it, Api::all(it.client.clone())).await
    })
}

pub fn nodes() -> Vec<CompletionCandidate> {
    from_cluster(async |it| {
        names::<PartialObjectMeta<Node>>(&it, Api::all(it.client.clone())).await
    })
}

pub fn contexts() -> Vec<CompletionCandidate> {
    let contexts = typed().0.kubeconfig().into_iter().flatten().flat_map(|it| it.contexts);
    contexts.map(|it| CompletionCandidate::new(it.name)).collect()
}
