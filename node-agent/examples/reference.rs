//! Prints the metric reference, for `make generate`.

fn main() {
    print!("{}", podpmu_agent::metric_reference());
}
