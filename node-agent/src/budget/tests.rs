use super::*;

/// A node of 100 CPUs, so that the budget is one CPU.
struct Node {
    budget: Budget,
    now: Instant,
}

/// Shares of the time, and CPUs.
#[derive(Debug, Default)]
struct Outcome {
    counted: [f64; 3],
    waits_timed: f64,
    waits_weighted: f64,
    cost: f64,
}

impl Node {
    fn new() -> Self {
        let now = Instant::now();
        Self { budget: Budget::new(1.0, now, fastrand::Rng::with_seed(1)), now }
    }

    /// With what each tier adds, what the first one's waits do, and the process, all in CPUs.
    fn run(&mut self, seconds: u64, tiers: [f64; 3], waits: f64, process: f64) -> Outcome {
        let (end, mut outcome) = (self.now + Duration::from_secs(seconds), Outcome::default());
        while self.now < end {
            let late = Duration::from_micros(700);
            let regular = self.now + Duration::from_secs(1);
            let next = self.budget.due().map_or(regular, |it| regular.min(it + late));
            let span = (next - std::mem::replace(&mut self.now, next)).as_secs_f64();
            let (level, part) = (self.budget.level().min(3), span / seconds as f64);
            outcome.counted[..level].iter_mut().for_each(|it| *it += part);
            let mut cpus = [process, tiers[..level].iter().sum(), 0.0];
            if let Pace::Weighted(weight) = self.budget.pace_of_waits() {
                outcome.waits_timed += part;
                outcome.waits_weighted += part * weight;
                cpus[2] = waits;
            }
            outcome.cost += part * cpus.iter().sum::<f64>();
            let [process, counters, waits] =
                cpus.map(|it| Cost { nanos: (it * span * 1e9) as u64, ..Cost::default() });
            let spent = Spent { process_nanos: process.nanos, counters, waits };
            self.budget.step(next, spent, Demand { cpus: 100, tiers: 3, waits: Some(0) });
        }
        outcome
    }

    fn settled(tiers: [f64; 3], waits: f64, process: f64) -> (Self, Outcome) {
        let mut node = Self::new();
        node.run(30, tiers, waits, process);
        let outcome = node.run(3000, tiers, waits, process);
        (node, outcome)
    }
}

#[track_caller]
fn assert_near<const N: usize>(seen: [f64; N], expected: [f64; N]) {
    assert!(seen.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02), "{seen:?}");
}

#[test]
fn the_lowest_priority_is_thinned_first_and_only_as_far_as_needed() {
    for (tiers, expected) in [
        ([0.2, 0.2, 0.2], [1.0, 1.0, 1.0]),
        ([0.2, 0.2, 2.0], [1.0, 1.0, 0.25]),
        ([0.2, 2.0, 2.0], [1.0, 0.34, 0.01]),
        ([6.0, 2.0, 2.0], [0.14, 0.01, 0.01]),
    ] {
        let (node, outcome) = Node::settled(tiers, 0.0, 0.0);
        assert_near(outcome.counted, expected);
        assert!(outcome.cost < 0.91, "{outcome:?}");
        assert_eq!(
            [0, 1, 2].map(|it| node.budget.gap(it, true).is_some()),
            expected.map(|it| it < 1.0)
        );
    }
}

#[test]
fn a_burst_is_counted_whole_and_a_storm_ends_its_thinning() {
    let (mut node, quiet, storm) = (Node::new(), [0.1; 3], [3.0, 0.0, 0.0]);
    node.run(20, quiet, 0.0, 0.0);
    assert_near(node.run(2, storm, 0.0, 0.0).counted, [1.0; 3]);
    assert!(node.run(20, storm, 0.0, 0.0).counted[0] < 0.5);
    node.run(3, quiet, 0.0, 0.0);
    assert_near(node.run(62, quiet, 0.0, 0.0).counted, [1.0; 3]);
    assert_eq!((node.budget.gap(2, true), node.budget.due()), (None, None));
}

#[test]
fn the_process_counts_too_but_cannot_take_the_hooks_half() {
    assert_near([Node::settled([2.0, 0.0, 0.0], 0.0, 0.3).1.cost], [0.9]);
    assert_near(Node::settled([0.1; 3], 0.0, 50.0).1.counted, [1.0; 3]);
}

#[test]
fn waits_give_way_to_their_tiers_counters_and_their_weights_make_up_for_it() {
    let (node, outcome) = Node::settled([0.5, 0.0, 0.0], 2.0, 0.0);
    let Outcome { counted, waits_timed, waits_weighted, cost } = outcome;
    assert_near([counted[0], waits_timed, waits_weighted, cost], [1.0, 0.2, 1.0, 0.9]);
    let about = |times_waits| node.budget.gap(0, times_waits).map(|it| it.event);
    assert_eq!([true, false].map(about), [Some(Some("set contention".into())), None]);
}

#[test]
fn a_percentage_may_have_its_sign() {
    assert_eq!(["1", " 0.5 % "].map(percent), [Ok(1.0), Ok(0.5)]);
    assert!(["0", "101", "NaN", "-1", "", "10m"].into_iter().all(|it| percent(it).is_err()));
}
