//! Closed on a Flatcar image that is marked to take no updates.

use std::path::Path;

use super::Verdict;

const NO_UPDATE: &str = "/usr/.noupdate";

pub fn read() -> Verdict {
    if Path::new(NO_UPDATE).try_exists()? {
        Err(format!("{NO_UPDATE} exists, as on PXE and ISO images, which take no updates").into())
    } else {
        Ok(())
    }
}
