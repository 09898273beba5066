//! What this machine can measure. `doctor` tries each thing. An agent's start must be quick and
//! leave nothing open, so it goes by what the kernel lists.

pub mod listed;
pub mod tried;

use podpmu_crds::checks::Check;
use podpmu_crds::{AgentConfigSpec, LoadLatency, Marker, Region, Sampling};
use podpmu_pmu::Problem;
use podpmu_pmu::resctrl::Resctrl;
use podpmu_pmu::topology::Topology;

use crate::plan::{Rule, gap};
use crate::sources::Settings;
use crate::sources::uncore::{self, Uncore, probes};

pub fn failed(name: &str, problem: &Problem) -> Check {
    Check::new(name, String::new(), vec![gap(problem, None)])
}

fn check_rdt(settings: &Settings) -> Check {
    match Resctrl::open(&settings.resctrl) {
        Ok(fs) => {
            let features = Vec::from_iter(fs.features.iter().map(|it| it.file())).join(", ");
            let detail =
                format!("{features}; {} RMIDs, {} cache domains", fs.rmids, fs.domains.len());
            Check::new("rdt", detail, Vec::new())
        }
        Err(problem) => failed("rdt", &problem),
    }
}

/// Opens each uncore set by itself for a moment.
fn check_uncore(settings: &Settings) -> [(&'static str, Check); 3] {
    let topology = Topology::read(&settings.roots.sys);
    probes::SETS.map(|set| {
        let spec = AgentConfigSpec { uncore_sets: vec![set.into()], ..Default::default() };
        let mut uncore = Uncore::default();
        uncore.apply(&[Rule::everywhere(spec)], &settings.roots, &topology, uncore::open);
        let detail = if uncore.is_counting() { "opens" } else { "" };
        (set, Check::new(&format!("uncore {set}"), detail.into(), uncore.gaps(0)))
    })
}

/// Each field of a policy that profiles, with a rule that has only that.
fn profiling_rules() -> [(&'static str, Rule); 3] {
    let (spec, marker) =
        (AgentConfigSpec::default, |symbol: &str| Marker { symbol: symbol.into(), binary: None });
    let region = Region {
        name: "any".into(),
        start: marker("start"),
        end: marker("end"),
        ..Region::default()
    };
    [
        ("sampling", AgentConfigSpec { sampling: vec![Sampling::default()], ..spec() }),
        ("loadLatency", AgentConfigSpec { load_latency: Some(LoadLatency::default()), ..spec() }),
        ("regions", AgentConfigSpec { regions: vec![region], ..spec() }),
    ]
    .map(|(field, spec)| (field, Rule::everywhere(spec)))
}
