//! The agent's own metrics. They go through the OpenTelemetry SDK, if that has been started.

use opentelemetry::metrics::{Counter, Gauge};
use opentelemetry::{KeyValue, global};

#[derive(Clone)]
pub struct Health {
    workloads: Gauge<u64>,
    failures: Counter<u64>,
    dropped: Counter<u64>,
}

impl Health {
    pub fn new() -> Self {
        let meter = global::meter("podpmu");
        let counter = |name, unit, description| {
            meter.u64_counter(name).with_unit(unit).with_description(description).build()
        };
        let health = Self {
            workloads: (meter.u64_gauge("podpmu.agent.containers").with_unit("{container}"))
                .with_description("Containers that are being reported")
                .build(),
            failures: counter(
                "podpmu.agent.export.failures",
                "{request}",
                "Export requests that failed",
            ),
            dropped: counter(
                "podpmu.agent.dropped",
                "{report}",
                "Containers' reports that were given up",
            ),
        };
        // Starting from zero lets increase() see the first one.
        health.failures.add(0, &[]);
        ["unnamed", "backlog", "refused"].into_iter().for_each(|reason| health.dropped(reason, 0));
        health
    }

    pub fn set_workloads(&self, count: usize) {
        self.workloads.record(count as u64, &[]);
    }

    pub fn export_failed(&self) {
        self.failures.add(1, &[]);
    }

    pub fn dropped(&self, reason: &'static str, reports: usize) {
        self.dropped.add(reports as u64, &[KeyValue::new("reason", reason)]);
    }
}
