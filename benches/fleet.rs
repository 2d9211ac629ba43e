//! Fills an inventory, and stands in for a fleet that is sent a request or new settings.

use std::path::Path;
use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use policy::fleet::archive::Item;
use policy::fleet::inventory::{HostRecord, MAX_LISTED};
use policy::footprint::{Footprint, Part};
use policy::history::{AttemptOutcome, Entry};
use policy::ids::HostName;
use policy::lifecycle::HostStatus;
use policy::lock::{Limit, Resource};
use policy::phase::Phase;
use rebootd::internals::config::{self, Config, Timing};
use rebootd::internals::fleet::{Comparison, Fleet, RecordWriter, host_key};
use rebootd::internals::lock::{Clients, LockMemory};
use rebootd::internals::sys::clock;
use rebootd::internals::sys::digest::sha256;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::hosts::{report_and_listen, report_step, start};
use super::kubernetes::TIME_BETWEEN_STARTS;

const WEEK: Duration = Duration::from_hours(7 * 24);

/// Writes the records of idle hosts, each with as many past reboots as a record keeps.
pub async fn write_records(file: &Path, hosts: usize) {
    let config = config::load(Some(file)).unwrap();
    let fleet = Fleet::open(&config, &Clients::new(&config)).unwrap();
    let write = async |number| {
        let memory = LockMemory::default();
        RecordWriter::default()
            .write(&fleet, &memory, full_record(number))
            .await
            .unwrap();
    };
    stream::iter(0..hosts).for_each_concurrent(16, write).await;
}

/// Writes the records of hosts that wait for their window, and a year of their weekly reboots.
pub async fn write_year(file: &Path, hosts: usize) {
    let mut config = config::load(Some(file)).unwrap();
    config.schedule.deadline = Some(WEEK);
    let fleet = Fleet::open(&config, &Clients::new(&config)).unwrap();
    let timing = Timing::of(&config).to_text();
    let waiting = |number: usize| {
        let mut record = full_record(number);
        record.status.phase = Phase::Pending;
        record.status.reboot_required = true;
        record.status.needed_since = Some(Timestamp::now());
        record.settings.percent = "10%".parse::<Limit>().unwrap().percent();
        record.settings.timing.clone_from(&timing);
        // Ten workloads of 3 to 30 replicas, of which every third cannot move.
        let part = |kind: usize| Part {
            can_move: !kind.is_multiple_of(3),
            ..Part::whole(Resource::new(
                "Deployment",
                &format!("team-{kind}/app-{}", (number + kind) / (3 * kind)),
            ))
        };
        record.footprint = Some(Footprint::new((1..=10).map(part).collect(), None));
        record
    };
    let write = async |number| {
        let (writer, memory) = (RecordWriter::default(), LockMemory::default());
        writer
            .write(&fleet, &memory, waiting(number))
            .await
            .unwrap();
    };
    stream::iter(0..hosts).for_each_concurrent(16, write).await;
    for weeks_ago in (1..=52).rev() {
        let then = || Timestamp::now() - WEEK * weeks_ago + Duration::from_hours(24);
        let item = |number| {
            Item::attempt(
                &name_of(number),
                &"default".into(),
                reboot(number, weeks_ago),
            )
        };
        fleet
            .archive_by_clock((0..hosts).map(item), then)
            .await
            .unwrap();
    }
}

fn name_of(number: usize) -> HostName {
    format!("node-{number}.example.com").into()
}

fn reboot(number: usize, weeks_ago: u32) -> Entry {
    let phases = [
        Phase::Preparing,
        Phase::Draining,
        Phase::Detaching,
        Phase::Rebooting,
        Phase::Verifying,
    ];
    let needed = Timestamp::now() - WEEK * weeks_ago;
    let down = needed + Duration::from_secs(36_000 + number as u64);
    Entry {
        run: sha256(&format!("{number} {weeks_ago}"))[32..].into(),
        cause: "update_engine".to_owned(),
        began: down - Duration::from_mins(2),
        needed: Some(needed),
        deadline: Some(needed + WEEK),
        down: Some(down),
        back: Some(down + Duration::from_mins(3)),
        outcome: AttemptOutcome::Rebooted,
        kernel_before: Some(format!("6.6.{}-flatcar", 110 - weeks_ago)),
        kernel_after: Some(format!("6.6.{}-flatcar", 111 - weeks_ago)),
        from_version: Some("4081.3.5".to_owned()),
        to_version: Some("4081.3.6".to_owned()),
        seconds: phases.map(|phase| (phase, 60.345)).into(),
        ..Entry::default()
    }
}

