//! The rights that the features in use need, and what a drain would do now.

use futures::{StreamExt, stream};

use super::Findings;
use crate::cluster::{Error, NodeApi, Right};
use crate::config::Config;
use crate::gates;
use crate::policy::drain::{self, Removal, Unmanaged};
use crate::policy::node::{NodeRef, Owner};

const DRY_RUNS_AT_ONCE: usize = 16;

impl Findings {
    pub(super) async fn kubernetes(&mut self, config: &Config) {
        let checked = match gates::own_node(config) {
            Ok(Some(node)) => self.own_node(config, &node).await,
            Ok(None) => {
                self.ok("kubernetes", "this host has no kubeconfig, so nothing is drained");
                Ok(())
            }
            Err(error) => Err(error),
        };
        if let Err(error) = checked {
            self.fail("kubernetes", error, "run as root, and check kubernetes.kubeconfig, kubernetes.node and the API");
        }
        if let Err(error) = self.gate_rights(config).await {
            self.fail("gates", error, "apply conf/rbac.yaml, and point gates.kubeconfig at its account");
        }
    }

    async fn own_node(&mut self, config: &Config, node: &NodeRef) -> Result<(), Error> {
        let api = NodeApi::connect(node).await?;
        let (_, pods) = tokio::try_join!(api.node(), api.pods())?;
        let own = |verb, resource, namespace| Right { verb, resource, namespace, name: Some(&node.name) };
        let rights = [
            own("patch", "nodes", None),
            own("watch", "nodes", None),
            own("get", "leases.coordination.k8s.io", Some("kube-node-lease")),
            Right { name: None, ..own("create", "events", Some("default")) },
        ];
        if self.has_rights("kubernetes", &api, &rights, "use the kubelet's own kubeconfig, or grant that").await? {
            self.ok("kubernetes", format!("{} may cordon and follow Node {}", node.kubeconfig, node.name));
        }
        if !config.drain.enabled {
            return Ok(());
        }
        let rules = &config.drain.pods;
        let dry_runs = stream::iter(&pods).map(async |pod| match drain::why_it_stays(rules, pod) {
            Some(why) => (pod, Ok(format!("would leave {}: {why}", pod.title()))),
            None if pod.owner == Owner::Nobody && rules.unmanaged == Unmanaged::Block => {
                (pod, Err(("it has no controller".to_owned(), false)))
            }
            None => {
                let answer = api.remove(pod, Removal::DryRun, None).await;
                (
                    pod,
                    answer
                        .map(|()| format!("would evict {}", pod.title()))
                        .map_err(|it| (it.to_string(), it.has_code(403))),
                )
            }
        });
        for (pod, fate) in dry_runs.buffered(DRY_RUNS_AT_ONCE).collect::<Vec<_>>().await {
            match fate {
                Ok(fate) => self.ok("drain", fate),
                Err((why, true)) => {
                    self.fail("drain", why, "use the kubelet's own kubeconfig, or grant create on pods/eviction")
                }
                Err((why, _)) => self.warn(
                    "drain",
                    format!("would be blocked by {}: {why}", pod.title()),
                    "add replicas, loosen its budget or move it; see also drain.unmanaged and drain.on_timeout",
                ),
            }
        }
        Ok(())
    }

    async fn gate_rights(&mut self, config: &Config) -> Result<(), Error> {
        let gates = &config.gates;
        let needs = [
            (gates.max_unavailable.is_some(), "list", "nodes"),
            (config.lock.reclaim_deleted, "get", "nodes"),
            (config.kubernetes.taint, "patch", "nodes"),
            (gates.workloads.enabled, "list", "pods"),
            (gates.workloads.enabled, "get", "deployments.apps"),
            (gates.workloads.enabled, "get", "replicasets.apps"),
            (gates.workloads.enabled, "get", "statefulsets.apps"),
            (
                gates.ceph.rook_namespace.is_some() && gates.ceph.command.0.is_empty(),
                "list",
                "cephclusters.ceph.rook.io",
            ),
        ];
        let right = |(_, verb, resource): (bool, &'static str, &'static str)| {
            let namespace = gates.ceph.rook_namespace.as_deref().filter(|_| resource.starts_with("ceph"));
            Right { verb, resource, namespace, name: None }
        };
        let rights: Vec<_> = needs.into_iter().filter(|(is_needed, ..)| *is_needed).map(right).collect();
        let fix = "apply conf/rbac.yaml, and point gates.kubeconfig at its account";
        if !rights.is_empty() && self.has_rights("gates", &gates::cluster_api(config).await?, &rights, fix).await? {
            self.ok("gates", "their credentials have the rights that they need");
        }
        Ok(())
    }

    async fn has_rights(
        &mut self,
        subject: &'static str,
        api: &NodeApi,
        rights: &[Right<'_>],
        fix: &str,
    ) -> Result<bool, Error> {
        let before = self.0.len();
        for right in rights {
            if !api.may(*right).await? {
                self.fail(subject, format!("may not {} {}", right.verb, right.resource), fix);
            }
        }
        Ok(self.0.len() == before)
    }
}
