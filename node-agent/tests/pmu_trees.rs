//! `podpmu-agent events` on PMU trees from other machines, in the folder that PODPMU_SAMPLES names.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

const DEVICES: &str = "sys/bus/event_source/devices";

fn sample(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("PODPMU_SAMPLES").expect("PODPMU_SAMPLES"))
        .join("pmu-sysfs")
        .join(name)
}

struct Tree(TempDir);

impl Tree {
    fn unpacked(archive: &str, into: &str) -> Self {
        let tree = Self(TempDir::new().unwrap());
        let folder = tree.0.path().join(into);
        fs::create_dir_all(&folder).unwrap();
        let mut tar = Command::new("tar");
        assert!(
            tar.args(["--strip-components=1", "-xf"])
                .arg(sample(archive))
                .current_dir(folder)
                .status()
                .unwrap()
                .success()
        );
        tree
    }

    /// From lists of PMUs' types, and dumps of `path:content`.
    fn assembled(names: &[&str]) -> Self {
        let tree = Self(TempDir::new().unwrap());
        let text =
            String::from_iter(names.iter().map(|it| fs::read_to_string(sample(it)).unwrap()));
        for line in text.lines() {
            let cpus = line.strip_prefix("# cpu_").and_then(|it| it.split_once(" cpu list : "));
            let (file, content) = match (line.split_once('\t'), line.split_once("devices/"), cpus) {
                (Some((pmu, number)), ..) => (format!("{pmu}/type"), number),
                (_, Some((_, rest)), _) => {
                    rest.split_once(':').map(|it| (it.0.into(), it.1)).unwrap()
                }
                (.., Some((kind, list))) => (format!("cpu_{kind}/cpus"), list),
                _ => continue,
            };
            let path = tree.0.path().join(DEVICES).join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        tree
    }

    /// These fields of each row, or the complaint.
    fn events(&self, events: &[&str], fields: &[&str]) -> Result<Value, String> {
        let mut agent = Command::new(env!("CARGO_BIN_EXE_podpmu-agent"));
        let output = agent
            .args(["events", "-o", "json", "--sys-root"])
            .arg(self.0.path().join("sys"))
            .args(events)
            .output()
            .unwrap();
        if !output.status.success() {
            return Err(String::from_utf8(output.stderr).unwrap());
        }
        let rows: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
        Ok(rows
            .iter()
            .map(|row| Value::from_iter(fields.iter().map(|it| row[it].clone())))
            .collect())
    }

    #[track_caller]
    fn resolves(&self, event: &str, expected: Value) {
        assert_eq!(
            self.events(&[event], &["pmu", "type", "config", "config1"]),
            Ok(expected),
            "{event}"
        );
    }
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn a_two_socket_broadwell() {
    let tree = Tree::unpacked("broadwell-ep-2s.tar.gz", "");
    tree.resolves("cpu/event=0xd1,umask=0x20,inv,cmask=2/u", json!([["cpu", 4, 0x280_20d1, 0]]));
    tree.resolves("cpu/mem-loads,ldlat=128/", json!([["cpu", 4, 0x1cd, 128]]));
    tree.resolves("R01C2", json!([["cpu", 4, 0x1c2, 0]]));
    tree.resolves("dTLB-store-misses", json!([["cpu", 3, 0x1_0103, 0]]));
    assert_eq!(
        tree.events(&["topdown-total-slots"], &["config", "scale"]),
        Ok(json!([[0x20_003c, 2.0]]))
    );
    assert_eq!(
        tree.events(&["uncore_imc/cas_count_read/"], &["config", "cpus", "scale"]).unwrap(),
        Value::from(vec![json!([0x304, [0, 10], 6.103515625e-5]); 5])
    );
    assert!(tree.events(&["cpu/event=0x100/"], &[]).unwrap_err().contains("does not fit"));
    assert!(tree.events(&["numa"], &[]).unwrap_err().contains("unsupported"));

    let listed = tree.events(&[], &["name"]).unwrap();
    for pmu in fs::read_dir(tree.0.path().join(DEVICES)).unwrap().flatten() {
        for event in fs::read_dir(pmu.path().join("events")).into_iter().flatten().flatten() {
            let name = format!("{}/{}/", pmu.file_name().display(), event.file_name().display());
            let is_count = !name.contains('.') && !event.path().with_extension("snapshot").exists();
            assert_eq!(listed.as_array().unwrap().contains(&json!([name])), is_count, "{name}");
        }
    }
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn split_and_scaled_terms() {
    let tree = Tree::unpacked("go-perfevent-fixture.tar.gz", DEVICES);
    tree.resolves("fake/splitevent=0xd/", json!([["fake", 4, 0b10_1001, 0]]));
    tree.resolves("cpu/mem-stores,offcore_rsp=0x10,umask=1/", json!([["cpu", 4, 0x1d0, 0x10]]));
    assert_eq!(
        tree.events(&["scaled,united"], &["name", "scale"]),
        Ok(json!([["fake/scaled/", 2.5e-10], ["fake/united/", 1.0]]))
    );
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn a_hybrid_has_each_event_on_both_kinds_of_core() {
    let tree = Tree::assembled(&[
        "pmu-types-raptorlake-hybrid.txt",
        "alderlake-hybrid-events.txt",
        "pantherlake-hybrid-format.txt",
    ]);
    tree.resolves(
        "instructions",
        json!([["cpu_atom", 0, 7u64 << 32 | 1, 0], ["cpu_core", 0, 4u64 << 32 | 1, 0]]),
    );
    tree.resolves(
        "cpu_atom/event=0xd0,umask=0x305/",
        json!([["cpu_atom", 7, 3u64 << 40 | 0x5d0, 0]]),
    );
    tree.resolves("topdown-mem-bound", json!([["cpu_core", 4, 0x8700, 0]]));
    assert_eq!(tree.events(&["cpu_core/cycles/"], &["cpus"]), Ok(json!([[[0, 1, 2, 3]]])));
}

#[test]
#[ignore = "needs PODPMU_SAMPLES"]
fn types_come_from_the_tree() {
    let amd = Tree::assembled(&["pmu-types-amd-2s.txt", "amd-f17h-uncore-format.txt"]);
    amd.resolves(
        "amd_df/event=0x1fc7,umask=2/",
        json!([["amd_df", 11, 1u64 << 59 | 0xf << 32 | 0x2c7, 0]]),
    );
    amd.resolves("amd_l3/event=4,umask=0xff/", json!([["amd_l3", 12, 0xff04, 0]]));
    let skylake = Tree::assembled(&["pmu-types-skylake-sp-2s.txt"]);
    assert_eq!(
        skylake.events(&["uncore_upi/config=0xf02/"], &["type"]),
        Ok(json!([[19], [20], [21]]))
    );
}
