//! The chart and the image on a real kubelet. These run inside `tests/lab/cluster.sh run`.
#![cfg(test)]

mod export;
mod installing;
mod lab;
mod naming;
mod pausing;
mod plugin;
mod policies;
mod profiling;
mod rdt;
mod resilience;
mod tenants;
