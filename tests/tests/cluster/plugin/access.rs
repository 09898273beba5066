//! Who may use the plugin, and what it says where it cannot help.

use podpmu_tests::until;
use serde_json::{Value, json};

use super::Plugin;
use crate::lab::{node_name, try_run};

pub fn completes_names(plugin: &Plugin<'_>) {
    for (words, expected) in [
        (&["w"][..], "why"),
        (&["why", "-n", "plug"], "plugin"),
        (&["why", "-n", "plugin", "vi"], "victim"),
        (&["--namespace=plugin", "profile", "victim", "-c", ""], "main"),
        (&["top", "--sort-by=th"], "throttled"),
        (&["top", "--thr"], "--threads"),
        (&["doctor", ""], &node_name()),
    ] {
        let output = plugin.kubectl().args(["__complete", "podpmu"]).args(words).output().unwrap();
        assert_eq!(
            String::from_utf8_lossy(&output.stdout),
            format!("{expected}\n:4\n"),
            "{words:?}"
        );
    }
}

pub fn examines_each_kind_of_node(plugin: &Plugin<'_>) {
    let kind = &plugin.json("doctor")["kinds"][0];
    let check =
        |name| kind["checks"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(
        (&kind["nodes"], &check("set contention")["ok"]),
        (&json!([node_name()]), &json!(true))
    );
    let event = if check("set ipc")["ok"] == true { "cycles" } else { "cpu-clock" };
    assert_eq!(check("sampling")["detail"], event);
    let remedy = check("rdt")["gaps"][0]["remedy"].as_str().unwrap();
    assert!(plugin.run("doctor").contains(&format!("Remedy: {remedy}")));
}

pub fn is_for_admins_only(plugin: &Plugin<'_>) {
    let lab = plugin.lab;
    let agent = lab.get("pods --selector app.kubernetes.io/component=agent");
    let address = agent["items"][0]["status"]["podIP"].as_str().unwrap();
    let reach = |port| {
        try_run(
            &format!("kubectl -n plugin exec bystander -- nc -w 5 {address} {port}"),
            &"GET /livez HTTP/1.0\r\n\r\n",
        )
    };
    reach(8081).unwrap();
    assert!(reach(8082).unwrap_err().contains("refused"));

    plugin.refuses("why victim --as ann", r#"User "ann" cannot get resource "pods""#);
    let grant = |name: &str, kind: &str, rules: Value| {
        let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": name}));
        lab.apply(
            &json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}),
        );
        lab.kubectl(&format!(
            "create {0}binding {name} --{0} {name} --user ann",
            kind.to_lowercase()
        ));
    };
    let nodes =
        json!({"apiGroups": ["podpmu.io"], "resources": ["profilingnodes"], "verbs": ["list"]});
    grant(
        "ann-reads",
        "ClusterRole",
        json!([nodes, {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]),
    );
    plugin.refuses("why victim --as ann", r#"cannot get resource "pods/portforward""#);
    grant(
        "ann-forwards",
        "Role",
        json!([{"apiGroups": [""], "resources": ["pods/portforward"], "verbs": ["get", "create"]}]),
    );
    plugin.run("why victim -d 1 --as ann");
    lab.kubectl("delete clusterrole/ann-reads clusterrolebinding/ann-reads");
}

pub fn says_what_is_in_the_way(plugin: &Plugin<'_>) {
    for (line, cause) in [
        ("why nobody", r#"pods "nobody" not found"#),
        ("why hostile -c mian", "no container mian, only main"),
        ("why hostile --context elsewhere", "elsewhere"),
        ("top --server https://127.0.0.1:1", "https://127.0.0.1:1/: Connection refused"),
        ("top --node nowhere", "no node nowhere"),
        ("top -l app=(", "unable to parse requirement"),
        ("top hostile --threads --sort-by cache", "can be sorted by name, cpu"),
        ("profile hostile --event cycels", "cycels"),
        ("profile hostile -f out.svg", "no .svg"),
        ("profile hostile -f no/such/folder.html", "cannot write no/such/folder.html"),
    ] {
        plugin.refuses(line, cause);
    }
    plugin.lab.kubectl(&format!("annotate --overwrite node {} podpmu.io/paused=true", node_name()));
    until("the pause", || !plugin.command("top").output().unwrap().status.success());
    plugin.refuses("why hostile", "the node is paused");
    plugin.lab.kubectl(&format!("annotate --overwrite node {} podpmu.io/paused-", node_name()));
}
