//! All hosts ask at once. Some hand-offs are timed, etcd is restarted, and then every host must get
//! its turn, in order.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use etcd_client::{Client, GetOptions, SortOrder, SortTarget};
use rebootd::internals::config::Config;
use rebootd::internals::sys::http::{Request, Url};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::hosts::{DOWNTIME, Tally, live, quantile};

const TIMED: usize = 500;
const POLL: Duration = Duration::from_millis(100);
const QUEUE: &str = "/rebootd/groups/default/queue/";

pub async fn run(endpoint: &str, hosts: usize, racks: usize) {
    let mut config = Config::default();
    config.etcd.endpoints = vec![endpoint.parse().unwrap()];
    config.health.settle = Duration::ZERO;
    config.fleet.accept_requests = rebootd::internals::config::Switch::On;
    let mut etcd = Client::connect([endpoint], None).await.unwrap();
    let tally = Rc::new(Tally::new(TIMED));

    let began = Instant::now();
    let start = |host: usize| {
        let mut config = config.clone();
        config.lock.domain = host.checked_rem(racks).map(|rack| rack.to_string().into());
        tokio::task::spawn_local(live(host, config, Rc::clone(&tally)))
    };
    let lives = (0..hosts).map(start).collect();
    let counting = GetOptions::new().with_prefix().with_count_only();
    while etcd
        .get(QUEUE, Some(counting.clone()))
        .await
        .map_or(0, |it| it.count())
        + 1
        < (hosts as u64).cast_signed()
    {
        sleep(POLL).await;
    }
    println!(
        "{hosts} hosts in {racks} racks ask at once, and are all queued after {:.1?}",
        began.elapsed()
    );
    sleep(Duration::from_secs(5)).await;

    let requests_before = requests(endpoint).await;
    let write = async || drop(etcd.put("/bench", "", None).await.unwrap());
    let writes = tally.time_hand_offs(write).await;
    let of_hosts = requests(endpoint).await - requests_before - writes as f64;
    println!("  {:.1} requests a reboot", of_hosts / TIMED as f64);
    // Racks go in batches, and so not in the order of their tickets.
    if racks == 0 {
        restart_etcd(&mut etcd, &tally, lives).await;
    }
}

/// While a host that holds the slot is down.
async fn restart_etcd(etcd: &mut Client, tally: &Tally, lives: Vec<JoinHandle<()>>) {
    sleep(DOWNTIME * 8).await;
    let in_order = GetOptions::new()
        .with_prefix()
        .with_keys_only()
        .with_sort(SortTarget::Key, SortOrder::Descend);
    let tickets = etcd.get(QUEUE, Some(in_order)).await.unwrap().take_kvs();
    // A key ends with the waiter's rank and its token, and the greatest goes first.
    let waiting: Vec<_> = tickets
        .iter()
        .map(|it| it.key_str().unwrap().rsplit('-').next().unwrap())
        .collect();
    let served = tally.order.borrow().len();
    tally.retries.take();
    // The lab acts on this line.
    println!("restart etcd");
    while tally.retries.borrow().is_empty() {
        sleep(POLL).await;
    }
    tally.is_stalled.set(false);
    let began = Instant::now();
    futures::future::join_all(lives)
        .await
        .into_iter()
        .for_each(Result::unwrap);
    let order = tally.order.take().split_off(served);
    let places: BTreeMap<_, _> = waiting.iter().copied().zip(0..).collect();
    let places: Vec<_> = order.iter().map(|token| places.get(&**token)).collect();
    let breaks = places.windows(2).filter(|it| it[0] > it[1]).count();
    let retries = tally.retries.borrow();
    println!(
        "  after a restart of etcd, {} are served in {:.1?}, with {breaks} breaks in their \
         order; they first paused for {:.0?} to {:.0?}",
        waiting.len(),
        began.elapsed(),
        quantile(&retries, 0),
        quantile(&retries, 100),
    );
    assert!(order == waiting, "the waiters were not served in order");
}

/// By etcd's own count, without the renewals of leases.
async fn requests(endpoint: &str) -> f64 {
    let page = format!("{endpoint}/metrics")
        .parse::<Url>()
        .unwrap()
        .send(Request::default())
        .await
        .unwrap()
        .body;
    let counts = |line: &&str| {
        line.starts_with("grpc_server_started_total") && !line.contains("LeaseKeepAlive")
    };
    String::from_utf8_lossy(&page)
        .lines()
        .filter(counts)
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}
