//! Reads the manual's code blocks, and runs its commands as on an administrator's workstation.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Command;

use crate::lab::cached;
use crate::{Kubernetes, Lab, built, run, shipped};

/// The part of a Markdown page from `## heading` to the next such heading.
#[track_caller]
pub fn section<'a>(page: &'a str, heading: &str) -> &'a str {
    let mut sections = page.split("\n## ");
    sections.find(|it| it.starts_with(heading)).expect(heading)
}

/// The code blocks of a Markdown page that are in `language`.
pub fn code_blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let blocks = page.split("```").skip(1).step_by(2);
    blocks
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .collect()
}

/// The `sh` blocks of a Markdown page, each as a script that stops at its first failure.
pub fn shell_blocks(page: &str) -> Vec<String> {
    let blocks = code_blocks(page, "sh").into_iter();
    blocks.map(|block| format!("set -e\n{block}")).collect()
}

/// The manual's commands that add etcd's users ask for each password. This gives each the password `secret`.
pub fn with_passwords(script: &str) -> String {
    let users = ["root", "rebootd", "operator"].iter();
    users.fold(script.to_owned(), |script, user| {
        script.replace(&format!("add {user} "), &format!("add {user}:secret "))
    })
}

/// A folder with the binary and the chart, and a shell in which kubectl and Helm administer a cluster.
pub struct Workstation {
    folder: PathBuf,
    kubeconfig: PathBuf,
}

impl Workstation {
    /// `rebootd` is the script that this word runs.
    pub fn new(lab: &Lab, cluster: &Kubernetes, rebootd: &str) -> Self {
        let script = lab.write("workstation/bin/rebootd", &format!("#!/bin/sh\n{rebootd}"));
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        let folder = lab.path("workstation");
        for (program, name) in [
            (built("rebootd"), "rebootd"),
            (built("rebootd"), "bin/kubectl-rebootd"),
            (cached("bin/kubectl"), "bin/kubectl"),
            (cached("bin/helm"), "bin/helm"),
            (shipped("conf"), "conf"),
        ] {
            symlink(program, folder.join(name)).unwrap();
        }
        let workstation = Self {
            folder,
            kubeconfig: cluster.admin.clone(),
        };
        let chart = shipped("packaging/helm/rebootd");
        workstation.run(&format!(
            "helm package --destination=dist {}",
            chart.display()
        ));
        workstation
    }

    /// The script must succeed. Returns what it printed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        let mut command = Command::new("timeout");
        command
            .args(["10m", "bash", "-o", "pipefail", "-c", script])
            .current_dir(&self.folder)
            .env("HOME", &self.folder)
            .env("KUBECONFIG", &self.kubeconfig)
            .env(
                "PATH",
                format!("{}/bin:/usr/bin:/bin", self.folder.display()),
            );
        run(&mut command).ok()
    }
}
