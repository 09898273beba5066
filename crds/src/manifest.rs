//! The CustomResourceDefinitions as YAML, and the part of the chart's schema that follows from them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSON;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::{Value, json};

use crate::{ClusterProfilingPolicy, ProfilingAgentConfig, ProfilingNode, ProfilingPolicy, rules};

pub fn crd_manifest() -> Result<String, serde_saphyr::ser::Error> {
    let mut yaml = String::from("# Generated from crds/src by `make generate`. Do not edit.\n");
    for mut crd in [
        ProfilingPolicy::crd(),
        ClusterProfilingPolicy::crd(),
        ProfilingAgentConfig::crd(),
        ProfilingNode::crd(),
    ] {
        // Deleting a CRD deletes its objects, and users' policies must outlive an uninstall.
        let keep = [
            ("helm.sh/resource-policy", "keep"),
            ("argocd.argoproj.io/sync-options", "Delete=false,Prune=false"),
        ];
        crd.annotations_mut().extend(keep.map(|(key, value)| (key.into(), value.into())));
        // kube marks the spec as required, but a policy may leave it out.
        for version in
            crd.spec.versions.iter_mut().filter(|_| crd.spec.names.kind.ends_with("Policy"))
        {
            if let Some(schema) =
                version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut())
            {
                schema.required = None;
                if let Some(spec) = schema.properties.as_mut().and_then(|it| it.get_mut("spec")) {
                    spec.default = Some(JSON(json!({})));
                    spec.x_kubernetes_validations =
                        Some(rules::for_spec(crd.spec.scope == "Namespaced"));
                }
            }
        }
        yaml.push_str("---\n");
        yaml.push_str(&serde_saphyr::to_string(&crd)?);
    }
    // Kubernetes has no unsigned formats, and warns of them. The minimum of 0 stays.
    Ok(["8", "16", "32", "64"]
        .iter()
        .fold(yaml, |yaml, bits| yaml.replace(&format!("format: uint{bits}\n"), "format: int64\n")))
}

/// The chart's `values.schema.json` with its `defaultPolicy` made anew, so that Helm refuses what
/// the API server's schema would.
pub fn with_default_policy(values_schema: &str) -> serde_json::Result<String> {
    let crd = serde_json::to_value(ClusterProfilingPolicy::crd())?;
    let mut policy =
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].clone();
    make_strict(&mut policy);
    policy["$comment"] = "Generated from crds/src by `make generate`. Do not edit.".into();
    policy["properties"]["enabled"] = json!({"type": "boolean"});
    // Its range is a rule in CEL, which Helm cannot check.
    policy["properties"]["interval"] = json!({"$ref": "#/definitions/interval"});
    let mut schema: Value = serde_json::from_str(values_schema)?;
    schema["properties"]["defaultPolicy"] = policy;
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}

/// The API server refuses unknown fields without being told to, and has keywords of its own.
fn make_strict(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    let is_unneeded = |key: &str| ["description", "default", "nullable"].contains(&key);
    keywords.retain(|key, _| !key.starts_with("x-") && !is_unneeded(key));
    keywords.get_mut("items").into_iter().for_each(make_strict);
    if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
        fields.values_mut().for_each(make_strict);
        keywords.insert("additionalProperties".into(), false.into());
    }
}
