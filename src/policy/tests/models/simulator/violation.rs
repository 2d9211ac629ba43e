//! The promises that a run can break.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    Limit,
    Order,
    ProofOfReturn,
    Ownership,
    FailClosed,
    NoSilentWait,
    Progress,
    Requests,
    Updates,
    StopsHold,
    NoWorse,
    NotStranded,
    TrueRecord,
}

#[derive(Debug)]
pub struct Violation {
    pub promise: Promise,
    #[expect(dead_code, reason = "it is read through Debug")]
    what: String,
}

impl Promise {
    pub fn demands(self, holds: bool, what: &str) -> Result<(), Violation> {
        if holds {
            Ok(())
        } else {
            Err(Violation {
                promise: self,
                what: what.to_owned(),
            })
        }
    }
}
