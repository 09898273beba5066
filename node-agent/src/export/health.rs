//! The agent's own metrics. They go through the OpenTelemetry SDK, if that has been started.

use opentelemetry::metrics::{Counter, Gauge};
use opentelemetry::{KeyValue, global};
use podpmu_pmu::Cost;

#[derive(Clone)]
pub struct Health {
    workloads: Gauge<u64>,
    failures: Counter<u64>,
    rejected: Counter<u64>,
    dropped: Counter<u64>,
    process_time: Counter<f64>,
    hook_time: Counter<f64>,
    budget: Gauge<f64>,
}

impl Health {
    pub fn new() -> Self {
        let meter = global::meter("podpmu");
        let counter = |name, unit, description| {
            meter.u64_counter(name).with_unit(unit).with_description(description).build()
        };
        let seconds = |name, description| {
            meter.f64_counter(name).with_unit("s").with_description(description).build()
        };
        let health = Self {
            workloads: (meter.u64_gauge("podpmu.agent.containers").with_unit("{container}"))
                .with_description("Containers that are being reported")
                .build(),
            failures: counter(
                "podpmu.agent.export.failures",
                "{request}",
                "Export requests that failed, in whole or in part",
            ),
            rejected: counter(
                "podpmu.agent.export.rejected",
                "{item}",
                "Data points and profiles that the Collector rejected in a partial success",
            ),
            dropped: counter(
                "podpmu.agent.dropped",
                "{report}",
                "Containers' reports that were given up",
            ),
            process_time: seconds("podpmu.agent.cpu.time", "The agent's own CPU time"),
            hook_time: seconds(
                "podpmu.agent.cpu.estimated_hook_time",
                "CPU time that the agent's BPF programs add to other processes",
            ),
            budget: (meter.f64_gauge("podpmu.agent.cpu.budget").with_unit("{cpu}"))
                .with_description("What the agent and its BPF programs may take together")
                .build(),
        };
        // Starting from zero lets increase() see the first one.
        [&health.failures, &health.rejected].into_iter().for_each(|it| it.add(0, &[]));
        ["unnamed", "backlog", "refused"].into_iter().for_each(|reason| health.dropped(reason, 0));
        health
    }

    pub fn set_workloads(&self, count: usize) {
        self.workloads.record(count as u64, &[]);
    }

    pub fn export_failed(&self) {
        self.failures.add(1, &[]);
    }

    pub fn rejected(&self, items: u64) {
        self.export_failed();
        self.rejected.add(items, &[]);
    }

    pub fn dropped(&self, reason: &'static str, reports: usize) {
        self.dropped.add(reports as u64, &[KeyValue::new("reason", reason)]);
    }

    pub fn spent(
        &self,
        process_nanos: u64,
        counters: Option<Cost>,
        waits: Option<Cost>,
        budget: f64,
    ) {
        self.process_time.add(process_nanos as f64 / 1e9, &[]);
        for (hook, cost) in [("counters", counters), ("contention", waits)] {
            cost.inspect(|it| {
                self.hook_time.add(it.nanos as f64 / 1e9, &[KeyValue::new("hook", hook)])
            });
        }
        self.budget.record(budget, &[]);
    }
}
