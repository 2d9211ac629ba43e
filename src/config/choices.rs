//! Values that are one word from a list.

use anyhow::anyhow;
use toml::Value;
use toml::de::DeValue;

use super::settings::Strategy;
use super::values::{Setting, nearest, text};
use super::{OnFailure, WebhookFormat};
use crate::policy::drain::{Stuck, Unmanaged};
use crate::policy::hooks::HookPoint;
use crate::policy::lifecycle::{OnTimeout, OnVolumeTimeout};
use crate::policy::lock::Backend;

fn choose<T: Copy>(value: &DeValue<'_>, choices: &[(&str, T)]) -> anyhow::Result<T> {
    let typed = text(value)?;
    let word = typed.trim().to_lowercase().replace('_', "-");
    let words = || choices.iter().map(|(word, _)| *word);
    let chosen = choices.iter().find(|choice| choice.0 == word);
    chosen.map(|choice| choice.1).ok_or_else(|| {
        let hint = nearest(&word, words()).unwrap_or_default();
        anyhow!(
            "cannot be {typed:?}; did you mean {hint:?}? The choices are: {}",
            words().collect::<Vec<_>>().join(", ")
        )
    })
}

macro_rules! choices {
    ($($name:ty { $($word:literal => $variant:ident),* })*) => {$(
        impl Setting for $name {
            fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
                choose(value, &[$(($word, Self::$variant)),*])
            }

            fn show(&self) -> Option<Value> {
                Some(match self { $(Self::$variant => $word),* }.into())
            }
        }
    )*};
}

choices! {
    Strategy { "etcd-lock" => EtcdLock, "fleet-lock" => FleetLock, "reboot" => Reboot, "off" => Off }
    OnTimeout { "abort" => Abort, "wait" => Wait, "delete" => Delete, "reboot" => Reboot }
    OnVolumeTimeout { "abort" => Abort, "reboot" => Reboot }
    Unmanaged { "evict" => Evict, "leave" => Leave, "block" => Block }
    Stuck { "wait" => Wait, "ignore" => Ignore }
    WebhookFormat { "json" => Json, "slack" => Slack }
    OnFailure { "abort" => Abort, "ignore" => Ignore }
    HookPoint {
        "before-drain" => BeforeDrain, "after-drain" => AfterDrain, "before-reboot" => BeforeReboot,
        "after-reboot" => AfterReboot, "after-uncordon" => AfterUncordon, "on-abort" => OnAbort
    }
}

/// `etcd.api`, for which FleetLock is no choice.
impl Setting for Backend {
    fn read(value: &DeValue<'_>) -> anyhow::Result<Self> {
        choose(value, &APIS)
    }

    fn show(&self) -> Option<Value> {
        APIS.iter().find(|(_, api)| api == self).map(|(word, _)| (*word).into())
    }
}

const APIS: [(&str, Backend); 3] = [("v3", Backend::V3), ("v2", Backend::V2), ("both", Backend::Both)];
