//! What the API server checks in a policy, beyond each field's own type and size.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::ValidationRule;
use schemars::{Schema, SchemaGenerator, json_schema};

use crate::compile::set_names;
use crate::policy::CLUSTER_SETS;

const LABEL_NAME: &str = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?";
/// Every agent holds every policy's selectors.
const MAX_TERMS: usize = 16;
const MAX_VALUES: usize = 64;

/// Kubernetes' own schema for a label selector checks nothing, not even the operator.
pub fn selector_schema(_: &mut SchemaGenerator) -> Schema {
    let key = format!("^([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{LABEL_NAME}$");
    let value =
        json_schema!({"type": "string", "maxLength": 63, "pattern": format!("^({LABEL_NAME})?$")});
    json_schema!({
        "type": "object",
        "nullable": true,
        "x-kubernetes-map-type": "atomic",
        "properties": {
            "matchLabels": {
                "description": "Labels that must all be there, with these values.",
                "type": "object",
                "maxProperties": MAX_TERMS,
                "additionalProperties": value,
                "x-kubernetes-validations": [{
                    "rule": format!("self.all(key, key.matches('{key}'))"),
                    "message": "each key must be a label's name, such as app.kubernetes.io/name",
                }],
            },
            "matchExpressions": {
                "description": "Terms that must all hold.",
                "type": "array",
                "maxItems": MAX_TERMS,
                "items": {
                    "type": "object",
                    "required": ["key", "operator"],
                    "properties": {
                        "key": {"type": "string", "maxLength": 317, "pattern": key},
                        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
                        "values": {"type": "array", "maxItems": MAX_VALUES, "items": value},
                    },
                    "x-kubernetes-validations": [{
                        "rule": "(self.operator in ['In', 'NotIn']) == (self.?values.orValue([]).size() > 0)",
                        "fieldPath": ".values",
                        "message": "In and NotIn need at least one value, and the other operators take none",
                    }],
                },
            },
        },
    })
}

/// The rules that span several fields of a spec.
pub fn for_spec(is_namespaced: bool) -> Vec<ValidationRule> {
    let counts_something = [
        "self.?counters.?sets.orValue(['os']).size() > 0",
        "self.?counters.?events.orValue([]).size() > 0",
        "self.?counters.?custom.orValue([]).size() > 0",
        "self.?rdt.?cacheOccupancy.orValue(false)",
        "self.?rdt.?memoryBandwidth.orValue(false)",
        "self.?uncore.?sets.orValue([]).size() > 0",
        "self.?uncore.?events.orValue([]).size() > 0",
        "self.?sampling.orValue([]).size() > 0",
    ]
    .join(" || ")
        + if is_namespaced {
            ""
        } else {
            " || has(self.loadLatency) || self.?regions.orValue([]).size() > 0"
        };
    let mut rules = vec![
        (".counters", counts_something.as_str(), "counts nothing; list a set or an event"),
        (
            ".sampling",
            "!has(self.sampling) || self.sampling.all(it, !has(it.frequency) || !has(it.period))",
            "give a frequency or a period, not both",
        ),
    ];
    // orValue would hide the list's limit from the API server's estimate of the cost.
    let lacks = CLUSTER_SETS.map(|(set, why)| {
        let name = set_names(&[set]).concat();
        (format!("!has(self.counters) || !has(self.counters.sets) || !('{name}' in self.counters.sets)"), why)
    });
    if is_namespaced {
        rules.extend(lacks.iter().map(|(rule, why)| (".counters.sets", rule.as_str(), *why)));
        rules.push((
            ".uncore.events",
            "self.?uncore.?events.orValue([]).size() == 0",
            "these reveal what other pods do, so they are for a ClusterProfilingPolicy",
        ));
    } else {
        rules.extend([
            (".regions", "!has(self.regions) || self.regions.all(a, self.regions.exists_one(b, a.name == b.name))", "each needs a name of its own"),
            (".regions", "!has(self.regions) || self.regions.all(it, it.start.symbol != it.end.symbol || has(it.start.binary) || has(it.end.binary))", "start and end must be two functions"),
        ]);
    }
    let rule = |(field, rule, message): (&str, &str, &str)| ValidationRule {
        field_path: Some(field.into()),
        rule: rule.into(),
        message: Some(message.into()),
        ..Default::default()
    };
    rules.into_iter().map(rule).collect()
}
