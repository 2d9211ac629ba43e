//! Runs real NFS and iSCSI servers.

use std::fs::File;
use std::net::TcpStream;

use tempfile::TempDir;

use crate::lab::cached;
use crate::process::{Server, run};
use crate::{Lab, Ran, eventually, servers};

/// This NFS-Ganesha server exports `/lab` over NFSv4.
pub struct Nfs {
    _server: Server,
    pub folder: TempDir,
}

impl Nfs {
    pub fn start(lab: &Lab) -> Self {
        // The export is outside the lab's folder, which is on tmpfs, because Ganesha cannot export
        // tmpfs.
        let address = lab.address();
        let folder = TempDir::with_prefix_in("nfs-", cached("")).unwrap();
        servers::show(folder.path());
        let config = format!(
            "NFS_CORE_PARAM {{ Bind_addr = {address}; Protocols = 4; Enable_RQUOTA = false;\n\
             allow_set_io_flusher_fail = true; }}\nNFSv4 {{ Graceless = true; }}\nEXPORT {{ \
             Export_Id = 1; Path = {}; Pseudo = /lab; Access_Type = RW; Squash = None; SecType = \
             sys;\nFSAL {{ Name = VFS; }} }}\n",
            folder.path().display()
        );
        let mut command = servers::command("ganesha.nfsd");
        command
            .args(["-F", "-L", "STDERR", "-f"])
            .arg(lab.write("ganesha.conf", &config));
        command.arg("-p").arg(lab.path("ganesha.pid"));
        let mut server = Server::start(command, lab.path("ganesha.log"));
        eventually("NFS listens", || {
            server.assert_running();
            TcpStream::connect((address, 2049)).is_ok()
        });
        Self {
            folder,
            _server: server,
        }
    }
}

/// This tgt server has one iSCSI target, whose only disk holds an empty ext4 file system.
pub struct Iscsi {
    pub disk: String,
    control_port: String,
    _server: Server,
}

impl Iscsi {
    pub fn start(lab: &Lab) -> Self {
        let disk = lab.path("iscsi.img").display().to_string();
        let control_port = lab.address().octets()[1].to_string();
        File::create(&disk).unwrap();
        run(servers::command("mke2fs").args(["-t", "ext4", &disk, "32M"])).ok();
        let mut command = servers::command("tgtd");
        command.args([
            "--foreground",
            "-C",
            &control_port,
            "--iscsi",
            &format!("portal={}:3260", lab.address()),
        ]);
        let iscsi = Self {
            disk,
            control_port,
            _server: Server::start(command, lab.path("tgtd.log")),
        };
        eventually("tgtd answers", || {
            iscsi
                .admin("target --op new --tid 1 --targetname iqn.2026-01.lab:disk")
                .succeeded()
        });
        iscsi
            .admin(&format!(
                "logicalunit --op new --tid 1 --lun 1 --backing-store {}",
                iscsi.disk
            ))
            .ok();
        iscsi
            .admin("target --op bind --tid 1 --initiator-address ALL")
            .ok();
        iscsi
    }

    pub fn connections(&self) -> String {
        self.admin("connection --op show --tid 1").ok()
    }

    fn admin(&self, line: &str) -> Ran {
        run(servers::command("tgtadm")
            .args(["-C", &self.control_port, "--lld", "iscsi", "--mode"])
            .args(line.split(' ')))
    }
}
