//! Random delays, which keep the hosts of a fleet from acting in step, and random IDs.

use std::ops::Range;
use std::time::Duration;

pub fn delay(range: Range<Duration>) -> Duration {
    range.start
        + range
            .end
            .saturating_sub(range.start)
            .mul_f64(fastrand::f64())
}

pub fn id() -> std::io::Result<String> {
    let mut bytes = [0; 6];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}
