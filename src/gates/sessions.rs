//! Gives logged-in users a warning, and some time to log out.
//!
//! The gate itself never closes, as the wait has a stage and a deadline of its own. It is a gate so
//! that it can be waived.

use std::collections::BTreeSet;

use async_trait::async_trait;

use super::gate::{Gate, GateInput, GateResult};
use crate::host::logind::Logind;
use crate::policy::gates::{Checkpoint, GateScope};
use crate::policy::reason::first_of;

pub struct SessionsGate;

#[async_trait(?Send)]
impl Gate for SessionsGate {
    fn name(&self) -> &'static str {
        "sessions"
    }

    fn scope(&self) -> GateScope {
        GateScope::HOST
    }

    async fn check(&self, _input: &GateInput<'_>, _checkpoint: Checkpoint) -> GateResult {
        Ok(())
    }
}

/// Warns logged-in users, and waits for them to log out. The lifecycle ends the wait after
/// `gates.session_delay`.
pub async fn await_logouts(input: &GateInput<'_>, waiting: impl Fn(String)) -> anyhow::Result<()> {
    if input.run.waives(SessionsGate.name()) {
        return Ok(());
    }
    let Some(logind) = Logind::connect().await? else {
        return Ok(());
    };
    let settings = &input.config.gates;
    let delay = humantime::format_duration(settings.session_delay);
    let message = format!(
        "This host begins to reboot within {delay}, or once you log out. `rebootd cancel` stops \
         that."
    );
    let mut told = BTreeSet::new();
    loop {
        let sessions = logind.sessions().await?;
        for session in &sessions {
            if told.insert(session.terminal.clone()) {
                session.tell(&message);
            }
        }
        let users = sessions
            .iter()
            .map(|session| format!("{} on {}", session.user, session.terminal));
        let Some(who) = first_of(users) else {
            return Ok(());
        };
        waiting(format!("waiting up to {delay} for {who} to log out"));
        tokio::time::sleep(settings.interval).await;
    }
}
