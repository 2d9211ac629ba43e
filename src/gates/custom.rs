//! Open while an operator's command exits 0, or a URL answers 2xx, other than 202 and 206.

use async_trait::async_trait;

use super::gate::{Gate, GateInput, GateResult};
use crate::policy::gates::{Checkpoint, GateScope};
use crate::sys::clock::within;
use crate::sys::process;
use crate::{config, this_host};

pub struct CustomGate(pub config::CustomGate);

#[async_trait(?Send)]
impl Gate for CustomGate {
    fn name(&self) -> &str {
        &self.0.name
    }

    fn scope(&self) -> GateScope {
        // rebootd cannot know whether the drain affects a custom gate, so the gate is read at the
        // last check only if `gates.recheck` names it.
        let scope = if self.0.local {
            GateScope::HOST
        } else {
            GateScope::CLUSTER
        };
        GateScope {
            drain_may_close: true,
            ..scope
        }
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        let variables = [
            (
                "REBOOTD_HOST",
                this_host::name(input.config).await.to_string(),
            ),
            ("REBOOTD_GROUP", input.config.group().name.to_string()),
        ];
        let answer = async {
            match &self.0.url {
                Some(url) => url.get().await?.complete_success(),
                None => process::run(&self.0.command.0, &variables, &|_| {})
                    .await?
                    .success(),
            }
        };
        within(self.0.timeout, answer).await?;
        Ok(())
    }
}
