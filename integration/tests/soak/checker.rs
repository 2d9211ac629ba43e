//! The promises, read from the recorded facts alone. That all ends at rest is the rest of
//! "progress".

use serde_json::{Value, json};

use crate::recorder::{Fact, holders};
use crate::site::{CONTROL_PLANE, LIMIT};

/// What a status says when it names what it waits for, and not only what it is doing.
const CAUSES: [&str; 10] = [
    "stays until",
    "waiting for",
    "behind",
    "is closed",
    "paused",
    "cannot",
    "failed",
    "aborted",
    "no reboot needed",
    "still needed",
];

pub fn violations(history: &[Fact]) -> Vec<String> {
    let mut found = Vec::new();
    let mut record = &Value::Null;
    // Hosts put their slots back then, whatever the limit and the pause.
    let mut is_recovering = false;
    // The facts from before the pause of all groups, while it stands.
    let mut before_pause = None;
    // At most so many hosts have come back healthy.
    let mut healthy = 0;
    let is_triggered = |wanted: &String| {
        history
            .iter()
            .any(|fact| matches!(fact, Fact::Trigger { boot } if boot == wanted))
    };
    for (index, fact) in history.iter().enumerate() {
        let mut demand = |holds: bool, promise: &str| {
            found.extend((!holds).then(|| format!("{promise}: {fact:?}")));
        };
        match fact {
            Fact::Restored(restored) => {
                record = restored;
                is_recovering = true;
            }
            Fact::Recovered => is_recovering = false,
            Fact::PausedAll => before_pause = Some(&history[..index]),
            Fact::Resuming => before_pause = None,
            Fact::Record(next) if is_recovering => (record, healthy) = (next, LIMIT),
            Fact::Record(next) => {
                let limit = record["max"]
                    .as_u64()
                    .map_or(LIMIT, |max| max.try_into().unwrap());
                let is_paused = record["pause"].is_object();
                for slot in holders(next) {
                    let before = holders(record)
                        .iter()
                        .find(|old| old["token"] == slot["token"]);
                    demand(
                        before.is_some() || (holders(record).len() < limit && !is_paused),
                        "limit",
                    );
                    let is_too_wide = rebooting(record).count() > 2 * healthy;
                    let widens = record["max"].is_null() && slot["maintenance"].is_null();
                    demand(before.is_some() || !(widens && is_too_wide), "widening");
                    demand(
                        !is_paused
                            || before.is_some_and(|old| old["committed"] == slot["committed"]),
                        "order",
                    );
                }
                demand(!is_control_plane_out(next), "no worse");
                healthy = healthy_after(healthy, record, next);
                record = next;
            }
            Fact::Call {
                boot,
                gate_open,
                window_open,
                committed,
                drained,
            } => {
                demand(
                    before_pause.is_none_or(|facts| has_committed(facts, boot)),
                    "stops hold",
                );
                demand(*window_open, "order");
                demand(
                    *committed != Some(false) && *drained != Some(false),
                    "order",
                );
                demand(*gate_open, "fail closed");
                // A trigger is raised once a boot, so this also rules out a second reboot for one.
                demand(is_triggered(boot), "progress");
            }
            Fact::Release {
                boot: taken_in,
                was_committed,
                node_shows,
            } => {
                let was_called = history[..index]
                    .iter()
                    .any(|fact| matches!(fact, Fact::Call { boot, .. } if boot == taken_in));
                demand(
                    !(was_called && *was_committed) || node_shows.as_ref() != Some(taken_in),
                    "proof of return",
                );
            }
            Fact::Replicas(ready) => demand(*ready > 0, "no worse"),
            Fact::BarePod(is_left) => demand(*is_left, "no worse"),
            Fact::StartWithBadFiles(has_started) => demand(*has_started, "not stranded"),
            Fact::Maintenance { drained } => demand(*drained, "order"),
            Fact::Cordon(is_there) => demand(*is_there, "ownership"),
            Fact::LongWait(line) => demand(
                CAUSES.iter().any(|cause| line.contains(cause)),
                "no silent wait",
            ),
            Fact::Rest { boot } => demand(!is_still_requested(&history[..index], boot), "requests"),
            Fact::Fault { .. }
            | Fact::ControllersRestarted
            | Fact::Undrained(_)
            | Fact::Trigger { .. }
            | Fact::Request { .. }
            | Fact::Cancel { .. } => {}
        }
    }
    found
}

