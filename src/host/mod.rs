//! The machine itself: its identity, its triggers, systemd and logind.

mod bus;
pub mod coordinator;
pub mod identity;
pub mod logind;
pub mod notify;
pub mod reboot;
pub mod systemctl;
pub mod unit_hook;
pub mod update_engine;
