//! Closed while update_engine, or an updater of `trigger.updaters`, is at work.
//!
//! update_engine creates `/run/reboot-required` before it has finished. Also, after a `ResetStatus`
//! call, it may be overwriting the partition that would boot next.

use async_trait::async_trait;
use policy::gates::{Checkpoint, GateScope};
use policy::updates::UpdateObstacle;

use super::gate::{Closed, Gate, GateInput, GateResult};
use crate::host::update_engine::{self, UNIT, Update};
use crate::updates::updaters;

pub const NAME: &str = "engine";

pub struct EngineGate;

#[async_trait(?Send)]
impl Gate for EngineGate {
    fn name(&self) -> &'static str {
        NAME
    }

    fn scope(&self) -> GateScope {
        GateScope::HOST
    }

    async fn check(&self, input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        if let Some(obstacle) = &input.run.update_obstacle {
            return Err(Closed::because(describe(obstacle)));
        }
        if let Some(updater) = updaters::busy(input.config)? {
            return Err(Closed::Because(format!("{updater} is at work")));
        }
        match update_engine::update().await? {
            Some(Update::InProgress(status)) => Err(Closed::Because(format!(
                "update_engine is applying an update ({status})"
            ))),
            None if update_engine::is_starting().await? => {
                Err(Closed::Because(format!("{UNIT} is starting")))
            }
            _ => Ok(()),
        }
    }
}

fn describe(obstacle: &UpdateObstacle) -> String {
    match obstacle {
        UpdateObstacle::WouldReturn(update) => format!(
            "a reboot would bring back {update}, which this host has left; make the running version \
             the default, or run `rebootd reboot` on the host to try that one again"
        ),
        UpdateObstacle::WouldNotBoot(update) => format!(
            "the boot loader would not pick {update}; see `bootctl list`, and make it the default if it \
             is good, or else remove it"
        ),
    }
}
