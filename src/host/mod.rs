//! Interfaces to the local machine: its identity, systemd, logind and update_engine.

pub mod boot_assessment;
pub mod boot_loader;
mod bus;
pub mod coordinator;
pub mod identity;
pub mod installer;
pub mod logind;
pub mod notify;
pub mod reboot;
pub mod services;
pub mod systemctl;
pub mod unit_hook;
pub mod update_engine;
