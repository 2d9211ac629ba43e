//! Generates the Kubernetes objects that the lock needs: a namespace, and a role in it for every
//! node.

use std::io;

use serde_json::json;

use super::provision::yaml;

const RBAC: &str = "rbac.authorization.k8s.io";
const ROLE: &str = "rebootd-lock";

pub fn for_lock(namespace: &str) -> io::Result<String> {
    let version = format!("{RBAC}/v1");
    let metadata = json!({"name": ROLE, "namespace": namespace});
    // Groups come and go, and RBAC cannot limit `create` by name, so the rule covers every ConfigMap.
    let verbs = ["get", "list", "watch", "create", "update"];
    let objects = [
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
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": ROLE},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:nodes"}],
        }),
    ];
    let documents: io::Result<Vec<_>> = objects.iter().map(yaml).collect();
    Ok(documents?.join("\n---\n"))
}
