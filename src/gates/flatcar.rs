//! Flatcar's own conventions for when a host must not reboot.

use std::path::Path;
use std::time::Duration;

use super::Verdict;
use crate::config::Config;
use crate::sys::clock::within;
use crate::sys::process;

const NO_UPDATE: &str = "/usr/.noupdate";
const TIMEOUT: Duration = Duration::from_secs(30);

pub fn no_update() -> Verdict {
    if Path::new(NO_UPDATE).try_exists()? { Err(format!("{NO_UPDATE} exists").into()) } else { Ok(()) }
}

/// A new partition gets one try, so a reboot before update_engine has marked it good rolls the update back.
pub async fn partition(config: &Config) -> Verdict {
    if !config.gates.partition || !["rootdev", "cgpt"].into_iter().all(|tool| process::find(tool).is_some()) {
        return Ok(());
    }
    let device = output(&["rootdev", "-s", "/usr"]).await?;
    match output(&["cgpt", "show", "-S", &device]).await?.as_str() {
        "1" => Ok(()),
        _ => Err(format!("update_engine has not yet marked {device} good").into()),
    }
}

async fn output(words: &[&str]) -> Result<String, String> {
    let owned: Vec<_> = words.iter().map(|word| (*word).to_owned()).collect();
    let output = within(TIMEOUT, async { process::run(&owned, &[], &|_| {}).await?.success() }).await;
    Ok(String::from_utf8_lossy(&output.map_err(|why| format!("`{}`: {why}", words.join(" ")))?).trim().to_owned())
}
