//! The CustomResourceDefinitions, as YAML.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::JSON;
use kube::{CustomResourceExt, ResourceExt};

use crate::{ClusterProfilingPolicy, ProfilingAgentConfig, ProfilingNode, ProfilingPolicy};

pub fn crd_manifest() -> Result<String, serde_saphyr::ser::Error> {
    let mut yaml = String::from("# Generated from crds/src by `make generate`. Do not edit.\n");
    for mut crd in [
        ProfilingPolicy::crd(),
        ClusterProfilingPolicy::crd(),
        ProfilingAgentConfig::crd(),
        ProfilingNode::crd(),
    ] {
        // Deleting a CRD deletes its objects, and users' policies must outlive an uninstall.
        crd.annotations_mut().insert("helm.sh/resource-policy".into(), "keep".into());
        // kube marks the spec as required, but a policy may leave it out.
        for version in
            crd.spec.versions.iter_mut().filter(|_| crd.spec.names.kind.ends_with("Policy"))
        {
            if let Some(schema) =
                version.schema.as_mut().and_then(|it| it.open_api_v3_schema.as_mut())
            {
                schema.required = None;
                if let Some(spec) = schema.properties.as_mut().and_then(|it| it.get_mut("spec")) {
                    spec.default = Some(JSON(serde_json::json!({})));
                }
            }
        }
        yaml.push_str("---\n");
        yaml.push_str(&serde_saphyr::to_string(&crd)?);
    }
    Ok(yaml)
}
