//! Every query of the dashboards and the rules, on a real Prometheus with the real agents' data.
//!
//! The agents report twice, a step of the model apart. Those reports are stored five minutes
//! apart, so the queries run as they are shipped, and no result depends on the test's pace.
#![cfg(test)]

mod counters;
mod expected;
mod facts;
mod machine;
mod model;
mod report;
mod scene;
mod shipped;
mod stage;
mod store;
mod tap;

use expected::Truth;
use facts::Facts;
use podpmu_tests::eventually;
use report::Report;
use shipped::{Query, View, text};
use stage::Stage;
use store::Store;
use tap::Tap;

/// Between the two reports. A range leaves out its start from Prometheus 3 on.
const SECONDS: f64 = model::STEP as f64 - 0.001;

const VIEWS: [View; 3] = [
    View {
        all: true,
        picks: &[
            ("namespace", &["shop"]),
            ("workload", &["shop/web.v2"]),
            ("node", &["rack.1"]),
            ("baseline", &["old"]),
            ("top", &["20"]),
        ],
    },
    View {
        all: false,
        picks: &[
            ("namespace", &["shop", "batch"]),
            ("workload", &["shop/web.v2", "batch/report", "staging/web.v2"]),
            ("node", &["vm", "rack.1"]),
            ("baseline", &["new"]),
            ("top", &["1"]),
        ],
    },
    // It has nothing to divide by.
    View {
        all: false,
        picks: &[
            ("namespace", &["shop"]),
            ("workload", &["shop/idle"]),
            ("node", &["rack.1"]),
            ("baseline", &["old"]),
            ("top", &["5"]),
        ],
    },
];

fn totals(reports: &[Report]) -> Facts {
    Facts(reports.iter().flat_map(|it| it.facts().0).collect())
}

/// Moves the scene on, until every query has something other than 0 to show for it.
fn advance(stage: &Stage, tap: &Tap, queries: &[Query], before: &[Report]) -> (Vec<Report>, Truth) {
    tap.refuse_one();
    stage.add_idle_policy(&format!("idle-{}", before.len()));
    stage.step();
    eventually("every query to have something to show", || {
        let mut reports = tap.next_reports();
        // The real scheduler's second must stand for a step too, or no pod would seem busy.
        let real = reports.iter_mut().filter(|it| it.attribute("k8s.node.name") == "vm");
        real.filter(|it| it.job() != "podpmu-agent").for_each(|it| it.multiply_sums(SECONDS));
        let series = totals(&reports);
        let facts =
            if before.is_empty() { series.clone() } else { series.since(&totals(before), SECONDS) };
        let truth = Truth { facts: facts.overruled_by(&stage.modelled_facts()), series };
        let shows_nothing = |query: &&Query| {
            let cases = VIEWS.iter().map(|it| (it, &truth));
            let nothing = Truth::default();
            cases.chain([(&VIEWS[0], &nothing)]).all(|(view, truth)| {
                expected::of(query, view, truth).rows().values().all(|it| *it == 0.0)
            })
        };
        let blank = Vec::from_iter(queries.iter().filter(shows_nothing).map(|it| &it.name));
        blank.iter().for_each(|it| println!("nothing to show yet: {it}"));
        blank.is_empty().then_some((reports, truth))
    })
}

fn fault(store: &Store, query: &Query, view: &View, truth: &Truth, time: f64) -> Option<String> {
    let filled = view.fill(&query.text, &query.variables);
    let (found, expected) = (store.query(&filled, time), expected::of(query, view, truth));
    let top = view.picked(&query.variables, "top").map_or(0, |it| it[0].parse().unwrap());
    let is_named = found.iter().all(|row| query.shown.iter().all(|it| row.0.contains_key(it)));
    (!is_named || !expected.allows(&found, top, query.is_ranking)).then(|| {
        let Query { source, name, shown, .. } = query;
        format!(
            "{source}: {name}\n{filled}\ngives {found:?}\nof {:?}\nwith {shown:?}",
            expected.rows()
        )
    })
}

fn check_variables(store: &Store) {
    for (dashboard, view) in
        shipped::dashboards().iter().flat_map(|it| VIEWS.iter().map(move |view| (it, view)))
    {
        let all = shipped::variables(dashboard);
        for variable in all.iter().filter(|it| it["type"] == "query") {
            let query = view.fill(text(&variable["query"]), all);
            let arguments = query.strip_prefix("label_values(").and_then(|it| it.strip_suffix(')'));
            let (selector, label) = arguments.unwrap().rsplit_once(", ").unwrap();
            let choices = expected::choices(text(&variable["name"]), |it| view.picked(all, it));
            assert_eq!(store.label_values(selector, label), choices, "{query}");
        }
    }
}

#[test]
#[ignore = "needs tests/lab/dashboards.sh"]
fn every_query_gives_the_expected_value_with_and_without_suffixes() {
    let (queries, tap) = (shipped::queries(), Tap::start());
    let stage = Stage::set(&tap);
    let (first, _) = advance(&stage, &tap, &queries, &[]);
    let (second, truth) = advance(&stage, &tap, &queries, &first);
    drop(stage);

    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as f64;
    for (with_suffixes, cpu_clock) in
        [(true, "podpmu_perf_cpu_clock_seconds_total"), (false, "podpmu_perf_cpu_clock")]
    {
        let mut store = Store::start(with_suffixes);
        store.feed(&first, now - SECONDS);
        store.feed(&second, now);
        assert_eq!(store.label_values(r#"{__name__=~".*cpu_clock.*"}"#, "__name__"), [cpu_clock]);
        check_variables(&store);
        let mut faults = Vec::new();
        for query in &queries {
            faults.extend(VIEWS.iter().filter_map(|view| fault(&store, query, view, &truth, now)));
            // An hour later nothing is measured, and that is never 0.
            faults.extend(fault(&store, query, &VIEWS[0], &Truth::default(), now + 3600.0));
        }
        assert!(faults.is_empty(), "with {cpu_clock}:\n\n{}", faults.join("\n\n"));
        println!("{} queries are right with {cpu_clock}", queries.len());
    }
}
