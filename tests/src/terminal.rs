//! A command in a real terminal: a tmux server of the test's own.

use std::process::Command;

use tempfile::TempDir;

use crate::eventually;

pub struct Terminal(TempDir);

impl Terminal {
    /// A shell in this folder, with this `PATH`.
    pub fn open(folder: &std::path::Path, path: &str) -> Self {
        let terminal = Self(TempDir::new().unwrap());
        let shell = ["env", &format!("PATH={path}"), "PS1=$ ", "bash", "--norc"];
        terminal.tmux(
            &[&["new-session", "-d", "-x120", "-y30", "-c", folder.to_str().unwrap()], &shell[..]]
                .concat(),
        );
        terminal.await_text("$");
        terminal
    }

    fn command(&self) -> Command {
        let mut command = Command::new("tmux");
        command
            .args(["-u", "-f/dev/null", "-S"])
            .arg(self.0.path().join("socket"))
            .env("LC_ALL", "C.UTF-8");
        command
    }

    pub fn tmux(&self, arguments: &[&str]) -> String {
        let output = self.command().args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Each is text, or a key's name such as `Enter` or `C-c`.
    pub fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p"])
    }

    pub fn await_screen(&self, what: &str, is_there: impl Fn(&str) -> bool) -> String {
        eventually(what, || Some(self.screen()).filter(|it| is_there(it)))
    }

    pub fn await_text(&self, text: &str) -> String {
        self.await_screen(text, |it| it.contains(text))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!(
                "{:?}",
                self.command()
                    .args(["capture-pane", "-p"])
                    .output()
                    .map(|it| String::from_utf8_lossy(&it.stdout).into_owned())
            );
        }
        self.command().arg("kill-server").status().ok();
    }
}
