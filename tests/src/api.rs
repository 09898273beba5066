//! The API server, through JSON.

use std::collections::BTreeMap;

use http::Method;
use kube::Client;
use serde_json::Value;

pub struct Cluster(Client);

/// Requests that change something, by resource, as the API server itself counts them.
pub struct Writes(BTreeMap<String, u64>);

impl Cluster {
    pub async fn connect() -> Self {
        Self(Client::try_default().await.unwrap())
    }

    async fn send(&self, method: Method, path: &str, body: Vec<u8>) -> kube::Result<String> {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", kind);
        self.0.request_text(request.body(body).unwrap()).await
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        let text = self.send(Method::GET, path, Vec::new()).await;
        text.map_or(Value::Null, |it| serde_json::from_str(&it).unwrap())
    }

    pub async fn write(&self, method: Method, path: &str, body: &Value) -> String {
        self.send(method, path, body.to_string().into()).await.unwrap()
    }

    pub async fn writes(&self) -> Writes {
        let mut writes = BTreeMap::new();
        let metrics = self.send(Method::GET, "/metrics", Vec::new()).await.unwrap();
        for line in metrics.lines().filter(|it| it.starts_with("apiserver_request_total{")) {
            let label = |name| {
                line.split(&format!(",{name}=\"")).nth(1).unwrap().split('"').next().unwrap()
            };
            if ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb")) {
                let resource = [label("resource"), label("subresource")].join("/");
                let count: f64 = line.rsplit(' ').next().unwrap().parse().unwrap();
                // The API server renews a lease of its own by PUT, and the operator by PATCH.
                if resource != "leases/" || label("verb") != "PUT" {
                    *writes.entry(resource.trim_end_matches('/').into()).or_default() +=
                        count as u64;
                }
            }
        }
        Writes(writes)
    }
}

impl Writes {
    pub fn since(&self, before: &Self) -> String {
        let new = self
            .0
            .iter()
            .map(|(resource, count)| (resource, count - before.0.get(resource).unwrap_or(&0)));
        Vec::from_iter(
            new.filter(|it| it.1 > 0).map(|(resource, count)| format!("{count} {resource}")),
        )
        .join(", ")
    }
}
