//! Virtual machines that boot through OVMF and systemd-boot, and get their updates from systemd-sysupdate.
//!
//! A version of the OS is a unified kernel image. All versions share one root file system, and the image's
//! command line tells it which one is running.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;

use crate::process::run;
use crate::vm::{Boot, KERNEL_OPTIONS};
use crate::{Host, Lab, Machine, Vm, eventually};

/// How often systemd-boot starts a new image before it gives that up.
pub const TRIES: usize = 2;
const ESP_MEGABYTES: u64 = 128;
const ROOT: &str = "/dev/nvme0n1p2";

#[derive(Clone, Copy)]
pub enum Image {
    Good,
    /// Its kernel finds no root file system, and restarts the machine.
    Panics,
    /// A check of `boot-complete.target` fails, and the machine stays up.
    FailsItsCheck,
    /// The same, but the check restarts the machine, as greenboot's does.
    FailsItsCheckAndReboots,
}

impl Image {
    fn kernel_options(self) -> String {
        match self {
            Self::Good => format!("root={ROOT}"),
            Self::Panics => "root=/dev/missing panic=-1".to_owned(),
            Self::FailsItsCheck => format!("root={ROOT} lab.fails"),
            Self::FailsItsCheckAndReboots => format!("root={ROOT} lab.fails_and_reboots"),
        }
    }
}

impl Host<Vm> {
    /// A machine that is still off, with version 1 installed. `updates` are the versions from 2 on.
    pub fn with_systemd_boot(lab: &Lab, name: &str, updates: &[Image]) -> Self {
        let host = Self::of(Vm::booting(lab, Boot::Uefi), name)
            .with_rebootd()
            .with_network();
        for (version, image) in (1..).zip([Image::Good].iter().chain(updates)) {
            host.build_kernel_image(version, *image);
        }
        host.write("/etc/fstab", "/dev/nvme0n1p1 /efi vfat umask=077\n");
        host.write(
            "/etc/sysupdate.d/os.transfer",
            &format!(
                "[Source]\nType=regular-file\nPath=/srv/images\nMatchPattern=os_@v.efi\n\
                 [Target]\nType=regular-file\nPath=/efi/EFI/Linux\n\
                 MatchPattern=os_@v+@l-@d.efi os_@v+@l.efi os_@v.efi\n\
                 TriesLeft={TRIES}\nTriesDone=0\nInstancesMax=4\n"
            ),
        );
        fs::remove_file(host.path("/etc/os-release")).unwrap();
        host.runs_at_boot(
            r#"echo "IMAGE_VERSION=$(grep -Po 'lab.version=\K\d+' /proc/cmdline)" >/etc/os-release; sync"#,
        );
        host.add_boot_check("health.service", "lab.fails", "none");
        host.add_boot_check(
            "health-or-reboot.service",
            "lab.fails_and_reboots",
            "reboot",
        );
        host
    }

    fn build_kernel_image(&self, version: u32, image: Image) {
        let options = image.kernel_options();
        self.machine.run_on_its_files(&format!(
            "mkdir -p /srv/builds /srv/images /efi
             ukify build --linux=/vmlinuz --output=/srv/builds/os_{version}.efi \
             --os-release='ID=lab\nPRETTY_NAME=Lab {version}\nIMAGE_VERSION={version}' \
             --cmdline='{options} lab.version={version} {KERNEL_OPTIONS}'"
        ));
    }

    /// The check fails in a boot with `kernel_option`, once rebootd has had time to start.
    fn add_boot_check(&self, unit: &str, kernel_option: &str, failure_action: &str) {
        self.write(
            &format!("/etc/systemd/system/{unit}"),
            &format!(
                "[Unit]\nConditionKernelCommandLine={kernel_option}\nBefore=boot-complete.target\n\
                 After=rebootd.service\nFailureAction={failure_action}\n\
                 [Service]\nType=oneshot\nExecStart=sh -c 'sleep 5; false'\n\
                 [Install]\nRequiredBy=boot-complete.target\n"
            ),
        );
        self.machine
            .run_on_its_files(&format!("systemctl enable {unit}"));
    }