fn full_record(number: usize) -> HostRecord {
    let digest = sha256(&number.to_string());
    let (id, name) = (digest[..32].into(), name_of(number));
    let weeks = (1..=MAX_LISTED.try_into().unwrap()).rev();
    HostRecord {
        status: HostStatus {
            reason: "no reboot needed".to_owned(),
            os_version: Some("4081.3.6".to_owned()),
            ..HostStatus::default()
        },
        key: host_key(&id, &name),
        id,
        name,
        group: "default".into(),
        kernel: "6.6.110-flatcar".to_owned(),
        boot: digest[28..].into(),
        booted: Timestamp::now(),
        updated: Timestamp::now(),
        attempts: weeks.map(|it| reboot(number, it)).collect(),
        ..HostRecord::default()
    }
}

/// Until the inventory lists this many hosts.
pub async fn await_records(config: &Config, hosts: usize) {
    let fleet = Fleet::open(config, &Clients::new(config)).unwrap();
    let listed = async || fleet.inventory(None).await.map_or(0, |it| it.hosts.len());
    while listed().await < hosts {
        sleep(Duration::from_secs(1)).await;
    }
}

/// The lab acts on each line that this prints.
pub async fn await_request(file: &Path, hosts: usize) {
    let config = config::load(Some(file)).unwrap();
    let knowing: Vec<_> = (0..hosts)
        .map(|number| {
            let (knows, knowing) = oneshot::channel();
            tokio::task::spawn_local(listen(number, config.clone(), knows));
            knowing
        })
        .collect();
    await_records(&config, hosts).await;
    sleep(Duration::from_secs(5)).await;
    println!("ready");
    join_all(knowing).await.into_iter().for_each(Result::unwrap);
    println!("each knows");
    std::future::pending::<()>().await;
}

/// It accepts the request and says so in its record, but goes no further, as if its window were
/// closed.
async fn listen(number: usize, config: Config, knows: oneshot::Sender<()>) {
    let (context, mut host) = start(number, 0, &config, None);
    let mut reporting = report_and_listen(&context);
    let mut knows = Some(knows);
    loop {
        report_step(&context, &mut host);
        let is_asked = !context.snapshot().requests.pending.is_empty();
        if let Some(knows) = knows.take_if(|_| is_asked) {
            knows.send(()).unwrap();
        }
        host.step(reporting.next().await, clock::now());
    }
}

/// Each host reads and loads the new settings as the daemon does. Having no disk, it then adopts nothing.
pub async fn await_settings(file: &Path, hosts: usize) {
    let config = config::load(Some(file)).unwrap();
    let follow = |number: usize| {
        // Hosts that name one file would share a connection, which cannot carry all their watches.
        let mut config = config.clone();
        if let Some(shared) = &mut config.kubernetes.lock_kubeconfig {
            let own = shared.with_extension(number.to_string());
            std::fs::hard_link(&shared, &own).unwrap();
            *shared = own;
        }
        let (context, mut host) = start(number, 0, &config, None);
        let mut comparisons = context.fleet_settings.subscribe();
        tokio::task::spawn_local(async move {
            let mut reporting = report_and_listen(&context);
            loop {
                report_step(&context, &mut host);
                host.step(reporting.next().await, clock::now());
            }
        });
        async move {
            comparisons
                .wait_for(|it| matches!(it, Some(Comparison::Changed(_))))
                .await
                .map(drop)
                .unwrap();
        }
    };
    let mut knowing = Vec::new();
    for number in 0..hosts {
        knowing.push(follow(number));
        sleep(TIME_BETWEEN_STARTS).await;
    }
    await_records(&config, hosts).await;
    sleep(Duration::from_secs(5)).await;
    println!("ready");
    join_all(knowing).await;
    println!("each knows");
    std::future::pending::<()>().await;
}
