//! The machine itself: its identity, its triggers, systemd and logind.

mod bus;
pub mod coordinator;
pub mod identity;
pub mod logind;
pub mod manager;
pub mod reboot;
pub mod sentinels;
pub mod systemd;
pub mod units;
pub mod update_engine;
