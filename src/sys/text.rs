//! Escapes and formats text for display.

use std::error::Error;
use std::time::Duration;

/// Escapes control characters, so that text from outside cannot add a line or steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Escapes DEL and the C1 controls, which JSON allows unescaped and a terminal would interpret.
pub fn inert_json(json: &str) -> String {
    let is_raw = |c: char| c.is_control() && c > '\x1f';
    json.chars()
        .map(|c| {
            if is_raw(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Formats a duration in its two largest units.
pub fn span(duration: Duration) -> String {
    let whole = humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string();
    whole.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// The innermost cause, which names the trouble where the outer layers say "transport error".
pub fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped_and_other_text_is_kept() {
        assert_eq!(
            super::printable("größe \"x\"\nREADY=1\x1b[2J"),
            "größe \"x\"\\nREADY=1\\u{1b}[2J"
        );
    }
}
