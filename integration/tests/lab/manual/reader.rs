//! Someone who follows a page of the manual, block by block, on a cluster of three nodes.

use std::collections::VecDeque;

use lab::{Host, Kubernetes, Lab, Workstation, built, code_blocks, eventually, shell_blocks};

use crate::setups::IN_KUBERNETES;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

/// Fields drop in this order.
pub struct Reader {
    pub hosts: [Host; 3],
    pub cluster: Kubernetes,
    pub lab: Lab,
    workstation: Workstation,
    page: &'static str,
    unread: VecDeque<String>,
}

impl Reader {
    /// The nodes have `./rebootd`, and have not installed it.
    pub fn before_installation(page: &'static str) -> Self {
        let lab = Lab::start();
        let cluster = Kubernetes::start(&lab);
        let hosts = NODES.map(|name| {
            let host = Host::bare(&lab, name);
            lab::copy_program(built("rebootd"), host.path("/rebootd"));
            host.write(
                "/etc/rebootd.toml.d/test.toml",
                "health.settle = '1s'\ntrigger.loop_window = 0",
            );
            host
        });
        Self::start(page, lab, cluster, hosts, "exec ./rebootd \"$@\"")
    }

    /// The fleet that the tutorial leaves. `prepare` gets each host before it boots.
    pub fn after_tutorial(page: &'static str, lab: Lab, prepare: impl Fn(&Host)) -> Self {
        let cluster = Kubernetes::start_with_lock(&lab);
        let hosts = NODES.map(|name| {
            let host = Host::new(&lab, name)
                .configured(&format!("{IN_KUBERNETES}fleet.accept_requests = true"));
            host.write("/etc/rebootd.toml.d/group.toml", "lock.group = 'workers'");
            prepare(&host);
            host
        });
        // The pages say that a workstation may write it so.
        let reader = Self::start(page, lab, cluster, hosts, "exec kubectl rebootd \"$@\"");
        eventually("the inventory lists each host", || {
            let listed = reader.cluster.rebootd(&["hosts"]).stdout;
            NODES.iter().all(|name| listed.contains(name))
        });
        reader
    }

    /// `rebootd` is the script that this word runs on the workstation.
    fn start(
        page: &'static str,
        lab: Lab,
        cluster: Kubernetes,
        hosts: [Host; 3],
        rebootd: &str,
    ) -> Self {
        let workstation = Workstation::new(&lab, &cluster, rebootd);
        let hosts = hosts.map(|host| host.in_cluster(&lab, &cluster).booted());
        for name in NODES {
            cluster.await_schedulable(name);
        }
        Self {
            hosts,
            cluster,
            lab,
            workstation,
            page,
            unread: shell_blocks(page).into(),
        }
    }

    /// Runs the next `sh` block where its first line says, and returns what it printed. It must
    /// succeed.
    #[track_caller]
    pub fn next_block(&mut self) -> String {
        self.next_block_on(&NODES)
    }

    /// The same, where only `nodes` follow the page.
    #[track_caller]
    pub fn next_block_on(&mut self, nodes: &[&str]) -> String {
        let block = self.unread.pop_front().expect("the page has another block");
        let place = block.lines().nth(1).unwrap();
        if place.ends_with("workstation") {
            return self.workstation.run(&block);
        }
        let is_named = |host: &&Host| place.contains("each") || place.contains(&host.name);
        let hosts = self
            .hosts
            .iter()
            .filter(|host| nodes.contains(&&*host.name));
        let printed: Vec<_> = hosts
            .filter(is_named)
            .map(|host| host.run(&block).ok())
            .collect();
        assert!(!printed.is_empty(), "{place}");
        printed.join("\n")
    }

    /// Goes on to another page, once this one has no block left.
    pub fn turn_to(&mut self, page: &'static str) {
        assert_eq!(self.unread.pop_front(), None);
        (self.page, self.unread) = (page, shell_blocks(page).into());
    }

    pub fn toml_block(&self, index: usize) -> &'static str {
        code_blocks(self.page, "toml")[index]
    }

    pub fn reboots(&self) -> [usize; 3] {
        self.hosts.each_ref().map(Host::reboots)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        assert!(
            self.unread.is_empty() || std::thread::panicking(),
            "no test runs {:?}",
            self.unread
        );
    }
}
