//! Checks the permissions of the kubelet's credentials, and makes a dry run of a drain.

use futures::{StreamExt, stream};

use super::Findings;
use crate::config::Config;
use crate::kubernetes::{Error, NodeApi, Right};
use crate::policy::drain::{self, Removal, Unmanaged};
use crate::policy::node::{NodeRef, Owner, Pod};
use crate::this_host;

const DRY_RUNS_AT_ONCE: usize = 16;

impl Findings {
    pub(super) async fn kubernetes(&mut self, config: &Config) {
        let checked = match this_host::node(config).await {
            Ok(Some(node)) => self.own_node(config, &node).await,
            Ok(None) => {
                let why = if config.kubernetes.enabled {
                    "this host has no kubeconfig"
                } else {
                    "kubernetes.enabled is false"
                };
                self.ok("kubernetes", format!("{why}, so nothing is drained"));
                Ok(())
            }
            Err(error) => Err(error),
        };
        if let Err(error) = checked {
            self.fail(
                "kubernetes",
                error,
                "run as root, and check kubernetes.kubeconfig, kubernetes.node and the API",
            );
        }
    }

    async fn own_node(&mut self, config: &Config, node: &NodeRef) -> Result<(), Error> {
        let api = NodeApi::connect(node).await?;
        let (_, pods) = tokio::try_join!(api.node(), api.pods())?;
        let own = |verb, resource, namespace| Right {
            verb,
            resource,
            namespace,
            name: Some(&node.name),
        };
        let rights = [
            own("patch", "nodes", None),
            own("watch", "nodes", None),
            own("get", "leases.coordination.k8s.io", Some("kube-node-lease")),
            Right {
                name: None,
                ..own("create", "events", Some("default"))
            },
        ];
        if self
            .has_rights(
                "kubernetes",
                &api,
                &rights,
                "use the kubelet's own kubeconfig, or grant that",
            )
            .await?
        {
            self.ok(
                "kubernetes",
                format!(
                    "{} may cordon and follow Node {}",
                    node.kubeconfig, node.name
                ),
            );
        }
        self.labels(config, &api).await?;
        if !config.drain.enabled {
            return Ok(());
        }
        if let Some(refusal) = api.refusal_of_cordon().await? {
            self.fail(
                "kubernetes",
                format!("cannot cordon: {refusal}"),
                "exempt the kubelet from that policy",
            );
        }
        let rules = &config.drain_rules();
        let dry_runs =
            stream::iter(&pods).map(async |pod| (pod.title(), dry_run(&api, rules, pod).await));
        for (pod, fate) in dry_runs
            .buffered(DRY_RUNS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
        {
            match fate {
                Fate::Stays(why) => self.ok("drain", format!("would leave {pod}: {why}")),
                Fate::Evicted => self.ok("drain", format!("would evict {pod}")),
                Fate::Forbidden(why) => {
                    self.fail(
                        "drain",
                        why,
                        "use the kubelet's own kubeconfig, or grant create on pods/eviction",
                    );
                }
                Fate::Blocks(why) => self.warn(
                    "drain",
                    format!("would be blocked by {pod}: {why}"),
                    "add replicas, loosen its budget or move it; see also drain.unmanaged and \
                     drain.on_timeout",
                ),
            }
        }
        Ok(())
    }

    async fn labels(&mut self, config: &Config, api: &NodeApi) -> Result<(), Error> {
        let fix = "a kubelet may not set most labels under kubernetes.io and k8s.io; use a \
                   domain of your own";
        let mut optional = config.kubernetes.labels_while_out();
        optional.extend(config.kubernetes.labels_after.clone());
        for (key, refusal) in api.refused_labels(&optional).await? {
            self.fail(
                "kubernetes",
                format!("the label {key} would be left out: {refusal}"),
                fix,
            );
        }
        let of_hooks = config
            .hooks
            .iter()
            .filter_map(|hook| Some((hook.label.clone()?, "true".to_owned())))
            .collect();
        for (key, refusal) in api.refused_labels(&of_hooks).await? {
            self.fail(
                "kubernetes",
                format!("the hook with the label {key} would fail: {refusal}"),
                fix,
            );
        }
        Ok(())
    }

    pub(super) async fn has_rights(
        &mut self,
        subject: &'static str,
        api: &NodeApi,
        rights: &[Right<'_>],
        fix: &str,
    ) -> Result<bool, Error> {
        let before = self.0.len();
        for right in rights {
            if !api.may(*right).await? {
                self.fail(
                    subject,
                    format!("may not {} {}", right.verb, right.resource),
                    fix,
                );
            }
        }
        Ok(self.0.len() == before)
    }
}

enum Fate {
    Stays(&'static str),
    Evicted,
    Blocks(String),
    Forbidden(Error),
}

async fn dry_run(api: &NodeApi, rules: &drain::Rules, pod: &Pod) -> Fate {
    if let Some(why) = drain::why_it_stays(rules, pod) {
        return Fate::Stays(why);
    }
    if pod.owner == Owner::Nobody && rules.unmanaged == Unmanaged::Block {
        return Fate::Blocks("it has no controller".to_owned());
    }
    match api.remove(pod, Removal::DryRun, None).await {
        Ok(()) => Fate::Evicted,
        Err(error) if error.has_code(403) => Fate::Forbidden(error),
        Err(error) => Fate::Blocks(error.to_string()),
    }
}
