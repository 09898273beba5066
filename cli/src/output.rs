//! Prints results. All text passes through here, since names come from pods and their programs.

use std::fmt::Write as _;
use std::io::{self, Write};

use clap::ValueEnum;
use podpmu_crds::{Gap, printable};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot print: {0}")]
pub struct Unwritable(pub io::Error);

fn print(text: &str) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(text.as_bytes()).map_err(Unwritable)?)
}

pub fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> anyhow::Result<()> {
    print(&String::from_iter(lines.into_iter().map(|it| printable(it.as_ref(), 4000) + "\n")))
}

/// For what is not the result.
pub fn note(text: &str) {
    writeln!(io::stderr(), "{}", printable(text, 4000)).ok();
}

pub fn json(value: &impl Serialize) -> anyhow::Result<()> {
    print(&(in_ascii(&serde_json::to_string_pretty(value)?) + "\n"))
}

/// JSON lets the control characters above ASCII stand, and a terminal acts on them.
fn in_ascii(json: &str) -> String {
    let mut result = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => result.push(byte.into()),
            _ => write!(result, "\\u{unit:04x}").unwrap_or_default(),
        }
    }
    result
}

/// One line for each cause, without the lists of events that a status has.
pub fn causes<'a>(gaps: impl IntoIterator<Item = &'a Gap>) -> Vec<String> {
    let mut lines = Vec::from_iter(gaps.into_iter().map(|it| match it.is_limit_of_machine() {
        true => format!("{}.", it.message),
        false => it.to_string(),
    }));
    lines.sort();
    lines.dedup();
    lines
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_has_no_character_that_a_terminal_acts_on_and_reads_back_whole() {
        let text = "é\u{9b}2J\u{7f}\u{202e}😀\u{1b}";
        let json = super::in_ascii(&serde_json::to_string(text).unwrap());
        assert!(json.bytes().all(|it| it.is_ascii_graphic()), "{json}");
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
