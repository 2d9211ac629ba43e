//! Hashes, in hexadecimal.

use sha2::{Digest, Sha256};

pub fn sha256(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}
