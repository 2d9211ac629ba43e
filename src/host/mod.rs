//! The machine itself: its identity, its triggers, systemd and logind.

mod bus;
pub mod identity;
pub mod manager;
pub mod reboot;
pub mod sentinels;
pub mod systemd;
pub mod update_engine;
