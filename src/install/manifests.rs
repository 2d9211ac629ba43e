//! Generates the Kubernetes objects that the lock needs: a namespace that every node may write, and
//! one for operators' requests that nodes may only read.

use std::io;

use serde_json::{Value, json};

use super::provision::yaml;
use crate::config::requests_namespace;

const RBAC: &str = "rbac.authorization.k8s.io";

pub fn for_lock(namespace: &str) -> io::Result<String> {
    // Groups and hosts come and go, and RBAC cannot limit `create` by name, so each rule covers
    // every ConfigMap of its namespace.
    let objects = [
        for_nodes(
            namespace,
            "rebootd-lock",
            &["get", "list", "watch", "create", "update"],
        ),
        for_nodes(
            &requests_namespace(namespace),
            "rebootd-requests",
            &["get", "list", "watch"],
        ),
    ];
    let documents: io::Result<Vec<_>> = objects.iter().flatten().map(yaml).collect();
    Ok(documents?.join("\n---\n"))
}

fn for_nodes(namespace: &str, role: &str, verbs: &[&str]) -> [Value; 3] {
    let version = format!("{RBAC}/v1");
    let metadata = json!({"name": role, "namespace": namespace});
    [
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
        json!({
            "apiVersion": version,
            "kind": "Role",
            "metadata": metadata,
            "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}],
        }),
        json!({
            "apiVersion": version,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": role},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}],
        }),
    ]
}
