//! The sets on each vendor's CPUs.

use podpmu_pmu::events::Encoding;

use super::cores::Design;
use super::*;
use crate::plan::fixture::Host;

const NEOVERSE: [u64; 5] = [0x413f_d0c1, 0x411f_d401, 0x410f_d490, 0x410f_d493, 0x410f_d4f1];

fn hardware_members() -> impl Iterator<Item = &'static Member> {
    SETS.iter()
        .filter(|set| podpmu_crds::kept_for_the_cluster(set.name).is_none())
        .flat_map(Set::members)
}

#[test]
fn each_cpu_lacks_only_what_it_cannot_count() {
    let level_2 = "topdown-heavy-operations topdown-branch-mispredicts topdown-fetch-latency topdown-memory-bound";
    let topdown = format!(
        "topdown-slots topdown-retiring topdown-bad-speculation topdown-frontend-bound topdown-backend-bound {level_2}"
    );
    let numa = "numa-local-accesses numa-remote-accesses";
    for (host, lacking) in [
        (Host::intel(0x55), level_2.into()),
        (Host::intel(0x6a), level_2.into()),
        (Host::intel(0x8f), String::new()),
        (Host::intel(0xad), String::new()),
        (Host::intel(0xba), format!("{level_2} {numa}")),
        (Host::zen(2), topdown.clone()),
        (Host::zen(3), topdown.clone()),
        (Host::zen(4), String::new()),
        (Host::zen(5), String::new()),
        (Host::arm(NEOVERSE[0]), format!("{topdown} numa-local-accesses")),
        (Host::arm(NEOVERSE[4]), format!("{level_2} numa-local-accesses")),
        (
            Host::amd(0x1f, 0),
            format!("llc-references llc-misses dtlb-walks itlb-walks {topdown} {numa}"),
        ),
    ] {
        let (catalog, mut refused) = (host.catalog(), Vec::new());
        for member in hardware_members() {
            match member.recipe(&catalog) {
                Ok(recipe) => assert!(
                    recipe.name.event == member.name
                        && !recipe.inputs().any(Encoding::counts_sibling)
                ),
                Err(problem) => {
                    refused.push(if problem == unsupported() { member.name } else { "?" })
                }
            }
        }
        assert_eq!(refused.join(" "), lacking);
    }
}

/// Each member of topdown, from the counts of the events with these configs.
fn topdown(host: &Host, counts: &[(u64, u64)]) -> Vec<u64> {
    let count =
        |it: &Encoding| counts.iter().find(|(config, _)| *config == it.config[0]).unwrap().1;
    let recipes =
        find("topdown").unwrap().members().filter_map(|it| it.recipe(&host.catalog()).ok());
    recipes.map(|it| it.parts[0].value(it.parts[0].inputs.iter().map(count))).collect()
}

/// The expected values follow from perf's formulas for these CPUs.
#[test]
fn the_slots_are_shared_out_as_the_vendors_say() {
    let skylake = [
        (0x3c, 1000),
        (0x23c, 5),
        (0x13c, 10),
        (0x2c2, 1200),
        (0x10e, 1400),
        (0x19c, 600),
        (0x100_030d, 25),
    ];
    assert_eq!(topdown(&Host::intel(0x55), &skylake), [3000, 1200, 300, 600, 900]);

    let zen = [
        (0x7aa, 2000),
        (0xc1, 1600),
        (0x1_0000_01a0, 900),
        (0x1_0000_1ea0, 1100),
        (0x1_0000_00c2, 40),
        (0xc3, 30),
        (0x96, 10),
        (0x1_0600_01a0, 100),
        (0xa2d6, 300),
        (0x2d6, 600),
    ];
    assert_eq!(topdown(&Host::zen(4), &zen), [4000, 1600, 400, 900, 1100, 40, 300, 600, 550]);

    let arm = [(0x11, 1000), (0x3e, 1500), (0x3d, 2000), (0x10, 10), (0x3a, 80), (0x3b, 100)];
    let on = |core: usize| topdown(&Host::arm(NEOVERSE[core]), &arm);
    assert_eq!(on(1), [8000, 3600, 1220, 1180, 2000]);
    assert_eq!(on(2), [5000, 2000, 700, 450, 1850]);
    assert_eq!(on(3), [5000, 1200, 500, 1450, 1850]);
    assert_eq!(on(4), [8000, 3600, 1220, 1420, 1760]);
}

