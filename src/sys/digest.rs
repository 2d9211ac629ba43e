//! Hashes, in hexadecimal.

pub fn sha256(text: &str) -> String {
    hex(&openssl::sha::sha256(text.as_bytes()))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
