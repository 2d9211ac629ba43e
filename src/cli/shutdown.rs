//! `rebootd shutdown --dry-run`.

use std::io;
use std::path::Path;

use super::say;
use crate::storage;

pub fn print_plan() -> io::Result<()> {
    let plans = storage::plan(Path::new("/"))?;
    if plans.is_empty() {
        say("this host has no network storage to release");
    }
    for plan in plans {
        say(&plan.name);
        plan.describe().iter().for_each(|step| say(&format!("  {step}")));
    }
    Ok(())
}