#[test]
#[ignore = "needs PODPMU_EVENT_TABLES"]
fn every_built_in_encoding_is_the_vendors() {
    const COUNTER_MASK: u64 = 0xff << 24;
    let amd = [
        (23, 0x31),
        (23, 0x71),
        (25, 0x01),
        (25, 0x21),
        (25, 0x50),
        (25, 0x11),
        (25, 0x61),
        (25, 0xa0),
        (26, 0x02),
        (26, 0x44),
    ];
    let hosts = (0..=0xff)
        .map(Host::intel)
        .chain(amd.map(|it| Host::amd(it.0, it.1)))
        .chain(NEOVERSE.map(Host::arm));
    let mut checked = 0;
    for host in hosts {
        let catalog = host.catalog();
        for pmu in catalog.cores().filter(|pmu| Core::of(pmu).design != Design::OtherIntel) {
            let maps = hardware_members().filter_map(|it| {
                if let Source::PerCore(map) = it.source { map(&Core::of(pmu)) } else { None }
            });
            for input in maps.flat_map(|part| part.inputs) {
                let place = format!("{input:?} on {} of {}", pmu.name, pmu.model);
                match (input, input.encode(&catalog, pmu)) {
                    (Input::Coded(names, _), ours) => {
                        let theirs = |name| {
                            catalog.on_pmu(pmu, Some(name), &[]).unwrap().expect(&place).encodings
                                [0]
                            .config[0]
                        };
                        let theirs = names.iter().fold(0, |all, name| all | theirs(name));
                        assert_eq!(ours.unwrap().config[0] & !COUNTER_MASK, theirs, "{place}");
                        checked += 1;
                    }
                    (Input::Listed(name), Some(_)) if Core::of(pmu).is_arm() => {
                        assert!(catalog.vendor_names().contains(&name.to_owned()), "{place}");
                    }
                    _ => {}
                }
            }
        }
    }
    assert!(checked > 300, "{checked}");
}

#[test]
#[ignore = "needs PODPMU_EVENT_TABLES"]
fn vendors_names_resolve_for_the_running_cpu() {
    let resolve = |host: &Host, text| {
        let event =
            host.catalog().resolve(&parse(text).unwrap()[0][0]).map_err(|it| it.remedy)?.remove(0);
        let encodings = event
            .encodings
            .iter()
            .map(|it| format!(" {}:{:x}:{:x}", it.attr_type, it.config[0], it.config[1]));
        Ok::<_, String>(event.name + &String::from_iter(encodings))
    };
    let (xeon, hybrid) = (Host::intel(0x8f), Host::intel(0xba));
    for (host, text, expected) in [
        (&xeon, "MEM_LOAD_RETIRED.L3_MISS", "mem_load_retired.l3_miss 4:20d1:0"),
        (&xeon, "MEM_LOAD_RETIRED:L3_MISS:u", "mem_load_retired.l3_miss 4:20d1:0"),
        (&xeon, "cycle_activity.stalls_l3_miss", "cycle_activity.stalls_l3_miss 4:60006a3:0"),
        (&xeon, "ocr.demand_data_rd.local_dram", "ocr.demand_data_rd.local_dram 4:12a:104000001"),
        (&xeon, "inst_retired.any", "inst_retired.any 4:c0:0"),
        (&hybrid, "mem_load_retired.l3_miss", "cpu_core/mem_load_retired.l3_miss/ 4:20d1:0"),
        (&hybrid, "itlb_misses.walk_completed", "itlb_misses.walk_completed 7:e85:0 4:e11:0"),
        (&Host::zen(4), "ex_ret_ucode_ops", "ex_ret_ucode_ops 4:1000000c2:0"),
        (&Host::arm(NEOVERSE[0]), "L2D_CACHE_REFILL_RD", "l2d_cache_refill_rd 8:52:0"),
    ] {
        assert_eq!(resolve(host, text).as_deref(), Ok(expected));
    }
    let remedy = resolve(&xeon, "mem_load_retired.l3miss").unwrap_err();
    assert!(remedy.contains("are: mem_load_retired.l3_miss"), "{remedy}");
}
