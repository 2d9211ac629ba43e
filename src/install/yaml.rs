//! Writes JSON as YAML that people can read, with files as literal blocks.

use serde_json::Value;

/// What follows a key's colon. It needs no more of YAML than the values above use.
pub fn yaml(value: &Value, depth: usize) -> String {
    let line = format!("\n{}", "  ".repeat(depth));
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| format!("{line}{key}:{}", yaml(value, depth + 1))).collect()
        }
        Value::Array(items) => {
            items.iter().map(|item| format!("{line}- {}", yaml(item, depth + 1).trim_start())).collect()
        }
        Value::String(text) if suits_a_block(text) => {
            let lines = text.lines().map(|it| if it.is_empty() { "\n".to_owned() } else { format!("{line}{it}") });
            format!(" |{}", lines.collect::<String>())
        }
        Value::String(text) => {
            let escape = |c: char| {
                if is_plain(c) && !"\"\\".contains(c) { c.to_string() } else { format!("\\U{:08x}", u32::from(c)) }
            };
            format!(
                " \"{}\"",
                text.split('\n').map(|it| it.chars().map(escape).collect()).collect::<Vec<String>>().join("\\n")
            )
        }
        other => format!(" {other}"),
    }
}

/// A literal block takes its indent from its first line, and ends with exactly one line break.
fn suits_a_block(text: &str) -> bool {
    let has_plain_ends = !text.starts_with(char::is_whitespace) && text.strip_suffix('\n') == Some(text.trim_end());
    has_plain_ends && text.chars().all(|c| c == '\n' || is_plain(c))
}

/// YAML takes the others for line breaks, or refuses them.
fn is_plain(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}
