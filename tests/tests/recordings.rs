//! The decoder against perf itself, on recordings from real machines in the folder that
//! PODPMU_SAMPLES names.
#![cfg(test)]

use std::io::Read;
use std::process::Command;

use podpmu_pmu::sampling::{Layout, Record};
use tempfile::NamedTempFile;

struct Recording(Vec<u8>);

impl Recording {
    fn open(name: &str) -> Self {
        let path =
            format!("{}/perf-data/perf.data.{name}.gz", std::env::var("PODPMU_SAMPLES").unwrap());
        let mut bytes = Vec::new();
        flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())
            .read_to_end(&mut bytes)
            .unwrap();
        Self(bytes)
    }

    /// Each file's events all have the same fields.
    fn records(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let word = |at: usize| u64::from_le_bytes(*self.0[at..].first_chunk().unwrap());
        let (attributes, data, size) = (word(24) as usize, word(40) as usize, word(48) as usize);
        Layout::new(word(attributes + 24), word(attributes + 16))
            .decode_all(&self.0[data..][..size])
    }

    /// With single spaces between the words.
    fn perf(&self, arguments: &str) -> Vec<String> {
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &self.0).unwrap();
        let output = Command::new("perf")
            .args(arguments.split(' '))
            .arg("-i")
            .arg(file.path())
            .output()
            .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .map(|it| Vec::from_iter(it.split_whitespace()).join(" "))
            .collect()
    }
}

#[test]
#[ignore = "needs perf and the captures"]
fn every_record_is_what_perf_dumps() {
    for (name, samples, lost) in
        [("weight_struct", 14, 0), ("lost_samples-4.4", 191, 2), ("hybrid_topology", 7, 0)]
    {
        let recording = Recording::open(name);
        let kinds = ["SAMPLE(", "MMAP2 ", "COMM", "FORK(", "EXIT(", "LOST_SAMPLES:"]
            .map(|it| format!("]: PERF_RECORD_{it}"));
        let mut dumped = recording.perf("report --dump-raw-trace");
        dumped.retain(|line| kinds.iter().any(|it| line.contains(it)));
        // perf sorts them by time. Each line has its record's offset in the file.
        dumped.sort_by_cached_key(|it| {
            u64::from_str_radix(it.split_once(" 0x").unwrap().1.split(' ').next().unwrap(), 16)
                .unwrap()
        });
        assert_eq!(recording.records().count(), dumped.len(), "{name}");
        let mut seen = (0, 0);
        for ((time, record), line) in recording.records().zip(dumped) {
            let parts = match &record {
                Record::Sample(it) => {
                    seen.0 += 1;
                    vec![format!(
                        "{}/{}: {:#x} period: {} ",
                        it.pid, it.tid, it.chain.ip, it.period
                    )]
                }
                Record::Lost(count) => {
                    seen.1 += count;
                    vec![format!("lost samples :{count}")]
                }
                Record::Mapped { pid, mapping: it } => {
                    let (offset, (major, minor)) = (format!("{:#x}", it.offset), it.file.device);
                    let offset = if it.offset == 0 { "0" } else { &offset };
                    let place = format!(
                        "[{:#x}({:#x}) @ {offset} {major:02x}:{minor:02x} {} ",
                        it.start,
                        it.end - it.start,
                        it.file.inode
                    );
                    let path =
                        Vec::from_iter(it.file.path.to_str().unwrap().split_whitespace()).join(" ");
                    assert_eq!(
                        line.rsplit_once("]: ").unwrap().1.as_bytes()[2] == b'x',
                        it.executable,
                        "{line}"
                    );
                    vec![format!("MMAP2 {pid}/"), place, path]
                }
                Record::Named { pid, tid, name, by_exec } => {
                    let name = Vec::from_iter(
                        str::from_utf8(name.bytes())
                            .unwrap()
                            .split(' ')
                            .filter(|it| !it.is_empty()),
                    )
                    .join(" ");
                    vec![
                        format!("COMM{}: {name}", if *by_exec { " exec" } else { "" }),
                        format!(":{pid}/{tid}"),
                    ]
                }
                Record::Forked { pid, tid, parent_pid, parent_tid } => {
                    vec![format!("FORK({pid}:{tid}):({parent_pid}:{parent_tid})")]
                }
                Record::Exited { pid, tid } => vec![format!("EXIT({pid}:{tid})")],
                Record::Throttled => unreachable!(),
            };
            let has_time = format!(" {line}").contains(&format!(" {time} 0x"));
            assert!(
                has_time && parts.iter().all(|it| line.contains(it)),
                "{time} {record:x?}\n{line}"
            );
        }
        assert_eq!(seen, (samples, lost), "{name}");
    }
}

#[test]
#[ignore = "needs perf and the captures"]
fn each_load_has_the_latency_and_the_source_that_perf_shows() {
    let recording = Recording::open("weight_struct");
    let mut loads = Vec::from_iter(recording.records().filter_map(|(time, record)| match record {
        Record::Sample(sample) => Some((time, sample)),
        _ => None,
    }));
    loads.sort_by_key(|it| it.0);
    let lines = recording.perf("script -F tid,cpu,addr,data_src,weight,ip");
    assert_eq!((loads.len(), lines.len()), (14, 14));
    for ((_, it), line) in loads.iter().zip(lines) {
        let level = it.source.level().replace("fill_buffer", "LFB").to_uppercase();
        let start = format!(
            "{} [{:03}] {:x} {:x} |OP LOAD|LVL {level}",
            it.tid, it.cpu, it.address, it.source.0
        );
        assert!(it.source.is_load() && line.starts_with(&start), "{start}\n{line}");
        assert!(line.ends_with(&format!(" {} {:x}", it.latency, it.chain.ip)), "{it:x?}\n{line}");
    }
}