fn rebooting(record: &Value) -> impl Iterator<Item = &Value> {
    holders(record)
        .iter()
        .filter(|it| it["maintenance"].is_null())
}

/// A slot that goes counts as a healthy host if the group's count of reboots rises with it.
fn healthy_after(healthy: usize, record: &Value, next: &Value) -> usize {
    let reboots = |record: &Value| record["pace"]["reboots"].as_u64().unwrap_or(0);
    healthy + usize::from(reboots(next) > reboots(record))
}

fn is_control_plane_out(record: &Value) -> bool {
    let has_committed = |name: &&str| {
        holders(record)
            .iter()
            .any(|it| it["name"] == *name && it["committed"] == true)
    };
    CONTROL_PLANE.iter().all(has_committed)
}

fn has_committed(history: &[Fact], boot: &str) -> bool {
    let is_committed = |slot: &Value| slot["boot"] == boot && slot["committed"] == true;
    history.iter().any(
        |fact| matches!(fact, Fact::Record(record) if holders(record).iter().any(is_committed)),
    )
}

/// Whether a request in this boot has had no cancel after it.
fn is_still_requested(history: &[Fact], wanted: &String) -> bool {
    let mut requested = None;
    for fact in history {
        match fact {
            Fact::Request { host, boot } if boot == wanted => requested = Some(host),
            Fact::Cancel { host } if requested == Some(host) => requested = None,
            _ => {}
        }
    }
    requested.is_some()
}

/// Adds one false fact for each promise to a history that passed.
pub fn assert_that_it_can_fail(history: &[Fact]) {
    let boot = history
        .iter()
        .find_map(|fact| {
            if let Fact::Call { boot, .. } = fact {
                Some(boot)
            } else {
                None
            }
        })
        .unwrap();
    let call = |boot: &str, gate_open, drained| Fact::Call {
        boot: boot.to_owned(),
        gate_open,
        window_open: true,
        committed: None,
        drained: Some(drained),
    };
    let crowd = |size| {
        Fact::Record(
            json!({"holders": (0..size).map(|token| json!({"token": token})).collect::<Vec<_>>()}),
        )
    };
    let too_wide = violations(&[crowd(1), crowd(2)]);
    assert!(too_wide.iter().any(|it| it.starts_with("widening")));
    for (promise, facts) in [
        ("limit", vec![crowd(LIMIT), crowd(LIMIT + 1)]),
        ("order", vec![call(boot, true, false)]),
        ("fail closed", vec![call(boot, false, true)]),
        ("progress", vec![call("unasked", true, true)]),
        (
            "proof of return",
            vec![Fact::Release {
                boot: boot.clone(),
                was_committed: true,
                node_shows: Some(boot.clone()),
            }],
        ),
        (
            "requests",
            vec![
                Fact::Request {
                    host: "a".to_owned(),
                    boot: "b".to_owned(),
                },
                Fact::Rest {
                    boot: "b".to_owned(),
                },
            ],
        ),
        (
            "stops hold",
            vec![Fact::PausedAll, call("uncommitted", true, true)],
        ),
        ("ownership", vec![Fact::Cordon(false)]),
        ("no worse", vec![Fact::Replicas(0)]),
        ("no worse", vec![Fact::BarePod(false)]),
        (
            "no worse",
            vec![Fact::Record(
                json!({"holders": CONTROL_PLANE.map(|name| json!({"name": name, "committed": true}))}),
            )],
        ),
        ("not stranded", vec![Fact::StartWithBadFiles(false)]),
        (
            "no silent wait",
            vec![Fact::LongWait("queued: asking for a slot".to_owned())],
        ),
    ] {
        assert!(
            violations(&[history, &facts].concat())
                .iter()
                .any(|it| it.starts_with(promise)),
            "{promise}"
        );
    }
}
