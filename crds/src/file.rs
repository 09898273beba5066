//! Reads policies from YAML or JSON, as `kubectl apply -f` would.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::{ClusterPolicySpec, Policy, PolicyRef};

pub const MAX_FILE_BYTES: usize = 4 << 20;
const API_VERSION: &str = "podpmu.io/v1alpha1";

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("it is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20)]
    TooLarge,
    #[error("it is not valid YAML: {0}")]
    Syntax(String),
    #[error("it holds no policy")]
    Empty,
    #[error("document {number}: {problem}")]
    Document { number: usize, problem: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a policy, with apiVersion, kind and spec")]
struct Document {
    api_version: String,
    kind: String,
    metadata: Option<Map<String, Value>>,
    spec: Option<Map<String, Value>>,
    /// What `kubectl get -o yaml` wraps several objects in.
    items: Option<Vec<Value>>,
    #[serde(rename = "status")]
    _status: Option<Value>,
}

/// Every policy in `bytes`, in order. An unknown field is an error, since it is usually a typo.
pub fn parse_policies(mut bytes: &[u8]) -> Result<Vec<Policy>, FileError> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err(FileError::TooLarge);
    }
    let mut policies = Vec::new();
    for (index, document) in serde_saphyr::read::<_, Value>(&mut bytes).enumerate() {
        let document =
            document.map_err(|error| FileError::Syntax(error.without_snippet().to_string()))?;
        collect(document, &mut policies)
            .map_err(|problem| FileError::Document { number: index + 1, problem })?;
    }
    if policies.is_empty() { Err(FileError::Empty) } else { Ok(policies) }
}

fn collect(value: Value, policies: &mut Vec<Policy>) -> Result<(), String> {
    let document: Document = strictly("", value)?;
    if let Some(items) = document.items {
        return items.into_iter().try_for_each(|item| collect(item, policies));
    }
    let metadata = document.metadata.unwrap_or_default();
    let text =
        |key, default| metadata.get(key).and_then(Value::as_str).unwrap_or(default).to_owned();
    let namespace = match document.kind.as_str() {
        "ProfilingPolicy" => Some(text("namespace", "default")),
        "ClusterProfilingPolicy" => None,
        other => {
            return Err(format!(
                "kind is {other:?}; use ProfilingPolicy or ClusterProfilingPolicy"
            ));
        }
    };
    if document.api_version != API_VERSION {
        return Err(format!("apiVersion is {:?}; use {API_VERSION}", document.api_version));
    }
    let spec = spec_from(document.spec.unwrap_or_default(), namespace.is_none())?;
    policies.push(Policy { source: PolicyRef { namespace, name: text("name", "unnamed") }, spec });
    Ok(())
}

/// A cluster policy's spec, which may hold all that a namespaced one's does.
pub fn parse_spec(spec: Value) -> Result<ClusterPolicySpec, String> {
    spec_from(strictly::<Option<_>>("spec", spec)?.unwrap_or_default(), true)
}

/// Taken apart here because serde loses field paths inside a flattened struct.
fn spec_from(mut spec: Map<String, Value>, of_cluster: bool) -> Result<ClusterPolicySpec, String> {
    let [selector, isolated, load_latency, regions] =
        ["namespaceSelector", "interruptIsolatedCpus", "loadLatency", "regions"]
            .map(|key| Value::from(of_cluster.then(|| spec.remove(key))));
    Ok(ClusterPolicySpec {
        namespace_selector: strictly("spec.namespaceSelector.", selector)?,
        interrupt_isolated_cpus: strictly("spec.interruptIsolatedCpus", isolated)?,
        load_latency: strictly("spec.loadLatency.", load_latency)?,
        regions: strictly("spec.regions.", regions)?,
        common: strictly("spec.", spec.into())?,
    })
}

fn strictly<T: DeserializeOwned>(prefix: &str, value: Value) -> Result<T, String> {
    let mut unknown = None;
    // serde_ignored shows each Option as a "?" step.
    let mut note = |path: serde_ignored::Path<'_>| {
        unknown.get_or_insert(format!("{prefix}{}", path.to_string().replace("?.", "")));
    };
    let result =
        serde_path_to_error::deserialize(serde_ignored::Deserializer::new(value, &mut note));
    if let Some(field) = unknown {
        return Err(format!("unknown field {field:?}; check its spelling and indentation"));
    }
    result.map_err(|error| format!("{prefix}{error}"))
}
