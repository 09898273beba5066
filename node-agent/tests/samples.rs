//! Against captures from other machines, in the folder that PODPMU_SAMPLES names.
#![cfg(test)]

use std::path::PathBuf;

use podpmu_agent::discovery::{Place, classify};

fn sample(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("PODPMU_SAMPLES").expect("PODPMU_SAMPLES")).join(name)
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn every_cgroup_path_gives_its_pod_and_container() {
    let table = std::fs::read_to_string(sample("cgroup-paths.tsv")).unwrap();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|line| line.split('\t').collect()).collect();
    assert!(rows.len() > 70);
    for row in rows {
        let found = match classify(row[0].as_ref()) {
            Place::Container { pod, id } => [pod, id],
            Place::Pod { pod } => [pod, "-".into()],
            Place::Kubelet | Place::Other => ["-".into(), "-".into()],
        };
        assert_eq!(found, row[1..3], "{}", row[0]);
    }
}
