use super::{Plugin, await_nothing_counted, profile};

/// The words at this position in the lines of the test's pods.
fn column(table: &str, at: usize) -> Vec<&str> {
    let rows = table.lines().filter(|it| it.starts_with("plugin ") && !it.contains(" podpmu-"));
    rows.map(|it| it.split_whitespace().nth(at).unwrap()).collect()
}

pub fn is_plain_in_a_pipe(plugin: &Plugin<'_>) {
    let table = plugin.run("top --sort-by name");
    assert!(table.starts_with("NAMESPACE ") && !table.contains('\u{1b}'), "{table}");
    assert_eq!(column(&table, 1), ["bystander", "hog", "victim"]);

    let victim = &plugin.json("top -l app=victim --by container")["items"];
    let [cpu, wait] = ["cpu", "wait"].map(|it| victim[0][it].as_f64().unwrap());
    // A task that never sleeps either runs or waits.
    podpmu_tests::assert_close("running and waiting", cpu + wait, 1.0, 15.0);
    assert!(
        victim[1].is_null()
            && victim[0]["container"] == "main"
            && victim[0]["suspect"] == "plugin/hog",
        "{victim}"
    );
    let node = &plugin.json("top --by node")["items"][0];
    assert!(
        node["node"] == crate::lab::node_name() && node["cpu"].as_f64() > Some(1.5 * cpu),
        "{node}"
    );
}

pub fn is_live_in_a_terminal(plugin: &Plugin<'_>) {
    let terminal = plugin.terminal();
    terminal.press(&["kubectl podpmu top -n plugin; echo ended with $?", "Enter"]);
    let first = terminal.await_text("▼CPU");
    terminal.await_screen("new figures", |it| it.contains("victim") && it != first);
    for (keys, pods) in [
        (&["Left"][..], &["bystander", "hog", "victim"][..]),
        (&["r"], &["victim", "hog", "bystander"]),
        (&["/", "VIC", "Enter"], &["victim"]),
        (&["Escape"], &["victim", "hog", "bystander"]),
    ] {
        terminal.press(keys);
        terminal.await_screen(&format!("the effect of {keys:?}"), |it| column(it, 1) == pods);
    }
    terminal.press(&["b"]);
    terminal.await_screen("containers", |it| column(it, 2) == ["main"; 3]);
    terminal.press(&["b"]);
    terminal.await_text("1 by node");
    for size in [["-x1", "-y1"], ["-x120", "-y30"]] {
        terminal.tmux(&[&["resize-window"], &size[..]].concat());
    }
    terminal.press(&["q"]);
    assert!(
        !terminal.await_text("ended with 0").contains("by node"),
        "the screen was not given back"
    );
    await_nothing_counted();
}

pub fn counts_each_thread(plugin: &Plugin<'_>) {
    let threads = &plugin.json("top hostile --threads")["items"];
    let (busy, idle) = (&threads[0], &threads[1]);
    assert!(busy["thread"] == profile::NAME && busy["cpu"].as_f64() > Some(0.2), "{threads}");
    assert!(idle["cpu"] == 0.0 && idle["pid"] != busy["pid"] && threads[3].is_null(), "{threads}");
    let chosen = &plugin.json("top hostile --threads --by process --name SLEE")["items"];
    assert!(
        chosen[0]["process"] == "sleep" && chosen[0]["tid"].is_null() && chosen[1].is_null(),
        "{chosen}"
    );

    let terminal = plugin.terminal();
    terminal.press(&["kubectl podpmu top -n plugin hostile --threads", "Enter"]);
    terminal.await_text(&profile::NAME.replace('\u{1b}', "\\u{1b}"));
    terminal.press(&["C-c"]);
    await_nothing_counted();
}
