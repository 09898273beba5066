//! Prints the CRDs. `make generate` stores them.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    print!("{}", podpmu_crds::crd_manifest()?);
    Ok(())
}
