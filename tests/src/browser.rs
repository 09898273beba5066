//! A page in a real browser: headless Chromium, through WebDriver.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::Process;

pub struct Browser {
    url: String,
    _driver: Process,
    _profile: TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Self {
        let (mut driver, profile) =
            (Process::piped(Command::new("chromedriver").arg("--port=0")), TempDir::new().unwrap());
        let port = BufReader::new(driver.0.stdout.as_mut().unwrap()).lines().find_map(|line| {
            line.unwrap()
                .split_once("successfully on port ")?
                .1
                .trim_end_matches('.')
                .parse::<u16>()
                .ok()
        });
        let quiet = [
            "headless",
            "disable-gpu",
            "disable-quic",
            "no-first-run",
            "disable-background-networking",
            "disable-component-update",
            "disable-sync",
            "window-size=1200,800",
        ];
        let mut flags = Vec::from_iter(quiet.map(String::from));
        flags.push(format!("user-data-dir={}", profile.path().display()));
        // Chromium does not start as root otherwise.
        flags.extend(rustix::process::geteuid().is_root().then(|| "no-sandbox".into()));
        let mut browser = Self {
            url: format!("http://127.0.0.1:{}/session", port.unwrap()),
            _driver: driver,
            _profile: profile,
        };
        let session = browser.post(
            "",
            json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}),
        );
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.post("/url", json!({"url": format!("file://{}", page.display())}));
        browser
    }

    fn curl(&self, path: &str) -> Command {
        let mut command = Command::new("curl");
        command
            .args(["--silent", "--noproxy", "*", "--max-time", "90"])
            .arg(format!("{}{path}", self.url));
        command
    }

    fn value(mut request: Command) -> Value {
        let answer: Value = serde_json::from_slice(&request.output().unwrap().stdout).unwrap();
        assert!(answer["value"]["error"].is_null(), "{answer}");
        answer["value"].clone()
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut request = self.curl(path);
        request.args(["--data", &body.to_string()]);
        Self::value(request)
    }

    /// The elements that an XPath finds.
    pub fn find(&self, path: &str) -> Vec<String> {
        let found = self.post("/elements", json!({"using": "xpath", "value": path}));
        let ids = found.as_array().unwrap().iter().flat_map(|it| it.as_object().unwrap().values());
        ids.map(|it| it.as_str().unwrap().into()).collect()
    }

    /// In pixels, as it is laid out.
    pub fn width(&self, element: &str) -> f64 {
        Self::value(self.curl(&format!("/element/{element}/rect")))["width"].as_f64().unwrap()
    }

    pub fn click(&self, element: &str) {
        self.post(&format!("/element/{element}/click"), json!({}));
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.curl("").args(["--request", "DELETE"]).output().ok();
    }
}
