//! perf's syntax for events, as in `perf stat -e`. Letter case does not matter.

use std::fmt;

use super::Mode;
use crate::{Problem, Reason};

/// Precision, sampling, weak groups and BPF counters: none changes what is counted.
const IGNORED_MODIFIERS: &str = "pswb";
/// Pinned, exclusive, guest, host or hypervisor, and not idle.
const REFUSED_MODIFIERS: &str = "deghi";

/// One event as it was written, in lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub(super) target: Target,
    pub(super) mode: Mode,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Target {
    /// `cycles`, `r01c2` or `mem_load_retired.l3_miss`
    Name(String),
    /// `sched:sched_switch`
    Tracepoint(String),
    /// `cpu/event=0xd1,umask=0x20/`, `msr/tsc/` or `cycles/period=1/`
    Terms { head: String, terms: Vec<String> },
}

impl fmt::Display for Spec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Name(name) | Target::Tracepoint(name) => f.write_str(name)?,
            Target::Terms { head, terms } => write!(f, "{head}/{}/", terms.join(","))?,
        }
        f.write_str(self.mode.suffix())
    }
}

fn invalid(message: impl Into<String>) -> Problem {
    let remedy =
        "Write events as `perf stat -e` takes them, as in cycles:u or {cycles,instructions}.";
    Problem::new(Reason::InvalidEvent, message, remedy)
}

/// Parses a list into its groups. An event outside braces is a group of its own.
pub fn parse(text: &str) -> Result<Vec<Vec<Spec>>, Problem> {
    let text = text.trim().to_ascii_lowercase();
    let text = text.strip_prefix("-e ").unwrap_or(&text).trim().trim_matches(['\'', '"']);
    split(text)?.into_iter().map(group).collect()
}

/// Splits at the commas that are outside braces and slashes.
fn split(text: &str) -> Result<Vec<&str>, Problem> {
    let (mut in_group, mut in_terms) = (false, false);
    let items = text.split(|character| {
        match character {
            '{' | '}' => (in_group, in_terms) = (character == '{', false),
            '/' => in_terms = !in_terms,
            _ => {}
        }
        character == ',' && !in_group && !in_terms
    });
    let items: Vec<_> = items.map(str::trim).filter(|item| !item.is_empty()).collect();
    if items.is_empty() { Err(invalid("it names no event")) } else { Ok(items) }
}

fn group(text: &str) -> Result<Vec<Spec>, Problem> {
    let Some(rest) = text.strip_prefix('{') else { return Ok(vec![event(text, "")?]) };
    let (members, modifiers) = rest.rsplit_once('}').ok_or_else(|| invalid("a { is not closed"))?;
    let modifiers = modifiers.trim().trim_start_matches(':');
    split(members)?.into_iter().map(|member| event(member, modifiers)).collect()
}

fn event(text: &str, inherited: &str) -> Result<Spec, Problem> {
    let (target, modifiers) = if let Some((head, rest)) = text.split_once('/') {
        let (terms, modifiers) = rest.split_once('/').unwrap_or((rest, ""));
        let terms = terms.split(',').map(str::trim).filter(|it| !it.is_empty()).map(term);
        let target = Target::Terms { head: word(head)?, terms: terms.collect::<Result<_, _>>()? };
        (target, modifiers.replace(':', ""))
    } else {
        let is_modifier =
            |it| ["uk", IGNORED_MODIFIERS, REFUSED_MODIFIERS].iter().any(|set| set.contains(it));
        let (mut name, mut modifiers) = (text, String::new());
        while let Some((rest, last)) =
            name.rsplit_once(':').filter(|it| it.1.trim().chars().all(is_modifier))
        {
            (name, modifiers) = (rest, modifiers + last.trim());
        }
        let target = match name.split_once(':') {
            Some((system, name)) => Target::Tracepoint([word(system)?, word(name)?].join(":")),
            None => Target::Name(word(name)?),
        };
        (target, modifiers)
    };
    Ok(Spec { target, mode: mode(&(modifiers + inherited))? })
}

