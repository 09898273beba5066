//! Against captures from other machines, in the folder that PODPMU_SAMPLES names.
#![cfg(test)]

use std::path::PathBuf;

use podpmu_agent::discovery::{Place, classify};
use podpmu_pmu::resctrl::{Feature, Group, Resctrl, Value};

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

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn amds_resctrl_has_sparse_domains_and_files_that_are_no_counters() {
    let open = |dump: &str| {
        let (root, dump) =
            (tempfile::tempdir().unwrap(), std::fs::read_to_string(sample(dump)).unwrap());
        // These excerpts lack what every resctrl has.
        let dump = dump + "\ninfo/L3_MON/num_rmids:256\ninfo/L3_MON/mon_features:mbm_total_bytes";
        for (file, line) in dump.lines().filter_map(|line| line.split_once(':')) {
            let path = root.path().join(file.trim_start_matches("/sys/fs/resctrl/"));
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(&path, std::fs::read_to_string(&path).unwrap_or_default() + line + "\n")
                .unwrap();
        }
        (Resctrl::open(root.path()).unwrap(), root)
    };
    let (fs, _root) = open("resctrl/libvirt-amd-partial.txt");
    assert_eq!((fs.features.len(), &fs.domains[..]), (3, &[2, 4][..]));
    assert_eq!(fs.read(&Group::default(), 4, Feature::LocalBytes), Value::Bytes(23_712_448));
    let (fs, _root) = open("resctrl/amd-abmc-unassigned.txt");
    assert_eq!(
        [0, 1].map(|it| fs.read(&Group::default(), it, Feature::TotalBytes)),
        [Value::Unassigned, Value::Bytes(22976)]
    );
}