    #[track_caller]
    pub fn install_version(&self, version: u32) {
        self.run(&format!(
            "cp /srv/builds/os_{version}.efi /srv/images; systemctl start systemd-sysupdate"
        ))
        .ok();
    }

    /// As the running kernel tells it.
    #[track_caller]
    pub fn running_version(&self) -> u32 {
        let version = self.run(r"grep -Po 'lab.version=\K\d+' /proc/cmdline").ok();
        version.parse().unwrap()
    }

    /// The names of the installed images, in which systemd-boot counts the tries that are left and done.
    #[track_caller]
    pub fn installed_images(&self) -> String {
        self.run("cd /efi/EFI/Linux; echo *").ok()
    }

    /// Reboots into the menu, and there picks the entry below the default with the keyboard.
    pub fn reboot_into_older_entry(&self) {
        self.run("bootctl set-timeout-oneshot menu-force").ok();
        let menus = || {
            self.machine
                .console()
                .matches("Reboot Into Firmware")
                .count()
        };
        let before = menus();
        self.run("systemctl reboot --no-block");
        eventually("the boot menu is shown", || menus() > before);
        let mut monitor =
            UnixStream::connect(self.machine.root().with_file_name("monitor")).unwrap();
        writeln!(monitor, "sendkey down\nsendkey ret").unwrap();
        eventually("the entry has booted", || self.standing().is_some());
    }
}

impl Vm {
    /// Runs a script in the root file system of a machine that has not booted yet.
    fn run_on_its_files(&self, script: &str) {
        let mut chroot = Command::new("chroot");
        run(chroot.arg(self.root()).args(["sh", "-ec", script])).ok();
    }

    /// Makes the disk if there is none yet. Returns QEMU's arguments for booting from it.
    pub(crate) fn prepare_uefi_boot(&self, disk: &Path) -> Vec<String> {
        let [code, variables, monitor] =
            ["code", "variables", "monitor"].map(|it| disk.with_file_name(it));
        if !disk.exists() {
            self.make_partitioned_disk(disk);
            let firmware = self.root().join("usr/share/OVMF");
            fs::copy(firmware.join("OVMF_CODE_4M.fd"), &code).unwrap();
            fs::copy(firmware.join("OVMF_VARS_4M.fd"), &variables).unwrap();
        }
        vec![
            "-drive".to_owned(),
            format!("if=pflash,format=raw,readonly=on,file={}", code.display()),
            "-drive".to_owned(),
            format!("if=pflash,format=raw,file={}", variables.display()),
            "-monitor".to_owned(),
            format!("unix:{},server=on,wait=off", monitor.display()),
        ]
    }

    fn make_partitioned_disk(&self, disk: &Path) {
        self.run_on_its_files(&format!(
            "truncate --size=2G /disk
             printf 'label: gpt\nstart=1M,size={ESP_MEGABYTES}M,type=uefi\ntype=linux\n' | sfdisk /disk
             mformat -i /disk@@1M -F -T {sectors}
             mmd -i /disk@@1M EFI EFI/BOOT EFI/Linux
             mcopy -i /disk@@1M /usr/lib/systemd/boot/efi/systemd-bootx64.efi ::EFI/BOOT/BOOTX64.EFI
             mcopy -i /disk@@1M /srv/builds/os_1.efi ::EFI/Linux",
            sectors = ESP_MEGABYTES * 2048
        ));
        let made = self.root().join("disk");
        run(Command::new("mv").arg(made).arg(disk)).ok();
        let offset = format!("offset={}", (1 + ESP_MEGABYTES) << 20);
        run(Command::new("mke2fs")
            .args(["-F", "-t", "ext4", "-E", &offset, "-d"])
            .arg(self.root())
            .arg(disk)
            .arg("1800M"))
        .ok();
    }
}
