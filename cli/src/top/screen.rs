//! The live table in a terminal.

use std::pin::pin;

use anyhow::Result;
use crossterm::event::{Event, EventStream, KeyCode, KeyEvent, KeyModifiers};
use futures_util::{StreamExt, stream};
use podpmu_crds::printable;
use ratatui::DefaultTerminal;
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Row, Table};
use tokio::signal::unix::{SignalKind, signal};

use super::By;
use super::columns::NAME;
use super::feed::{Feed, Frame};
use super::sheet::{Sheet, View};

const MAX_NOTES: usize = 3;
const SPACING: usize = 2;
const PAGE: usize = 20;
/// A column of names is not cut to less.
const MIN_NAME_WIDTH: usize = 9;

struct Screen {
    title: String,
    view: View,
    frame: Option<Frame>,
    /// The first row that is shown.
    offset: usize,
    is_typing: bool,
}

pub async fn run(feed: Feed, view: View) -> Result<()> {
    let screen = Screen {
        title: printable(&feed.title, 200),
        view,
        frame: None,
        offset: 0,
        is_typing: false,
    };
    let result = async { screen.show(&mut ratatui::try_init()?, feed).await }.await;
    ratatui::restore();
    result
}

/// Cuts the widest names first, until all columns fit.
fn fit(widths: &mut [usize], is_name: &[bool], room: usize) {
    for _ in room..widths.iter().map(|it| it + SPACING).sum::<usize>().saturating_sub(SPACING) {
        let widest =
            widths.iter_mut().zip(is_name).filter(|it| *it.1 && *it.0 > MIN_NAME_WIDTH).max();
        widest.into_iter().for_each(|it| *it.0 -= 1);
    }
}

/// In the middle, since pods of one workload differ in their ends.
fn cut(text: String, width: usize) -> String {
    let characters = Vec::from_iter(text.chars());
    if characters.len() <= width {
        return text;
    }
    let end = characters.len() - (width - 1) / 2;
    characters[..width / 2].iter().chain(&['…']).chain(&characters[end..]).collect()
}

impl Screen {
    async fn show(mut self, terminal: &mut DefaultTerminal, feed: Feed) -> Result<()> {
        let mut frames =
            pin!(stream::unfold(feed, async |mut feed| Some((feed.next().await, feed))));
        let (mut events, mut terminate, mut interrupt) = (
            EventStream::new(),
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        );
        loop {
            let sheet = self.frame.as_ref().map(|it| Sheet::of(&it.data, &self.view));
            terminal.draw(|it| self.draw(it, sheet.as_ref()))?;
            tokio::select! {
                frame = frames.next() => self.frame = frame,
                event = events.next() => match event.transpose()? {
                    Some(Event::Key(key)) if !self.press(key, sheet.as_ref()) => return Ok(()),
                    Some(_) => {}
                    None => return Ok(()),
                },
                _ = terminate.recv() => return Ok(()),
                _ = interrupt.recv() => return Ok(()),
            }
        }
    }

    /// Says whether to go on.
    fn press(&mut self, key: KeyEvent, sheet: Option<&Sheet>) -> bool {
        let (view, keys) = (&mut self.view, sheet.map_or(vec![NAME], Sheet::sort_keys));
        let at = keys.iter().position(|it| *it == view.sort).unwrap_or(0);
        match (key.code, self.is_typing) {
            (KeyCode::Char('c'), _) if key.modifiers.contains(KeyModifiers::CONTROL) => {
                return false;
            }
            (KeyCode::Char(character), true) => view.filter.push(character),
            (KeyCode::Backspace, true) => drop(view.filter.pop()),
            (KeyCode::Enter, _) => self.is_typing = false,
            (KeyCode::Esc, _) => (self.is_typing, view.filter) = (false, String::new()),
            (KeyCode::Char('q'), _) => return false,
            (KeyCode::Char('/'), _) => self.is_typing = true,
            (KeyCode::Char('r'), _) => view.is_reversed ^= true,
            (KeyCode::Char('b') | KeyCode::Tab, _) => {
                view.by = match view.by {
                    By::Pod => By::Container,
                    By::Container => By::Node,
                    By::Node => By::Pod,
                    By::Thread => By::Process,
                    By::Process => By::Thread,
                }
            }
            (KeyCode::Right | KeyCode::Char('>'), _) => {
                view.sort = keys[(at + 1) % keys.len()].into()
            }
            (KeyCode::Left | KeyCode::Char('<'), _) => {
                view.sort = keys[(at + keys.len() - 1) % keys.len()].into()
            }
            (KeyCode::Down | KeyCode::Char('j'), _) => self.offset += 1,
            (KeyCode::Up | KeyCode::Char('k'), _) => self.offset = self.offset.saturating_sub(1),
            (KeyCode::PageDown, _) => self.offset += PAGE,
            (KeyCode::PageUp, _) => self.offset = self.offset.saturating_sub(PAGE),
            (KeyCode::Home, _) => self.offset = 0,
            _ => {}
        }
        true
    }

