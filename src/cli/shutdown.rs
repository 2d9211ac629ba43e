//! `rebootd shutdown --dry-run`.

use std::io;
use std::path::Path;

use crate::storage;
use crate::sys::console::print_line;

pub fn print_plan() -> io::Result<()> {
    let plans = storage::plan(Path::new("/"))?;
    if plans.is_empty() {
        print_line("this host has no network storage to release");
    }
    for plan in plans {
        print_line(&plan.name);
        plan.describe()
            .iter()
            .for_each(|step| print_line(&format!("  {step}")));
    }
    Ok(())
}
