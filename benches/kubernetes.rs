//! All hosts ask for one slot in the Kubernetes API. Some hand-offs are timed, and then the
//! hosts go on waiting while the lab measures the API's load.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use rebootd::internals::config::{Config, Strategy};
use rebootd::internals::kubernetes::ConfigMaps;
use tokio::time::sleep;

use super::fleet::await_records;
use super::hosts::{Tally, live};

const TIMED: usize = 200;
/// One machine cannot make the TLS handshakes of all hosts at once.
pub const TIME_BETWEEN_STARTS: Duration = Duration::from_millis(60);

/// `folder` has the kubeconfig of each Node.
pub fn config_in(folder: &Path, host: usize) -> Config {
    let mut config = Config {
        strategy: Some(Strategy::KubernetesLock),
        ..Config::default()
    };
    config.health.settle = Duration::ZERO;

    config.kubernetes.node = Some(format!("node-{host}").into());
    config.kubernetes.kubeconfig = Some(folder.join(format!("system:node:node-{host}.conf")));
    config
}

/// The hosts want a reboot and read their real gates, which the lab has closed. With
/// `has_canary`, the first host is a canary, and the others wait for it.
pub async fn wait_at_a_gate(folder: &Path, hosts: usize, settle: Duration, has_canary: bool) {
    let config_of = |host| {
        let mut config = config_in(folder, host);
        if has_canary && host == 0 {
            config.lock.group = Some("canary".into());
        } else if has_canary {
            config.rollout.after = vec!["canary".into()];
        }
        config
    };
    let tally = Rc::new(Tally::reading_gates());
    start_fleet(hosts, config_of, settle, &tally).await;
    for reason in tally.reasons.take().values().take(3) {
        println!("  a host says: {reason}");
    }
    await_measurement().await;
}

/// The last host asks `settle` before the first hand-off.
pub async fn run(folder: &Path, hosts: usize, settle: Duration) {
    let config_of = |host| config_in(folder, host);
    let tally = Rc::new(Tally::new(TIMED));
    start_fleet(hosts, config_of, settle, &tally).await;

    // A client of its own, as each host has.
    let api = ConfigMaps::new(config_of(hosts).kubernetes);
    let mut object = ConfigMap::default();
    object.metadata.name = Some("bench".to_owned());
    let write = async || {
        object.metadata.managed_fields = None;
        object.data = Some([("time".to_owned(), jiff::Timestamp::now().to_string())].into());
        object = api.swap("rebootd", &object).await.unwrap().unwrap();
    };
    println!("{hosts} hosts have asked");
    tally.time_hand_offs(write).await;
    let served = tally.served.take();
    let distinct = served.iter().collect::<BTreeSet<_>>().len();
    println!(
        "  {} turns went to {distinct} hosts, each of which asked again at once",
        served.len()
    );
    await_measurement().await;
}

/// Starts the hosts, and waits until all are in the inventory, as a real fleet is long before an
/// update comes. Then they ask for a reboot, and have `settle` to reach a gate, the queue or the slot.
///
/// They start and ask one after another, because they share a thread, and a failure makes a daemon
/// drop the connections of its thread. In a burst, each timeout would cause a TLS handshake for
/// every host, and those would cause more timeouts.
async fn start_fleet(
    hosts: usize,
    config_of: impl Fn(usize) -> Config,
    settle: Duration,
    tally: &Rc<Tally>,
) {
    tally.first_idle.set(Some(0));
    for host in 0..hosts {
        tokio::task::spawn_local(live(host, config_of(host), Rc::clone(tally)));
        sleep(TIME_BETWEEN_STARTS).await;
    }
    await_records(&config_of(hosts), hosts).await;
    for asking in 1..=hosts {
        tally.first_idle.set(Some(asking));
        sleep(TIME_BETWEEN_STARTS).await;
    }
    sleep(settle).await;

    let (reasons, served) = (tally.reasons.borrow(), tally.served.borrow());
    let arrived: BTreeSet<_> = reasons.keys().chain(served.iter()).collect();
    // Hosts whose requests time out back off, which would pass for a low load.
    assert_eq!(
        arrived.len(),
        hosts,
        "not every host has reached the gate or the queue: this machine is too busy"
    );
}

/// The lab acts on the line that this prints, and then ends this process.
pub async fn await_measurement() {
    println!("measure the load");
    std::future::pending::<()>().await;
}
