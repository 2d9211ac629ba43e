//! Cordons a Node, and later undoes exactly what rebootd did to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::Token;
use super::node::Node;

/// Says what rebootd changed. It is written in the same patch as the changes.
pub const CLAIM: &str = "rebootd/claim";
/// Lets an administrator take over a cordon that rebootd set.
pub const KEEP_CORDON: &str = "rebootd/keep-cordon";
/// Set to "true" while draining, as an empty node looks like one to remove.
pub const AUTOSCALER_MARKS: [&str; 2] =
    ["cluster-autoscaler.kubernetes.io/scale-down-disabled", "karpenter.sh/do-not-disrupt"];

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Claim {
    pub token: Token,
    cordon: bool,
    /// The earlier value of each annotation that rebootd set.
    restore: BTreeMap<String, Option<String>>,
}

impl Claim {
    /// A claim that cannot be read claims nothing, so nothing is undone on its word.
    pub fn on(node: &Node) -> Option<Self> {
        serde_json::from_str(node.annotations.get(CLAIM)?).ok()
    }

    fn owns_cordon(&self, node: &Node) -> bool {
        self.cordon && node.cordoned && !node.cordoned_by_other
    }
}

/// One atomic change, which applies only to the version of the Node that was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    pub version: String,
    pub cordoned: Option<bool>,
    /// `None` removes an annotation.
    pub annotations: BTreeMap<String, Option<String>>,
}

impl Patch {
    fn claiming(node: &Node, claim: &Claim) -> Self {
        let annotations = [(CLAIM.to_owned(), serde_json::to_string(claim).ok())].into();
        Self { version: node.version.clone(), cordoned: None, annotations }
    }
}

pub fn cordon(node: &Node, token: &Token) -> Patch {
    // An earlier claim is this patch with its reply lost, or a reboot whose state was lost.
    let mut claim = Claim::on(node).unwrap_or_default();
    claim.token = token.clone();
    claim.cordon = !node.cordoned || claim.owns_cordon(node);
    let unmarked: Vec<_> = AUTOSCALER_MARKS.into_iter().filter(|key| !is_true(node, key)).collect();
    for key in &unmarked {
        claim.restore.insert((*key).to_owned(), node.annotations.get(*key).cloned());
    }

    let mut patch = Patch::claiming(node, &claim);
    patch.cordoned = (!node.cordoned).then_some(true);
    let marks = unmarked.into_iter().map(|key| (key.to_owned(), Some("true".to_owned())));
    patch.annotations.extend(marks);
    patch
}

/// Leaves the marks, as a node that is still empty would be removed with its slot held.
pub fn uncordon(node: &Node, token: &Token) -> Patch {
    // With no claim this writes an empty one. A cordon that timed out may still land, and only a change fences it.
    let claim = Claim::on(node).unwrap_or_default();
    let kept = node.annotations.get(KEEP_CORDON).is_some_and(|value| !value.eq_ignore_ascii_case("false"));
    let cordoned = (claim.owns_cordon(node) && !kept).then_some(false);
    Patch { cordoned, ..Patch::claiming(node, &Claim { token: token.clone(), cordon: false, ..claim }) }
}

/// Restores the marks that still have rebootd's value, and drops the claim.
pub fn unmark(node: &Node) -> Patch {
    let mut annotations = Claim::on(node).unwrap_or_default().restore;
    annotations.retain(|key, _| is_true(node, key));
    annotations.insert(CLAIM.to_owned(), None);
    Patch { version: node.version.clone(), cordoned: None, annotations }
}

fn is_true(node: &Node, key: &str) -> bool {
    node.annotations.get(key).is_some_and(|value| value == "true")
}
