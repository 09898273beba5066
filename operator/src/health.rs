//! The operator's own metrics.

use opentelemetry::metrics::{Counter, Gauge};
use opentelemetry::{KeyValue, global};
use opentelemetry_sdk::resource::{EnvResourceDetector, ResourceDetector};
use podpmu_telemetry::otlp::{Collector, Signal};

use crate::decide::Census;

#[derive(Clone)]
pub struct Health {
    leader: Gauge<u64>,
    policies: Gauge<u64>,
    agents: Gauge<u64>,
    writes: Counter<u64>,
}

impl Health {
    pub fn start(instance: String) -> anyhow::Result<Self> {
        let resource = EnvResourceDetector::new().detect();
        let attributes =
            resource.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
        Collector::from_environment(Signal::Metrics)?.export_own_metrics(
            "podpmu-operator",
            instance,
            attributes.collect(),
        )?;
        let meter = global::meter("podpmu");
        let gauge = |name, unit, description| {
            meter.u64_gauge(name).with_unit(unit).with_description(description).build()
        };
        let health = Self {
            leader: gauge("podpmu.operator.leader", "{replica}", "1 while this replica leads"),
            policies: gauge(
                "podpmu.operator.policies",
                "{policy}",
                "Policies, by their Ready condition",
            ),
            agents: gauge("podpmu.operator.nodes", "{node}", "Nodes, by the state of their agent"),
            writes: (meter.u64_counter("podpmu.operator.writes").with_unit("{request}"))
                .with_description("Writes to the API server")
                .build(),
        };
        health.set(None);
        Ok(health)
    }

    /// Only the leader has a census. The others report zeros, so that a sum over replicas is right.
    pub fn set(&self, census: Option<&Census>) {
        self.leader.record(census.is_some().into(), &[]);
        let Census { policies, agents } = census.cloned().unwrap_or_default();
        for (gauge, key, counts) in
            [(&self.policies, "ready", policies), (&self.agents, "agent", agents)]
        {
            for (value, count) in counts {
                gauge.record(count, &[KeyValue::new(key, value)]);
            }
        }
    }

    pub fn wrote(&self, kind: &str, outcome: &'static str) {
        self.writes
            .add(1, &[KeyValue::new("kind", kind.to_owned()), KeyValue::new("outcome", outcome)]);
    }
}