fn term(text: &str) -> Result<String, Problem> {
    match text.split_once('=') {
        // A label for perf's own output, which may hold anything.
        Some(("name", _)) => Ok("name=_".into()),
        Some((name, value)) => Ok([word(name)?, word(value)?].join("=")),
        None => word(text),
    }
}

fn word(text: &str) -> Result<String, Problem> {
    let text = text.trim();
    match text.chars().find(|it| !it.is_ascii_alphanumeric() && !"_-.*?".contains(*it)) {
        Some(stray) => Err(invalid(format!("{stray:?} is out of place"))),
        None if text.is_empty() => Err(invalid("a name or a value is missing")),
        None => Ok(text.into()),
    }
}

fn mode(modifiers: &str) -> Result<Mode, Problem> {
    let other =
        modifiers.chars().find(|it| !"uk".contains(*it) && !IGNORED_MODIFIERS.contains(*it));
    if let Some(other) = other {
        let message = format!("the modifier {other:?} is not supported");
        return Err(Problem::new(Reason::InvalidEvent, message, "Use :u, :k or none."));
    }
    Ok(match (modifiers.contains('u'), modifiers.contains('k')) {
        (true, false) => Mode::User,
        (false, true) => Mode::Kernel,
        _ => Mode::All,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn print(groups: &[Vec<Spec>]) -> String {
        let group = |it: &Vec<Spec>| Vec::from_iter(it.iter().map(Spec::to_string)).join(",");
        Vec::from_iter(groups.iter().map(|it| format!("{{{}}}", group(it)))).join(",")
    }

    #[test]
    fn events_parse_as_people_paste_them() {
        for (text, expected) in [
            (" Cycles:U, instructions ,", "{cycles:u},{instructions}"),
            ("-e '{cycles,r01C2:pp}:k'", "{cycles:k,r01c2:k}"),
            ("{cycles:u,branches}:k,cs", "{cycles,branches:k},{cs}"),
            ("cpu/event=0xD1, umask=0x20/u,msr/tsc", "{cpu/event=0xd1,umask=0x20/:u},{msr/tsc/}"),
            ("{cpu/event=1,name='A b'/,cpu/edge/}", "{cpu/event=1,name=_/,cpu/edge/}"),
            ("sched:sched_*,cycles:ukP", "{sched:sched_*},{cycles}"),
        ] {
            assert_eq!(print(&parse(text).unwrap()), expected, "{text}");
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, expected) in [
            (",", "names no event"),
            ("{cycles", "not closed"),
            ("{a,{b}}", "'{' is out of place"),
            ("cycles instructions", "' ' is out of place"),
            ("cycles:D", "modifier 'd'"),
            ("msr/tsc/x", "modifier 'x'"),
            ("cpu/event=/", "missing"),
            ("../../etc/passwd", "modifier 'e'"),
        ] {
            let problem = parse(text).unwrap_err();
            assert!(problem.message.contains(expected), "{text}: {problem}");
        }
    }

    #[test]
    fn any_text_is_refused_or_prints_back_to_itself_in_any_case() {
        let pieces = [
            "cycles",
            "cpu",
            "r1c2",
            "a.b",
            "event=0x3c",
            "irq:x_y",
            ":u",
            ":k",
            "u",
            "p",
            ",",
            ",",
            "/",
            "/",
            "{",
            "}",
            ":",
            "=",
            " ",
            "*",
            "é",
            "\0",
            "'",
        ];
        let (mut random, mut accepted) = (fastrand::Rng::with_seed(3), 0);
        for _ in 0..30_000 {
            let length = random.usize(1..9);
            let text: String = (0..length).map(|_| random.choice(pieces).unwrap()).collect();
            let parsed = parse(&text);
            assert_eq!(parse(&text.to_ascii_uppercase()), parsed, "{text:?}");
            if let Ok(groups) = parsed {
                accepted += 1;
                assert_eq!(parse(&print(&groups)).as_ref(), Ok(&groups), "{text:?}");
            }
        }
        assert!(accepted > 3000, "{accepted}");
    }
}
