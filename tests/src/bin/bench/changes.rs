//! What the agent spends when something changes.

use std::time::Duration;

use podpmu_tests::median;
use serde_json::json;

use crate::contender::{Contender, Stage};
use crate::print_table;

pub fn run(stage: &Stage<'_>, rounds: usize) {
    let (_agent, node) = (stage.start(Contender::Agent), stage.node);
    let time = |change: &mut dyn FnMut()| {
        let before = stage.cpu_millis();
        change();
        std::thread::sleep(Duration::from_millis(1200));
        stage.cpu_millis() - before
    };
    // So that no regular report falls into what is timed.
    time(&mut || node.edit_policy(json!({"intervalMillis": 120_000})));
    let all = Vec::from_iter((0..rounds).map(|round| {
        let (n, mut path) = (2_000_000 + round, String::new());
        [
            time(&mut || {
                node.edit_policy(
                    json!({"events": ([&stage.events[..], &["page-faults"]].concat())}),
                )
            }),
            time(&mut || node.edit_policy(json!({"events": stage.events}))),
            time(&mut || path = node.add_pod(n, false)),
            time(&mut || node.remove_pod(n, &path)),
        ]
    }));
    let cells = (0..4).map(|at| format!("{:.1}", median(all.iter().map(|it| it[at]))));
    let header = ["An event is added", "And removed", "A pod starts", "And ends"];
    print_table("The agent's CPU for a change, in ms.", &header, [cells.collect()]);
}
