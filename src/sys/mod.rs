//! The few means that the other modules share.

pub mod clock;
pub mod files;
pub mod text;
pub mod versioned;
