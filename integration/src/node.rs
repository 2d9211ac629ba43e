//! Makes a virtual machine a Kubernetes node, with the real kubelet and containerd.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use crate::lab::{cached, shipped};
use crate::process::run;
use crate::{Host, Kubernetes, Lab, Machine, Vm};

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
"#;

const KUBELET_UNIT: &str = "[Unit]\nWants=containerd.service\nAfter=containerd.service \
                            network-online.target\n[Service]\nRestart=always\nExecStartPre=ctr \
                            --namespace k8s.io images import /image.tar\n\
                            ExecStart=/usr/bin/kubelet --kubeconfig=/etc/kubernetes/kubelet.conf \
                            --config=/etc/kubernetes/kubelet.json";

/// These units of the root file system are masked, because they would only slow the boot.
const MASKED: [&str; 6] = [
    "serial-getty@ttyS0.service",
    "getty-static.service",
    "getty@tty1.service",
    "e2scrub_reap.service",
    "nfs-blkmap.service",
    "systemd-hwdb-update.service",
];

impl Host<Vm> {
    /// A virtual machine that is no Kubernetes node. It is still off.
    pub fn virtual_machine(lab: &Lab, name: &str) -> Self {
        Self::with_network(Self::on(lab, name))
    }

    pub(crate) fn with_network(self) -> Self {
        let host = self;
        for unit in &MASKED {
            host.mask(unit);
        }
        host.enable("network.service", &host.machine.network_unit());
        host
    }

    /// `shutdown_grace` turns on the kubelet's graceful shutdown, unless it is "0s".
    pub fn real_node(lab: &Lab, cluster: &Kubernetes, name: &str, shutdown_grace: &str) -> Self {
        Self::virtual_machine(lab, name).with_kubelet(lab, cluster, shutdown_grace)
    }

    /// A node that has no rebootd. It has the installer's image under each of `references`, as if it had
    /// pulled them.
    pub fn real_node_with_image(
        lab: &Lab,
        cluster: &Kubernetes,
        name: &str,
        archive: &Path,
        references: &[String],
    ) -> Self {
        let host = Self::of(Vm::create(lab), name)
            .with_network()
            .with_kubelet(lab, cluster, "0s");
        fs::copy(archive, host.path("/installer.tar")).unwrap();
        let ctr = "ctr --namespace k8s.io images";
        let import = format!(
            "{ctr} import --base-name example.com/archive /installer.tar && {ctr} tag example.com/archive:0 {}",
            references.join(" ")
        );
        let once = format!(
            "[Service]\nExecStartPre=sh -c 'test -e /imported || ({import} && touch /imported)'\n"
        );
        host.write("/etc/systemd/system/kubelet.service.d/image.conf", &once);
        host
    }

    fn with_kubelet(self, lab: &Lab, cluster: &Kubernetes, shutdown_grace: &str) -> Self {
        let host = self;
        cluster
            .kubelet_files(lab, &host.name)
            .iter()
            .for_each(|(file, content)| host.write(file, content));
        let settings = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": "systemd",
            "resolvConf": "",
            "makeIPTablesUtilChains": false,
            "shutdownGracePeriod": shutdown_grace,
        });
        host.write("/etc/kubernetes/kubelet.json", &settings.to_string());
        host.enable(
            "kubelet.service",
            &format!("{KUBELET_UNIT} --node-ip={}\n", host.machine.address),
        );
        crate::copy_program(cached("bin/kubelet"), host.path("/usr/bin/kubelet"));
        host.write("/etc/containerd/config.toml", CONTAINERD);
        // Pods use the host's network, but the Node is not Ready until a CNI plugin is configured.
        host.write(
            "/etc/cni/net.d/lab.conf",
            r#"{"cniVersion": "0.4.0", "name": "lab", "type": "loopback"}"#,
        );

        let driver = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec/lab~storage/storage";
        fs::create_dir_all(host.path(driver).parent().unwrap()).unwrap();
        fs::copy(
            shipped("integration/scripts/volume-driver.sh"),
            host.path(driver),
        )
        .unwrap();
        host.write("/etc/lab-server", &lab.address().to_string());
        host.build_image();
        host
    }

    /// Builds one busybox image, which serves as both the pod sandbox image and the workload image.
    fn build_image(&self) {
        let folder = self.path("/image");
        let build = "mkdir -p layer/bin && cp ../usr/bin/busybox layer/bin && chroot layer /bin/busybox --list |
            grep -vx busybox | while read -r name; do ln -s busybox layer/bin/$name; done &&
            tar -C layer -cf layer.tar . && sha256sum layer.tar | cut -c-64";
        self.write(
            "/image/manifest.json",
            r#"[{"Config": "config.json", "RepoTags": ["lab:latest"], "Layers": ["layer.tar"]}]"#,
        );
        let digest = run(Command::new("sh").args(["-c", build]).current_dir(&folder)).ok();
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": {"Cmd": ["/bin/sh", "-c", "trap exit TERM; sleep 999999 & wait"], "Env": ["PATH=/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{digest}")]},
        });
        self.write("/image/config.json", &config.to_string());
        run(Command::new("tar")
            .args([
                "-cf",
                "../image.tar",
                "manifest.json",
                "config.json",
                "layer.tar",
            ])
            .current_dir(folder))
        .ok();
    }
}
