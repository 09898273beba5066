//! Profiles as one OTLP request, in which they share a dictionary.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development as otlp;
use prost::Message;

use super::{Profile, Tables, Value};
use crate::export::Identity;
use crate::export::encode::scope;

/// With one more profile, this stays under the 1 MiB of a stock nginx.
const FULL_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Batch {
    tables: Tables,
    stacks: IndexSet<Vec<i32>, RandomState>,
    attributes: IndexSet<(&'static str, Value), RandomState>,
    resources: Vec<otlp::ResourceProfiles>,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.tables.bytes > FULL_BYTES
    }

    pub fn add(&mut self, identity: &Identity, profiles: &[Profile]) {
        let profiles = profiles.iter().map(|it| self.convert(it)).collect();
        // Metrics and profiles have their Resource in the same field.
        let mut resource = otlp::ResourceProfiles::decode(&*identity.resource).unwrap_or_default();
        resource.scope_profiles.push(otlp::ScopeProfiles {
            scope: Some(scope()),
            profiles,
            ..Default::default()
        });
        self.tables.bytes += identity.resource.len();
        self.resources.push(resource);
    }

    fn convert(&mut self, profile: &Profile) -> otlp::Profile {
        let functions = self.tables.functions(&profile.frames);
        let stacks = Vec::from_iter(profile.stacks.iter().map(|stack| {
            self.tables.bytes += 4 + 2 * stack.len();
            self.stacks
                .insert_full(stack.iter().map(|&it| functions[it as usize] as i32).collect())
                .0 as i32
                + 1
        }));
        let (mut attributes, mut samples) = (vec![None; profile.labels.len()], Vec::new());
        profile.for_each_kind(|same| {
            let labels = same[0].labels as usize;
            let numbers: &Vec<i32> = attributes[labels].get_or_insert_with(|| {
                self.tables.bytes += 64;
                profile.labels[labels]
                    .pairs()
                    .map(|it| self.attributes.insert_full(it).0 as i32 + 1)
                    .collect()
            });
            self.tables.bytes += 24 + 12 * same.len();
            samples.push(otlp::Sample {
                stack_index: stacks[same[0].stack as usize],
                attribute_indices: numbers.clone(),
                link_index: 0,
                values: same.iter().map(|it| it.value as i64).collect(),
                timestamps_unix_nano: same.iter().map(|it| it.time).collect(),
            });
        });
        let [type_strindex, unit_strindex] =
            [&*profile.name, profile.unit].map(|it| self.tables.string(it) as i32);
        let kind = otlp::ValueType { type_strindex, unit_strindex };
        otlp::Profile {
            sample_type: Some(kind),
            samples,
            time_unix_nano: profile.start,
            duration_nano: profile.end - profile.start,
            period_type: Some(kind),
            period: profile.period.unwrap_or(0) as i64,
            ..Default::default()
        }
    }

    /// Gives nothing if it has no profile.
    pub fn take(&mut self) -> Option<ExportProfilesServiceRequest> {
        fn table<T: Default>(entries: impl Iterator<Item = T>) -> Vec<T> {
            [T::default()].into_iter().chain(entries).collect()
        }
        let Self { mut tables, stacks, attributes, resources } =
            (!self.resources.is_empty()).then(|| std::mem::take(self))?;
        let attribute_table = table(attributes.into_iter().map(|(key, value)| {
            let value = match value {
                Value::Text(text) => any_value::Value::StringValue(text),
                Value::Number(number) => any_value::Value::IntValue(number.into()),
            };
            otlp::KeyValueAndUnit {
                key_strindex: tables.string(key) as i32,
                value: Some(AnyValue { value: Some(value) }),
                unit_strindex: 0,
            }
        }));
        // Two files may have a function of one name, and a table has no entry twice.
        let names = IndexSet::<_, RandomState>::from_iter(tables.functions.iter().map(|it| it.0));
        let location = |&(name, file): &(usize, usize)| otlp::Location {
            mapping_index: file as i32,
            lines: vec![otlp::Line {
                function_index: names.get_index_of(&name).map_or(0, |it| it as i32 + 1),
                ..Default::default()
            }],
            ..Default::default()
        };
        let dictionary = otlp::ProfilesDictionary {
            mapping_table: table(
                tables.files.iter().map(|&it| otlp::Mapping {
                    filename_strindex: it as i32,
                    ..Default::default()
                }),
            ),
            location_table: table(tables.functions.iter().map(location)),
            function_table: table(
                names
                    .iter()
                    .map(|&it| otlp::Function { name_strindex: it as i32, ..Default::default() }),
            ),
            link_table: vec![otlp::Link::default()],
            attribute_table,
            stack_table: table(
                stacks.into_iter().map(|location_indices| otlp::Stack { location_indices }),
            ),
            string_table: tables.strings.into_iter().collect(),
        };
        Some(ExportProfilesServiceRequest {
            resource_profiles: resources,
            dictionary: Some(dictionary),
        })
    }
}
