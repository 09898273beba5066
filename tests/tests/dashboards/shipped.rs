//! The chart's queries, and what Grafana makes of their variables.

use std::fs;

use serde_json::Value;

use podpmu_tests::lab::CHART;

pub struct Query {
    /// A dashboard's name, or `rules`.
    pub source: String,
    /// A panel's title and its query's legend, if it has several, or a rule's name.
    pub name: String,
    pub text: String,
    /// The labels that its legend and its links show.
    pub shown: Vec<String>,
    pub is_ranking: bool,
    /// Its dashboard's.
    pub variables: Vec<Value>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn between<'a>(text: &'a str, open: &'a str, close: char) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).map(move |it| it.split_once(close).unwrap().0)
}

pub fn dashboards() -> Vec<Value> {
    let files = fs::read_dir(format!("{CHART}/dashboards")).unwrap();
    files.map(|it| fs::read_to_string(it.unwrap().path()).unwrap().parse().unwrap()).collect()
}

pub fn variables(dashboard: &Value) -> &[Value] {
    items(&dashboard["templating"]["list"])
}

/// With those of collapsed rows.
fn panels(within: &Value) -> Vec<&Value> {
    items(&within["panels"]).iter().flat_map(|it| [vec![it], panels(it)].concat()).collect()
}

pub fn queries() -> Vec<Query> {
    let (mut queries, dashboards) = (Vec::new(), dashboards());
    for dashboard in &dashboards {
        for panel in panels(dashboard) {
            let links = items(&panel["fieldConfig"]["defaults"]["links"]).iter();
            let links = String::from_iter(links.map(|it| checked(text(&it["url"]), &dashboards)));
            for target in items(&panel["targets"]) {
                let (title, legend) = (text(&panel["title"]), text(&target["legendFormat"]));
                let shown = between(legend, "{{", '}').chain(between(&links, ".labels.", '}'));
                queries.push(Query {
                    source: text(&dashboard["uid"]).replace("podpmu-", ""),
                    name: match items(&panel["targets"]) {
                        [_] => title.into(),
                        _ => format!("{title}: {legend}"),
                    },
                    text: text(&target["expr"]).into(),
                    shown: shown.map(String::from).collect(),
                    is_ranking: panel["type"] == "bargauge",
                    variables: variables(dashboard).into(),
                });
            }
        }
    }
    let rules = fs::read_to_string(format!("{CHART}/rules/podpmu.yaml")).unwrap();
    let rules: Value = serde_saphyr::from_str(&rules).unwrap();
    for rule in items(&rules["groups"]).iter().flat_map(|it| items(&it["rules"])) {
        let annotations = rule["annotations"].to_string();
        queries.push(Query {
            source: "rules".into(),
            name: text(rule.get("alert").unwrap_or(&rule["record"])).into(),
            text: text(&rule["expr"]).into(),
            shown: between(&annotations, "$labels.", ' ').map(String::from).collect(),
            is_ranking: false,
            variables: Vec::new(),
        });
    }
    queries
}

/// A link must lead to one of the dashboards, and set only variables that it has.
fn checked<'a>(url: &'a str, dashboards: &[Value]) -> &'a str {
    let uid = between(url, "/d/", '?').next().unwrap();
    let target = dashboards.iter().find(|it| it["uid"] == uid).expect(url);
    let exists = |name| variables(target).iter().any(|it| it["name"] == name);
    assert!(between(url, "var-", '=').all(exists), "{url}");
    url
}

/// What a user has picked.
#[derive(Debug)]
pub struct View {
    /// Each variable that can has `All`.
    pub all: bool,
    /// A variable that takes one value has the first.
    pub picks: &'static [(&'static str, &'static [&'static str])],
}

impl View {
    /// Nothing for `All`, or for a variable that is not there.
    pub fn picked(&self, variables: &[Value], name: &str) -> Option<&'static [&'static str]> {
        let variable = variables.iter().find(|it| it["name"] == name)?;
        let values = self.picks.iter().find(|it| it.0 == name)?.1;
        match variable["multi"] == true {
            true => (!self.all).then_some(values),
            false => Some(&values[..1]),
        }
    }

    /// Grafana's Prometheus data source makes a regular expression of a variable that takes many
    /// values, and leaves any other as it is.
    pub fn fill(&self, query: &str, variables: &[Value]) -> String {
        let mut query = query.to_owned();
        for variable in variables.iter().filter(|it| it["type"] != "datasource") {
            let name = text(&variable["name"]);
            let value = match (self.picked(variables, name), variable["multi"] == true) {
                (Some(values), true) => format!("({})", values.join("|").replace('.', r"\\.")),
                (Some(values), false) => values[0].into(),
                (None, true) => text(&variable["allValue"]).into(),
                (None, false) => text(&variable["current"]["value"]).into(),
            };
            query = query.replace(&format!("${name}"), &value);
        }
        assert!(!query.contains('$'), "an unknown variable: {query}");
        query
    }
}
