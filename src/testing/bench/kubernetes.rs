//! All hosts ask at once for one slot in the Kubernetes API. Some hand-offs are timed, and then the
//! hosts go on waiting while the lab measures the API's load.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::sleep;

use super::hosts::{Tally, live};
use crate::config::{Config, Strategy};
use crate::kubernetes::ConfigMaps;

const TIMED: usize = 200;

/// `folder` has the kubeconfig of each Node. The hosts start `settle` before the first hand-off.
pub async fn run(folder: &Path, hosts: usize, settle: Duration) {
    let config_of = |host: usize| {
        let mut config = Config {
            strategy: Some(Strategy::KubernetesLock),
            ..Config::default()
        };
        config.health.settle = Duration::ZERO;
        config.fleet.accept_requests = true;
        config.kubernetes.node = Some(format!("node-{host}").into());
        config.kubernetes.kubeconfig = Some(folder.join(format!("system:node:node-{host}.conf")));
        config
    };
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
    assert_eq!(tally.most_holding.get(), 1, "the limit was broken");
    let served = tally.served.take();
    let distinct = served.iter().collect::<BTreeSet<_>>().len();
    println!(
        "  {} turns went to {distinct} hosts, each of which asked again at once",
        served.len()
    );
    // The lab acts on this line, and then ends this process.
    println!("measure the load");
    std::future::pending::<()>().await;
}
