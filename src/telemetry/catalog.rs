//! The level, name and MESSAGE_ID of each event. People filter on them, so none may change.

#[allow(clippy::enum_glob_use, reason = "the table names every variant")]
use policy::lifecycle::EventKind::{self, *};
use tracing::Level;

/// The variant's name in kebab case, such as `drain-timed-out`. So no variant may be renamed.
pub fn name(kind: EventKind) -> String {
    let mut name = String::new();
    for letter in format!("{kind:?}").chars() {
        if letter.is_ascii_uppercase() && !name.is_empty() {
            name.push('-');
        }
        name.push(letter.to_ascii_lowercase());
    }
    name
}

pub fn level_and_id(kind: EventKind) -> (Level, &'static str) {
    match kind {
        Started => (Level::INFO, "c960a39312e1413b9b85cffab5db976e"),
        Reloaded => (Level::INFO, "7dfbb94b46b94159b08f737f9a738d02"),
        BadConfig => (Level::ERROR, "3999e41363c54216b8024ef7a9661d3c"),
        BadState => (Level::ERROR, "70f0a96e51ce44fb84a0cc0fb1ee53c1"),
        Waiting => (Level::INFO, "dc58a996c9574fa991dfaec5ea62e139"),
        Triggered => (Level::INFO, "f4f0cf0ed0d341f68ffdc2670ac57ccb"),
        Acquired => (Level::INFO, "8cf9ab1f72a1430692ceb1ae7697f177"),
        Cordoned => (Level::INFO, "71e20ff8c56c4ebc91a5ff57a04c9624"),
        Scaled => (Level::INFO, "00542e5bf00e426fbc5f9b0d4638dcf4"),
        Drained => (Level::INFO, "f8b61b54ed774b1dba69fae8d2b61683"),
        DrainTimedOut => (Level::WARN, "c492a19ccb91433aa4935212c847bf27"),
        Rebooting => (Level::INFO, "77b5b17ea148403189dab23c81d8dc7b"),
        StillUp => (Level::ERROR, "fb27e75eef214b9685f45bc16cee75f1"),
        Booted => (Level::INFO, "2e2233be2fe04da586a53e543482ebbb"),
        Uncordoned => (Level::INFO, "cbba5fb0994a42f58ec4d8e6fc70c7e7"),
        Finished => (Level::INFO, "79d9d18264584c0c852ff728c9511a7b"),
        Aborting => (Level::WARN, "696566f5fed94bd19a8d4017bf80f891"),
        Aborted => (Level::WARN, "669c3cbd08454d4fa8479094e63e8e0d"),
        Parked => (Level::ERROR, "f334b7f125294922b6c31aed1d8f5580"),
        Retrying => (Level::WARN, "7d30dcb71de6428b94c8da10d022a6f1"),
        SlotAdopted => (Level::WARN, "2993a2de27a245ffb14b96d04a471a63"),
        SlotUnknown => (Level::WARN, "f6af8342c165413da6aec3765c051838"),
        SlotLost => (Level::WARN, "36277cdf6a684749824ae55b175baead"),
        Commanded => (Level::INFO, "275a632b1ba947d89d48b3e1a3672ea1"),
        Detached => (Level::INFO, "ce1fd627f9bf4e8bbfc2cf7523553c54"),
        VolumesTimedOut => (Level::WARN, "49bccff384734fb09a5afcff666544be"),
        Teardown => (Level::INFO, "2e313e8953824e98ab1659bbaa2c013b"),
        StorageReleased => (Level::INFO, "2ffa1f45d60e4e42909c162b99e91684"),
        StorageNotReleased => (Level::ERROR, "996de6bb3fca4b9eaadd89720e61af18"),
        ScopesUnordered => (Level::WARN, "831ca485c2784ca693b932651f9b311c"),
        GatesWaived => (Level::WARN, "51f116a1440643dcae68bf96e582495c"),
        HookOutput => (Level::INFO, "79719c00a44840239510012b07eda7e1"),
        HookFailed => (Level::WARN, "13977f00be3b44b18f92fb93cc6c0117"),
        Halted => (Level::ERROR, "771e84965520490a8356e8e39a0b9575"),
        WorkloadsTimedOut => (Level::WARN, "37cac34f01874cbfbd4b619c0faf88d5"),
        Caveat => (Level::WARN, "5ed1ff64fec2487c91e61925b0afe5e2"),
        Stuck => (Level::ERROR, "3328605ef14b405ab78f1923909fb262"),
        OptionalStepRefused => (Level::WARN, "3574b97875a046baaba5ff06b9ff97ab"),
        Maintenance => (Level::INFO, "5b0c1f6e8d3a4c27a1e94f72b6d08c53"),
        UpdateNotBooted => (Level::WARN, "8e41d7c05b6a4f93a2c7e019d4b35f68"),
        Overridden => (Level::WARN, "e34a4695736244bfb6ad3ed268afd3a5"),
        Expired => (Level::INFO, "d46e25c4a0074cd5886d49c06f39545d"),
        Deadline => (Level::WARN, "7c1d9e52a84b4f0e9b63d2f5c07a41e8"),
        GaveWay => (Level::INFO, "a17169bfcfbe4ba6bc0d23ac99c79fbb"),
        Rehearsed => (Level::INFO, "ba34251af6ec42c5ae0f7916b3a1c6f8"),
        AllClear => (Level::INFO, "4a35475a9eb740628ac0776c4089a10a"),
        GroupNews => (Level::INFO, "5510f6f0620c44fc94d50dfb079abbf0"),
        WindowClosed => (Level::WARN, "9897d6e50d69410793000099c47f0388"),
        Postponed => (Level::WARN, "c91c9dc74da841bfac3838fb2f904c48"),
        Repaired => (Level::WARN, "f19943aa7bac47a9baac3b4f0d1fa085"),
        LockDataLost => (Level::ERROR, "331592c0f7cc4cc793ea00fb451948ea"),
        SlotReclaimed => (Level::WARN, "37f0c9b85d3542c08f6cc84bda382214"),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fmt::Write;

    use super::*;

    const HEADING: &str = "\
| `REBOOTD_EVENT` | Level | Meaning | `MESSAGE_ID` |
|---|---|---|---|
";

    #[test]
    fn generated_list_of_events_is_current() {
        let schema = schemars::schema_for!(EventKind).to_value();
        let mut table = HEADING.to_owned();
        let mut seen = BTreeSet::new();
        for variant in schema["oneOf"].as_array().unwrap() {
            let kind = serde_json::from_value(variant["const"].clone()).unwrap();
            let (name, (level, id)) = (name(kind), level_and_id(kind));
            let is_unique = seen.insert(name.clone()) && seen.insert(id.to_owned());
            assert!(is_unique, "{name} is not unique");
            let level = level.as_str().to_lowercase();
            let meaning = variant["description"].as_str().unwrap();
            writeln!(table, "| `{name}` | {level} | {meaning} | `{id}` |").unwrap();
        }
        crate::generated::assert_is_current("docs/monitoring.md", |page| {
            let (before, _) = page.split_once("| `REBOOTD_EVENT` |").unwrap();
            format!("{before}{table}")
        });
    }
}
