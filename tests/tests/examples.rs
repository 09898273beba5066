//! The example policies, as the operator would take them.
#![cfg(test)]

use podpmu_crds::{Namespaces, parse_policies};

#[test]
fn every_example_compiles() {
    let entries = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../examples")).unwrap();
    let files = Vec::from_iter(entries.map(|it| it.unwrap().path()).filter(|it| it.is_file()));
    assert!(!files.is_empty());
    for file in files {
        let policies = parse_policies(&std::fs::read(&file).unwrap());
        for policy in policies.unwrap_or_else(|error| panic!("{file:?}: {error}")) {
            policy.compile(&Namespaces::new()).unwrap_or_else(|error| panic!("{file:?}: {error}"));
        }
    }
}
