//! `rebootd check`.

use super::style::{Colour, paint};
use crate::check::{self, Level};
use crate::cli::error::Error;
use crate::config::Config;
use crate::sys::console::{print_json, print_verbatim};
use crate::sys::text::printable;

pub async fn show(config: &Config, json: bool) -> Result<(), Error> {
    let findings = check::run(config).await;
    if json {
        print_json(&findings)?;
    }
    for finding in findings.iter().filter(|_| !json) {
        let level = label(finding.level);
        print_verbatim(&format!(
            "{level}  {:<12}{}",
            finding.subject,
            printable(&finding.message)
        ));
        finding
            .fix
            .iter()
            .for_each(|fix| print_verbatim(&format!("{:18}fix: {}", "", printable(fix))));
    }
    match findings
        .iter()
        .filter(|finding| finding.level == Level::Failure)
        .count()
    {
        0 => Ok(()),
        count => Err(Error::Refused(format!("{count} check(s) failed"))),
    }
}

pub fn label(level: Level) -> String {
    match level {
        Level::Ok => paint("ok  ", Colour::Green),
        Level::Warning => paint("warn", Colour::Yellow),
        Level::Failure => paint("FAIL", Colour::Red),
    }
}
