//! Every later version must open each sample whole.

use serde_json::Value;

use crate::testing::samples::SAMPLES;

/// A later version may add fields.
fn is_within(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => old
            .iter()
            .all(|(key, it)| new.get(key).is_some_and(|new| is_within(it, new))),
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
        assert!(
            is_within(&serde_json::from_str(sample).unwrap(), &reopened),
            "{sample} became {reopened:#}"
        );
    }
}
