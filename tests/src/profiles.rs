//! OTLP profiles, flattened for assertions.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;

use crate::samples::{pairs, text};

/// One of the programs that `tests/programs/build.sh` builds.
pub fn program(name: &str) -> PathBuf {
    let path = crate::sibling_binary("workload").with_file_name("../programs").join(name);
    path.canonicalize().unwrap_or_else(|_| panic!("{name} is not built; use `make test`"))
}

/// The samples of one call chain, with their Resource's attributes and their own.
#[derive(Clone, Debug)]
pub struct Chain {
    /// And `type` and `unit`.
    pub attributes: BTreeMap<String, String>,
    /// Innermost first.
    pub functions: Vec<String>,
    pub files: Vec<String>,
    pub values: Vec<i64>,
}

impl Chain {
    pub fn get(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions.iter().any(|it| it == function)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Profiles(pub Vec<Chain>);

impl Profiles {
    /// Checks the request against the specification, and that it holds no address.
    pub fn add(&mut self, request: ExportProfilesServiceRequest) {
        fn is_sound<T: Default + PartialEq + std::fmt::Debug>(table: &[T]) -> bool {
            let distinct = BTreeSet::from_iter(table.iter().map(|it| format!("{it:?}")));
            table[0] == T::default() && distinct.len() == table.len()
        }
        let all = request.dictionary.unwrap();
        assert!(
            is_sound(&all.string_table)
                && is_sound(&all.mapping_table)
                && is_sound(&all.location_table)
        );
        assert!(is_sound(&all.function_table) && is_sound(&all.link_table));
        assert!(is_sound(&all.attribute_table) && is_sound(&all.stack_table));
        assert!(all.location_table.iter().all(|it| it.address == 0));
        assert!(all.mapping_table.iter().all(|it| it.memory_start | it.memory_limit == 0));
        let string = |at: i32| all.string_table[at as usize].clone();
        for resource in request.resource_profiles {
            let common = resource.resource.unwrap().attributes;
            for profile in resource.scope_profiles.into_iter().flat_map(|it| it.profiles) {
                let (kind, span) = (
                    profile.sample_type.unwrap(),
                    profile.time_unix_nano..profile.time_unix_nano + profile.duration_nano,
                );
                for sample in profile.samples {
                    assert_eq!(sample.values.len(), sample.timestamps_unix_nano.len());
                    assert!(sample.timestamps_unix_nano.iter().all(|it| span.contains(it)));
                    let own = sample
                        .attribute_indices
                        .iter()
                        .map(|&it| &all.attribute_table[it as usize]);
                    let own = own.map(|it| (string(it.key_strindex), text(&it.value)));
                    let kind = [
                        ("type".into(), string(kind.type_strindex)),
                        ("unit".into(), string(kind.unit_strindex)),
                    ];
                    let stack = &all.stack_table[sample.stack_index as usize].location_indices;
                    let locations = || stack.iter().map(|&it| &all.location_table[it as usize]);
                    self.0.push(Chain {
                        attributes: pairs(&common).chain(own).chain(kind).collect(),
                        functions: locations()
                            .map(|it| {
                                string(
                                    all.function_table[it.lines[0].function_index as usize]
                                        .name_strindex,
                                )
                            })
                            .collect(),
                        files: locations()
                            .map(|it| {
                                string(
                                    all.mapping_table[it.mapping_index as usize].filename_strindex,
                                )
                            })
                            .collect(),
                        values: sample.values,
                    });
                }
            }
        }
    }

    pub fn filter(&self, keep: impl Fn(&Chain) -> bool) -> Self {
        Self(self.0.iter().filter(|it| keep(it)).cloned().collect())
    }

    pub fn with(&self, key: &str, value: &str) -> Self {
        self.filter(|it| it.get(key) == value)
    }

    pub fn values_of(&self, key: &str) -> BTreeSet<String> {
        self.0.iter().filter_map(|it| it.attributes.get(key).cloned()).collect()
    }

    pub fn samples(&self) -> usize {
        self.0.iter().map(|it| it.values.len()).sum()
    }

    pub fn total(&self) -> f64 {
        self.0.iter().flat_map(|it| &it.values).sum::<i64>() as f64
    }

    pub fn percent(&self, keep: impl Fn(&Chain) -> bool) -> f64 {
        100.0 * self.filter(keep).total() / self.total()
    }

    /// That the programs of `tests/programs` show their 75% and 25%, within 3 points.
    #[track_caller]
    pub fn assert_split(&self, prefix: &str) {
        let [hot, cold] =
            ["hot", "cold"].map(|name| self.percent(|it| it.has(&format!("{prefix}{name}"))));
        println!(
            "{:?}: {hot:.1}% and {cold:.1}% of {} samples",
            self.values_of("process.executable.name"),
            self.samples()
        );
        assert!(
            (hot - 75.0).abs() <= 3.0 && (cold - 25.0).abs() <= 3.0,
            "{:?}",
            self.0.iter().max_by_key(|it| it.values.len())
        );
    }
}
