//! A sample of each stored format, which every later version must open whole. Add samples, and never edit one.
//!
//! The samples also seed a fuzzer for their parsers. `PROPTEST_CASES=N` runs it for longer.

use proptest::prelude::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::daemon::chronicle::Chronicle;
use crate::daemon::control::Request;
use crate::policy::cordon::Claim;
use crate::policy::ids::Token;
use crate::policy::lifecycle::{Event, Lifecycle, State};
use crate::policy::lock::{self, Claims, Counter, Goal, Holder, Pause, PauseNote, Progress, Record, View};
use crate::policy::time::Uptime;
use crate::sys::versioned;

type Reopen = fn(&[u8]) -> Option<Vec<u8>>;

const SAMPLES: [(&str, Reopen); 11] = [
    (include_str!("v1/state.json"), stored::<State>),
    (include_str!("v1/history.json"), stored::<Chronicle>),
    (include_str!("v1/shutdown.json"), stored::<crate::shutdown::record::Record>),
    (include_str!("v1/record.json"), stored::<Record>),
    (include_str!("v1/pause.json"), stored::<Pause>),
    (include_str!("v1/claims.json"), stored::<Claims>),
    (include_str!("v1/progress.json"), stored::<Progress>),
    (include_str!("v1/pause-note.json"), stored::<PauseNote>),
    (include_str!("v1/node-claim.json"), plain::<Claim>),
    (r#"{"semaphore":0,"max":1,"holders":["a"]}"#, plain::<Counter>),
    (r#"{"command":{"reboot":{"skip_gates":["window"]}}}"#, plain::<Request>),
];

fn stored<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    versioned::encode(&versioned::decode::<T>(bytes).ok()?).ok()
}

fn plain<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<Vec<u8>> {
    serde_json::to_vec(&serde_json::from_slice::<T>(bytes).ok()?).ok()
}

/// A later version may add fields.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, it)| new.get(key).is_some_and(|new| is_within(it, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => old == new,
    }
}

#[test]
fn each_sample_opens_whole() {
    for (sample, reopen) in SAMPLES {
        let reopened = serde_json::from_slice(&reopen(sample.as_bytes()).expect(sample)).unwrap();
        assert!(is_within(&serde_json::from_str(sample).unwrap(), &reopened), "{sample} became {reopened:#}");
    }
}

/// With one value replaced by an odd one, or one stretch of bytes by others.
fn damaged(sample: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let odd = prop::sample::select(vec![
        "null",
        "0",
        "-1",
        "4294967295",
        "18446744073709551615",
        "1e308",
        "\"\"",
        "[]",
        "{}",
        "true",
    ]);
    let values: Vec<_> = sample.match_indices(':').map(|(at, _)| at + 1).collect();
    let replaced = (prop::sample::select(values), odd).prop_map(|(at, odd)| {
        let end = sample[at..].find([',', '}', '\n']).map_or(sample.len(), |length| at + length);
        [&sample[..at], odd, &sample[end..]].concat().into_bytes()
    });
    let spliced =
        (0..sample.len(), 0..8usize, prop::collection::vec(any::<u8>(), 0..4)).prop_map(|(at, length, junk)| {
            [&sample.as_bytes()[..at], &junk, sample.as_bytes().get(at + length..).unwrap_or_default()].concat()
        });
    prop_oneof![3 => replaced, 1 => spliced]
}

proptest! {
    #[test]
    fn what_opens_despite_damage_opens_again_alike((index, bytes) in (0..SAMPLES.len()).prop_flat_map(|it| (Just(it), damaged(SAMPLES[it].0)))) {
        if let Some(once) = SAMPLES[index].1(&bytes) {
            prop_assert_eq!(SAMPLES[index].1(&once), Some(once));
        }
    }

    #[test]
    fn no_state_that_opens_makes_the_lifecycle_panic(bytes in damaged(SAMPLES[0].0), is_new_boot: bool) {
        if let Ok(state) = versioned::decode::<State>(&bytes) {
            let (host, boot) = (state.host.clone(), if is_new_boot { "new".into() } else { state.boot.clone() });
            let mut lifecycle = Lifecycle::resume(Some(state), host, boot, crate::config::Config::default().rules(), 0, Uptime::default());
            lifecycle.step(Event::Timer, lifecycle.wake_at().unwrap_or_default());
            let _ = (lifecycle.task(), lifecycle.watch(), lifecycle.reason());
        }
    }

    #[test]
    fn no_record_that_opens_makes_the_protocol_panic(bytes in damaged(SAMPLES[3].0)) {
        if let Ok(record) = versioned::decode::<Record>(&bytes) {
            let token = record.holders.first().map_or_else(Token::default, |holder| holder.token.clone());
            let view = View { record, place: Some(lock::Place::default()), ..View::default() };
            for (goal, token) in [(Goal::Acquire, Token::default()), (Goal::Commit, token.clone()), (Goal::Release, token)] {
                lock::decide(&goal, &Holder { token, name: "node-1".into(), ..Holder::default() }, std::time::Duration::ZERO, &view);
            }
        }
    }
}
