//! Rewrites the files that follow from the types. Run it from the repository's root.

use std::fs;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for path in ["crds/podpmu.io.yaml", "charts/podpmu/templates/crds.yaml"] {
        fs::write(path, podpmu_crds::crd_manifest()?)?;
    }
    let path = "charts/podpmu/values.schema.json";
    Ok(fs::write(path, podpmu_crds::with_default_policy(&fs::read_to_string(path)?)?)?)
}
