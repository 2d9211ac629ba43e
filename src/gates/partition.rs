//! Closed until update_engine has marked the booted partition good.
//!
//! A new partition gets one try, so a reboot before that rolls the update back.

use super::Verdict;
use crate::config::Config;
use crate::host::update_engine::UNIT;
use crate::sys::process;

pub fn applies(config: &Config) -> bool {
    config.gates.partition && ["rootdev", "cgpt"].into_iter().all(|tool| process::find(tool).is_some())
}

pub async fn read(config: &Config) -> Verdict {
    if !applies(config) {
        return Ok(());
    }
    let device = output(&["rootdev", "-s", "/usr"]).await?;
    match output(&["cgpt", "show", "-S", &device]).await?.as_str() {
        "1" => Ok(()),
        _ => Err(format!("{UNIT} has not yet marked {device} good").into()),
    }
}

async fn output(words: &[&str]) -> Result<String, String> {
    let output = process::output(words).await;
    Ok(String::from_utf8_lossy(&output.map_err(|why| format!("`{}`: {why}", words.join(" ")))?).trim().to_owned())
}
