//! Open while an operator's command exits 0, or a URL answers 2xx, other than 202 and 206.

use super::{GateSet, Verdict};
use crate::config::CustomGate;
use crate::sys::clock::within;
use crate::sys::process;
use crate::this_host;

pub async fn read(gate: &CustomGate, gate_set: &GateSet<'_>) -> Verdict {
    let variables = [
        ("REBOOTD_HOST", this_host::name(gate_set.config).await.to_string()),
        ("REBOOTD_GROUP", gate_set.config.group().name.to_string()),
    ];
    let answer = async {
        match &gate.url {
            Some(url) => url.get().await?.complete_success(),
            None => process::run(&gate.command.0, &variables, &|_| {}).await?.success(),
        }
    };
    Ok(within(gate.timeout, answer).await.map(drop)?)
}
