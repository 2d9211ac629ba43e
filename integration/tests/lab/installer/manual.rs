//! Follows the manual's page on Helm.

use lab::{
    Host, Kubernetes, Lab, Web, Workstation, code_blocks, eventually, section, shell_blocks,
};

use super::installed_node;

const PAGE: &str = include_str!("../../../../docs/helm.md");

#[test]
fn the_chart_is_installed_given_a_webhook_and_removed() {
    let [_push, install, add_webhook, uninstall, delete_the_rest] = &shell_blocks(PAGE)[..] else {
        panic!("the page has other blocks")
    };
    let of_the_readme = code_blocks(include_str!("../../../../README.md"), "sh");
    assert!(of_the_readme.iter().all(|block| install.contains(block)));

    let lab = Lab::start();
    let cluster = Kubernetes::start_bare(&lab);
    let workstation = Workstation::new(&lab, &cluster, "exec kubectl rebootd \"$@\"");
    workstation.run(install);
    let slack = Web::start(&lab, 200);
    workstation.run(&format!("URL={}\n{add_webhook}", slack.url));
    let host = installed_node(&lab, &cluster, "node-1");
    host.run("/usr/local/bin/rebootd check --notify").ok();
    assert_eq!(slack.bodies().len(), 1);
    let is_listed = || workstation.run("rebootd hosts --json").contains("node-1");
    eventually("the host is listed", is_listed);

    workstation.run(uninstall);
    host.kill_installer_pod();
    eventually("the host has left", || !is_listed());
    workstation.run(delete_the_rest);
    assert!(
        !workstation
            .run("kubectl get clusterroles,validatingadmissionpolicies")
            .contains("rebootd")
    );
}

#[test]
#[ignore = "it needs a root file system of its own"]
fn the_image_is_pushed_to_a_registry() {
    let lab = Lab::start();
    let host = Host::with_registry(&lab, "registry.example.com").booted();
    std::fs::create_dir(host.path("/dist")).unwrap();
    lab::installer::build_image(&host.path("/dist/rebootd-0.2.0-image.tar"));
    host.run(&shell_blocks(section(PAGE, "Push the image"))[0])
        .ok();
    host.run("skopeo inspect --config docker://registry.example.com/rebootd:0.2.0")
        .says(&["/rebootd"]);
}
