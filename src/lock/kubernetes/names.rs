//! The names and labels of the lock's ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;

use crate::lock::store::Key;
use crate::policy::ids::GroupName;
use crate::policy::selector::is_dns_label;
use crate::sys::digest::sha256;

const KIND_LABEL: &str = "rebootd/kind";
const MAX_STEM_LENGTH: usize = 40;
const HASH_LENGTH: usize = 16;

/// Identifies one ConfigMap in the lock's namespace.
pub struct Name {
    kind: &'static str,
    pub text: String,
}

impl Name {
    pub fn group(group: &GroupName) -> Self {
        Self::of("group", group)
    }

    pub fn progress(group: &GroupName) -> Self {
        Self::of("progress", group)
    }

    pub fn shared(key: &Key) -> Self {
        let kind = match key {
            Key::FleetPause => "pause",
            Key::Claims => "claims",
        };
        Self {
            kind,
            text: kind.to_owned(),
        }
    }

    /// `subject` may be any text. Where the API would refuse it, a hash after a dot keeps it apart
    /// from every other, as no plain subject has a dot.
    fn of(kind: &'static str, subject: &str) -> Self {
        let text = if is_dns_label(subject) {
            format!("{kind}-{subject}")
        } else {
            let letters = subject.chars().filter(char::is_ascii_alphanumeric);
            let stem: String = letters.take(MAX_STEM_LENGTH).collect();
            let stem = format!("{kind}-{}", stem.to_lowercase());
            format!(
                "{}.{}",
                stem.trim_end_matches('-'),
                &sha256(subject)[..HASH_LENGTH]
            )
        };
        Self { kind, text }
    }

    /// Selects every ConfigMap of the same kind.
    pub fn selector(&self) -> String {
        format!("{KIND_LABEL}={}", self.kind)
    }

    /// The ConfigMap to write in place of `stored`, which keeps what others have put on it.
    pub fn draft(&self, stored: Option<ConfigMap>) -> ConfigMap {
        let mut object = stored.unwrap_or_default();
        object.metadata = ObjectMeta {
            name: Some(self.text.clone()),
            managed_fields: None,
            ..object.metadata
        };
        let labels = object.metadata.labels.get_or_insert_default();
        labels.insert(KIND_LABEL.to_owned(), self.kind.to_owned());
        object
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_group_gets_a_valid_name_of_its_own() {
        let long = "x".repeat(300);
        let groups = [
            "workers", "Workers", "a.b", "a/b", "ab", "größe", "日本", "-", &long,
        ];
        let names = groups.map(|group| Name::group(&group.into()).text);
        assert_eq!(names[0], "group-workers");
        assert_eq!(names[2], "group-ab.2e7336dc8eba87ef");
        assert!(
            names.iter().all(|name| name.split('.').all(is_dns_label)),
            "{names:?}"
        );
        assert_eq!(names.iter().collect::<BTreeSet<_>>().len(), groups.len());
    }
}
