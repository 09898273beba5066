//! The policies of `--policy FILE`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use podpmu_crds::printable;
use podpmu_crds::{AgentConfigSpec, MAX_FILE_BYTES, Namespaces, Policy, parse_policies};

use crate::plan::Rule;

pub fn load(path: &Path) -> Result<Vec<Rule>> {
    let mut bytes = Vec::new();
    (File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)))
    .with_context(|| format!("cannot read the policy file {path:?}"))?;
    let compile_all = || parse_policies(&bytes)?.iter().map(compile).collect::<Result<_>>();
    compile_all().map_err(|error| {
        anyhow::anyhow!(
            "cannot use the policy file {path:?}: {}",
            printable(&format!("{error:#}"), 500)
        )
    })
}

fn compile(policy: &Policy) -> Result<Rule> {
    let name = policy.source.to_string();
    let spec = policy.compile(&Namespaces::new()).context(name.clone())?;
    let is_set = |selector: &Option<LabelSelector>| {
        selector.as_ref().is_some_and(|it| *it != LabelSelector::default())
    };
    // Ignoring these would measure what the policy leaves out.
    let needs_cluster = [
        ("podSelector", is_set(&spec.pod_selector)),
        ("nodeSelector", is_set(&spec.node_selector)),
        ("namespaceSelector", is_set(&policy.spec.namespace_selector)),
        ("containers", !spec.containers.is_empty()),
    ];
    if let Some((field, _)) = needs_cluster.iter().find(|(_, is_set)| *is_set) {
        bail!(
            "{name}: spec.{field} needs names and labels from a cluster. Remove it, and choose with --cgroup-root."
        );
    }
    Rule::new(name, 0, AgentConfigSpec { namespaces: None, ..spec })
}
