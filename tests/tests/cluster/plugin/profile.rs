use std::process::Stdio;

use podpmu_tests::{Browser, Process, assert_close, until};
use rustix::process::Signal;
use serde_json::Value;

use super::{Plugin, await_nothing_counted};
use crate::lab::{agent_process, get};
use crate::profiling::running;

/// It would clear a terminal, and make an element in a page.
pub const NAME: &str = "\u{1b}[2J\"><img>&lt";

/// Three quarters of its time is in `hot`, and one in `cold`.
pub fn pod_with_a_hostile_name() -> Value {
    let mut pod = running("hostile", "split-c", 0);
    let script =
        format!("sleep 3600 & cp /programs/split-c '/tmp/{NAME}' && exec '/tmp/{NAME}' 999999");
    pod["spec"]["containers"][0]["command"][2] = script.into();
    pod
}

pub fn draws_a_flame_graph(plugin: &Plugin<'_>) {
    let summary = plugin.json("profile hostile --duration 3s --frequency 999");
    assert_eq!(summary["hottest"][0]["function"], "hot");
    let browser = Browser::open(&plugin.folder.path().join(summary["file"].as_str().unwrap()));
    let frame = |name: &str| browser.find(&format!("//a[span='{name}']")).remove(0);
    let [all, hot, cold] = ["all", "hot", "cold"].map(frame);
    let share = |it| browser.width(it) / browser.width(&all);
    assert_close("hot", share(&hot), 0.75, 10.0);
    assert_close("cold", share(&cold), 0.25, 25.0);
    browser.click(&cold);
    assert_eq!([share(&cold), share(&hot)], [1.0, 0.0]);
    browser.click(&all);
    assert_close("hot again", share(&hot), 0.75, 10.0);
    assert!(browser.width(&frame(&NAME.replace('\u{1b}', "\\u{1b}"))) > 1000.0);
    assert_eq!(browser.find("//img | //script"), [""; 0]);
}

pub fn leaves_nothing_behind(plugin: &Plugin<'_>) {
    let terminal = plugin.terminal();
    terminal.press(&["kubectl podpmu profile -n plugin hostile -d 10m -f cut.pprof", "Enter"]);
    terminal.await_text(" 2/600 s, ");
    terminal.press(&["C-c"]);
    terminal.await_text("Wrote cut.pprof");
    let mut pprof = std::process::Command::new("go");
    let top = pprof
        .args(["tool", "pprof", "-top"])
        .arg(plugin.folder.path().join("cut.pprof"))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&top.stdout).contains(" hot\n"), "{top:?}");
    await_nothing_counted();

    let killed = Process::spawn(
        plugin.command("profile hostile -d 10m -f never.html").stderr(Stdio::null()),
    );
    until("sampling", || podpmu_tests::perf_events_of(&agent_process().unwrap()) > 0);
    killed.signal(Signal::KILL);
    await_nothing_counted();
    assert!(!plugin.folder.path().join("never.html").exists());
    assert_eq!(
        get("profilingpolicies,clusterprofilingpolicies,profilingagentconfigs -A")["items"],
        serde_json::json!([])
    );
}
