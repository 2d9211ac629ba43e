//! Waits for the Node to be healthy again after the reboot.

use std::time::Duration;

use crate::daemon::context::Context;
use crate::kubernetes::NodeApi;
use crate::policy::baseline::Baseline;
use crate::policy::health::Return;
use crate::policy::lifecycle::Verdict;
use crate::sys::clock;

/// The kubelet's credentials cannot watch its Lease, so the return checks poll.
const RETURN_POLL: Duration = Duration::from_secs(1);

pub async fn await_return(
    context: &Context,
    expected: Baseline,
    settle: Duration,
    waiting: impl Fn(String),
) -> anyhow::Result<Verdict> {
    let api = NodeApi::connect(&expected.node).await?;
    let needs_pods = !expected.residents.is_empty();
    let mut health = Return::new(expected, context.boot.clone(), settle);
    loop {
        let pods = async {
            if needs_pods {
                api.pods().await
            } else {
                Ok(Vec::new())
            }
        };
        let (node, lease, pods) = tokio::try_join!(api.node(), api.lease(), pods)?;
        match health.observe(&node, lease, &pods, clock::now()) {
            Ok(()) => return Ok(Verdict::Done),
            Err(reason) => waiting(reason.0),
        }
        tokio::time::sleep(RETURN_POLL).await;
    }
}
