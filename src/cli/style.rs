//! Colour and redrawing, which only a terminal gets.

use std::io::{self, IsTerminal, Write};

pub use anstyle::AnsiColor as Colour;

pub fn redraws() -> bool {
    io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn paint(text: &str, colour: Colour) -> String {
    let is_wanted = redraws() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let style = if is_wanted {
        colour.on_default()
    } else {
        anstyle::Style::new()
    };
    format!("{style}{text}{style:#}")
}

/// Redraws from the top of the screen and clears line by line, so that nothing flickers.
pub fn redraw(lines: &[String]) -> io::Result<()> {
    write!(
        io::stdout(),
        "\x1b[H{}\x1b[K\n\x1b[J",
        lines.join("\x1b[K\n")
    )?;
    io::stdout().flush()
}

pub fn append(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}
