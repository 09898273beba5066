//! A flame graph as one page. It has no script, and its policy forbids any: zooming is done by links.

use std::collections::BTreeMap;
use std::fmt::Write;

use podpmu_crds::printable;

use super::stacks::Stacks;

/// A frame with less than one part in so many is left in its caller's width.
const SMALLEST: u64 = 5000;
/// Browsers stop nesting at 512 elements, and each frame takes two.
const MAX_DEPTH: usize = 240;

#[derive(Default)]
struct Node<'a> {
    total: u64,
    callees: BTreeMap<&'a str, Node<'a>>,
}

struct Page {
    html: String,
    total: u64,
    frames: usize,
    format: fn(f64) -> String,
}

fn text(text: &str) -> String {
    html_escape::encode_safe(&printable(text, 1024)).into()
}

impl Page {
    fn frame(&mut self, name: &str, node: &Node<'_>, caller: u64) {
        self.frames += 1;
        let [of_caller, of_all] =
            [caller, self.total].map(|it| 100.0 * node.total as f64 / it.max(1) as f64);
        // A function has the same colour everywhere. What has no name is grey.
        let hue =
            name.bytes().fold(7u32, |hash, it| hash.wrapping_mul(31).wrapping_add(it.into())) % 48;
        let class = if name.starts_with('[') { "f unnamed" } else { "f" };
        let (id, name, amount) = (self.frames, text(name), (self.format)(node.total as f64));
        write!(
            self.html,
            r##"<div class="{class}" id="f{id}" style="--part:{of_caller:.4}%;--hue:{hue}"><a href="#f{id}" title="{name}&#10;{of_all:.1}%, {amount}"><span>{name}</span> <small>{of_all:.1}%</small></a><div class="callees">"##
        )
        .ok();
        for (name, callee) in &node.callees {
            if callee.total >= self.total / SMALLEST {
                self.frame(name, callee, node.total);
            }
        }
        self.html.push_str("</div></div>");
    }
}

pub fn page(stacks: &Stacks, title: &str, notes: &[String], format: fn(f64) -> String) -> String {
    let mut root = Node::default();
    for (frames, total) in stacks.iter() {
        root.total = root.total.saturating_add(total);
        let mut node = &mut root;
        for frame in frames.take(MAX_DEPTH) {
            node = node.callees.entry(frame).or_default();
            node.total = node.total.saturating_add(total);
        }
    }
    let (title, style) = (text(title), include_str!("flame.css"));
    let notes = String::from_iter(notes.iter().map(|it| format!("<p>{}</p>", text(it))));
    let html = format!(
        r#"<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{title}</title><style>{style}</style>
<header><h1>{title}</h1>{notes}<p>Each function is above those that it calls, and as wide as its share. Click one to zoom in, and <b>all</b> to zoom out.</p></header><main>"#
    );
    let mut page = Page { html, total: root.total, frames: 0, format };
    page.frame("all", &root, root.total);
    page.html + "</main></html>\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_stays_small_and_shallow_whatever_the_stacks() {
        let mut stacks = Stacks::default();
        (0..50_000).for_each(|it| stacks.add(&format!("cpu;a/b/c;app;app;main;f{it} 1")));
        stacks.add(&format!("cpu;a/b/c;app;app{} 50000", ";deep".repeat(100_000)));
        let page = page(&stacks, "", &[], crate::units::count);
        assert_eq!(page.matches("<a ").count(), 2 + MAX_DEPTH);
    }
}
