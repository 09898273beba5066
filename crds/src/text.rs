//! Text from outside, made safe to show.

/// Escapes whatever a terminal or a log would act on, and cuts the text to `limit` characters.
pub fn printable(text: &str, limit: usize) -> String {
    let mut result = String::new();
    for character in text.chars().take(limit) {
        match character {
            '"' | '\'' | '\\' => result.push(character),
            _ => result.extend(character.escape_debug()),
        }
    }
    if text.chars().nth(limit).is_some() {
        result.push('…');
    }
    result
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(printable("é\\x2d\u{1b}[2J\n\u{202e}", 99), "é\\x2d\\u{1b}[2J\\n\\u{202e}");
        assert_eq!(printable("abcd", 3), "abc…");
    }
}
