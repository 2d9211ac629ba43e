//! Runs a virtual machine with a real kernel. QEMU emulates the processor, so KVM is not needed.

use std::fs;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::lab::{cached, ip};
use crate::machine::{Machine, Overlay, Power};
use crate::process::run;
use crate::{Lab, Ran, servers};

const SHELL_PORT: u16 = 23;
pub(crate) const KERNEL_OPTIONS: &str = "rw console=ttyS0 net.ifnames=0 mitigations=off cryptomgr.notests \
                                         systemd.show_status=0 systemd.default_timeout_start_sec=300";

#[derive(Clone, Copy)]
pub(crate) enum Boot {
    /// QEMU loads the kernel itself, which is faster.
    Direct,
    Uefi,
}

pub struct Vm {
    tap: String,
    pub address: Ipv4Addr,
    root: Overlay,
    boot: Boot,
    power: Power,
}

impl Vm {
    pub(crate) fn booting(lab: &Lab, boot: Boot) -> Self {
        let (tap, address) = lab.new_link();
        ip(&format!("tuntap add {tap} mode tap"));
        ip(&format!("link set {tap} master {} up", lab.bridge()));
        let cached_root = match boot {
            Boot::Direct => "machine",
            Boot::Uefi => "uefi",
        };
        Self {
            root: Overlay::mount(cached_root, &lab.path(&tap)),
            boot,
            tap,
            address,
            power: Power::default(),
        }
    }

    /// Makes the disk if there is none yet. Returns QEMU's arguments for booting from it.
    fn prepare_direct_boot(&self, disk: &Path) -> Vec<String> {
        let kernel = disk.with_file_name("kernel");
        if !disk.exists() {
            run(Command::new("mke2fs")
                .args(["-t", "ext4", "-d"])
                .arg(self.root())
                .arg(disk)
                .arg("3G"))
            .ok();
            fs::copy(cached("machine/vmlinuz"), &kernel).unwrap();
        }
        vec![
            "-kernel".to_owned(),
            kernel.display().to_string(),
            "-append".to_owned(),
            format!("root=/dev/nvme0n1 {KERNEL_OPTIONS}"),
        ]
    }

    /// Returns the unit that sets up the machine's network and remote shell. Stopping the unit ends
    /// the shell and removes the IP address, as happens to an address from DHCP.
    pub(crate) fn network_unit(&self) -> String {
        format!(
            "[Unit]\nWants=network.target\nBefore=network.target network-online.target\n\
             [Service]\n\
             ExecStartPre=modprobe virtio_net\n\
             ExecStartPre=ip address add {}/24 dev eth0\n\
             ExecStartPre=ip link set eth0 up\n\
             ExecStart=busybox nc -ll -p {SHELL_PORT} -e /bin/sh\n\
             ExecStopPost=ip address flush dev eth0\n",
            self.address
        )
    }

    /// Reads a file from the machine's disk image. The machine must be off.
    pub fn read_disk(&self, file: &str) -> String {
        run(Command::new("debugfs")
            .args(["-R", &format!("cat {file}")])
            .arg(self.root().with_file_name("disk")))
        .ok()
    }
}

impl Machine for Vm {
    fn create(lab: &Lab) -> Self {
        Self::booting(lab, Boot::Direct)
    }

    fn root(&self) -> &Path {
        &self.root.0
    }

    fn power(&self) -> &Power {
        &self.power
    }

    /// QEMU exits in the same way for a power-off as for a reboot, so the machine restarts after
    /// either unless the test has called `stay_down_after_shutdown`.
    fn power_on(&self) {
        let disk = self.root().with_file_name("disk");
        // QEMU gets a higher CPU priority than the other tests, or the kubelet in the machine would
        // miss its own deadlines.
        let mut qemu = servers::command("nice");
        qemu.args(["--adjustment=-10", "qemu-system-x86_64"]);
        qemu.args(
            "-machine q35 -accel tcg -m 1536 -nodefaults -display none -serial stdio -no-reboot"
                .split(' '),
        );
        qemu.args(match self.boot {
            Boot::Direct => self.prepare_direct_boot(&disk),
            Boot::Uefi => self.prepare_uefi_boot(&disk),
        });
        // The kernel has NVMe and ext4 built in, so it needs no initramfs.
        qemu.args([
            "-drive",
            &format!("file={},format=raw,if=none,id=root", disk.display()),
        ]);
        qemu.args(["-device", "nvme,drive=root,serial=root"]);
        // QEMU would give every machine the same hardware address.
        let mac = format!("52:54:00:00:00:{:02x}", self.address.octets()[3]);
        qemu.args([
            "-device",
            &format!("virtio-net-pci,netdev=lab,romfile=,mac={mac}"),
        ]);
        qemu.args([
            "-netdev",
            &format!("tap,id=lab,ifname={},script=no,downscript=no", self.tap),
        ]);
        self.power.switch_on(qemu, self.root(), 0);
    }

    fn enter(&self, command: &[&str]) -> Option<Ran> {
        let words: Vec<_> = command
            .iter()
            .map(|word| format!("'{}'", word.replace('\'', r"'\''")))
            .collect();
        let command = words.join(" ");
        let mut shell =
            TcpStream::connect_timeout(&(self.address, SHELL_PORT).into(), Duration::from_secs(2))
                .ok()?;
        shell.set_read_timeout(Some(Duration::from_mins(2))).ok()?;
        writeln!(
            shell,
            r#"{{ errors=$({command} 2>&1 >&3 </dev/null); }} 3>&1; printf '\0%s\0%s' $? "$errors""#
        )
        .ok()?;
        shell.shutdown(Shutdown::Write).ok()?;
        let mut answer = String::new();
        shell.read_to_string(&mut answer).ok()?;
        let [stderr, code, stdout] = answer
            .rsplitn(3, '\0')
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        Some(Ran {
            command,
            code: code.parse().ok(),
            stdout: stdout.to_owned(),
            stderr: stderr.to_owned(),
        })
    }

    /// Reads the status from systemd after a pause, because each query takes CPU time from the
    /// machine's single emulated core.
    fn ask_daemon(&self) -> Option<String> {
        std::thread::sleep(Duration::from_millis(500));
        let shown = self
            .enter(&[
                "systemctl",
                "show",
                "--property=StatusText,ActiveState",
                "rebootd",
            ])?
            .stdout;
        let line = shown
            .lines()
            .find_map(|line| line.strip_prefix("StatusText="))?;
        shown
            .lines()
            .any(|line| line == "ActiveState=active")
            .then(|| line.to_owned())
    }

    fn journalctl(&self, arguments: &[&str]) -> String {
        self.enter(&[&["journalctl", "--quiet"], arguments].concat())
            .map(|ran| ran.stdout)
            .unwrap_or_default()
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        self.power.cut(|| self.power.pid());
    }
}
