//! Hashes, in hexadecimal.

use sha2::{Digest, Sha256};

pub fn sha256(text: &str) -> String {
    hex(&Sha256::digest(text))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
