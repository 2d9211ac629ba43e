//! All hosts ask at once for one slot in the Kubernetes API. Some hand-offs are timed, and then the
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
    let tally = Rc::new(Tally::reading_gates());
    for host in 0..hosts {
        let mut config = config_in(folder, host);

        if has_canary && host == 0 {
            config.lock.group = Some("canary".into());
        } else if has_canary {
            config.rollout.after = vec!["canary".into()];
        }
        tokio::task::spawn_local(live(host, config, Rc::clone(&tally)));
    }
    // A real fleet is in the inventory long before an update comes. Hosts count their group there.
    await_records(&config_in(folder, hosts), hosts).await;
    tally.is_enrolling.set(false);
    sleep(settle).await;
    let reasons = tally.reasons.take();
    // Hosts whose requests time out back off, which would pass for a low load.
    assert_eq!(
        reasons.len(),
        hosts,
        "not every host has reached the gate or the queue: this machine is too busy"
    );
    for reason in reasons.values().take(3) {
        println!("  a host says: {reason}");
    }
    await_measurement().await;
}

/// The hosts start `settle` before the first hand-off.
pub async fn run(folder: &Path, hosts: usize, settle: Duration) {
    let config_of = |host| config_in(folder, host);
    let tally = Rc::new(Tally::new(TIMED));
    for host in 0..hosts {
        tokio::task::spawn_local(live(host, config_of(host), Rc::clone(&tally)));
    }
    sleep(settle).await;

    // A client of its own, as each host has.
    let api = ConfigMaps::new(config_of(hosts).kubernetes);
    let mut object = ConfigMap::default();
    object.metadata.name = Some("bench".to_owned());
    let write = async || {
        object.metadata.managed_fields = None;
        object.data = Some([("time".to_owned(), jiff::Timestamp::now().to_string())].into());
        object = api.swap("rebootd", &object).await.unwrap().unwrap();
    };
    println!("{hosts} hosts ask at once");
    tally.time_hand_offs(write).await;
    let served = tally.served.take();
    let distinct = served.iter().collect::<BTreeSet<_>>().len();
    println!(
        "  {} turns went to {distinct} hosts, each of which asked again at once",
        served.len()
    );
    await_measurement().await;
}

/// The lab acts on the line that this prints, and then ends this process.
pub async fn await_measurement() {
    println!("measure the load");
    std::future::pending::<()>().await;
}