    fn draw(&mut self, canvas: &mut ratatui::Frame<'_>, sheet: Option<&Sheet>) {
        let notes = Vec::from_iter(
            self.frame
                .iter()
                .flat_map(|it| &it.notes)
                .take(MAX_NOTES)
                .map(|it| Line::from(printable(it, 1000)).yellow()),
        );
        let heights = [
            Constraint::Length(1),
            Constraint::Fill(1),
            Constraint::Length(notes.len() as u16),
            Constraint::Length(1),
        ];
        let [top, middle, below, bottom] = Layout::vertical(heights).areas(canvas.area());
        let by = format!("{:?}", self.view.by).to_lowercase();
        let count = sheet.map_or("measuring…".into(), |it| format!("{} by {by}", it.rows.len()));
        canvas.render_widget(Line::from(format!("{}: {count}", self.title)).bold(), top);
        canvas.render_widget(Text::from(notes), below);
        let help = match (printable(&self.view.filter, 200), self.is_typing) {
            (filter, true) => format!("/{filter}▏  Enter keep  Esc clear"),
            (filter, false) => format!(
                "←→ sort  r reverse  b rows  ↑↓ scroll  / filter{}{filter}  q quit",
                if filter.is_empty() { "" } else { ": " }
            ),
        };
        canvas.render_widget(Line::from(help).dim(), bottom);
        if let Some(sheet) = sheet {
            let height = usize::from(middle.height).saturating_sub(1);
            self.offset = self.offset.min(sheet.rows.len().saturating_sub(height));
            canvas.render_widget(self.table(sheet, middle.width.into(), height), middle);
        }
    }

    fn table(&self, sheet: &Sheet, width: usize, height: usize) -> Table<'static> {
        let is_sorted = |at: usize| {
            sheet.headings[at].key == self.view.sort || (at == 0 && self.view.sort == NAME)
        };
        let mark = if self.view.is_reversed == (self.view.sort == NAME) { "▼" } else { "▲" };
        let titles = sheet
            .headings
            .iter()
            .enumerate()
            .map(|(at, it)| format!("{}{}", if is_sorted(at) { mark } else { "" }, it.title));
        let shown = sheet.rows.iter().skip(self.offset).take(height).map(|it| sheet.texts(it));
        let texts = Vec::from_iter([Vec::from_iter(titles)].into_iter().chain(shown));
        let is_name = Vec::from_iter(sheet.headings.iter().map(|it| it.format.is_none()));
        let mut widths = Vec::from_iter((0..is_name.len()).map(|at| {
            texts.iter().map(|it| Line::from(it[at].as_str()).width()).max().unwrap_or(1)
        }));
        fit(&mut widths, &is_name, width);
        // A number that is cut short would be a wrong one, so a column that does not fit is left out.
        let mut used = 0;
        widths.retain(|it| {
            used += it + SPACING;
            used <= width + SPACING
        });
        let mut rows = texts.into_iter().map(|cells| {
            Row::new(cells.into_iter().zip(&widths).zip(&is_name).map(
                |((text, &width), &is_name)| match is_name {
                    true => Line::from(cut(text, width.max(1))),
                    false => Line::from(text).right_aligned(),
                },
            ))
        });
        let header = rows.next().unwrap_or_default().style(Style::new().reversed());
        Table::new(rows, widths.iter().map(|&it| it as u16))
            .header(header)
            .column_spacing(SPACING as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_screen_cuts_the_longest_names_in_the_middle_and_no_number() {
        let mut widths = [12, 40, 11];
        fit(&mut widths, &[true, true, false], 37);
        assert_eq!(widths, [11, 11, 11]);
        assert_eq!(
            [9, 10, 19].map(|it| cut("checkout-7d9f-x2k4q".into(), it)),
            ["chec…2k4q", "check…2k4q", "checkout-7d9f-x2k4q"]
        );
    }
}
