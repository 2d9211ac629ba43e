//! Flatcar's conventions.

use lab::{Host, Lab, stays};

const BANNER: &str =
    "cd /run/update-engine; ! flock -n coordinator.conf true && . ./coordinator.conf && echo $NAME $STRATEGY $STATE";

#[test]
fn the_login_banner_follows_update_conf_and_the_phase() {
    let lab = Lab::start();
    let host = Host::new(&lab, "host").configured(crate::setups::HOLD);
    host.write("/etc/flatcar/update.conf", "GROUP=stable\r\nREBOOT_STRATEGY = \"Off\"\r\n");
    let host = host.booted();
    host.raise_sentinel();
    host.await_standing("pending", "strategy is \"off\"");
    assert_eq!(host.run(BANNER).ok(), "rebootd off disabled");

    host.write("/etc/flatcar/update.conf", "REBOOT_STRATEGY=reboot");
    host.run("systemctl reload rebootd").ok();
    crate::setups::await_holding(&host);
    assert_eq!(host.run(BANNER).ok(), "rebootd reboot rebooting");
}

/// Scripts stand in for Flatcar's two partition tools.
#[test]
fn noupdate_and_a_partition_that_is_not_yet_good_hold_the_reboot() {
    let lab = Lab::start();
    let host = Host::new(&lab, "host").configured("").booted();
    host.write("/usr/bin/rootdev", "#!/bin/sh\n[ \"$*\" = '-s /usr' ] && echo /dev/vda4");
    host.write("/usr/bin/cgpt", "#!/bin/sh\n[ \"$*\" = 'show -S /dev/vda4' ] && cat /successful");
    host.run("chmod +x /usr/bin/rootdev /usr/bin/cgpt; touch /usr/.noupdate").ok();
    host.raise_sentinel();
    host.await_standing("pending", "gate noupdate is closed: /usr/.noupdate exists");
    host.run("rm /usr/.noupdate").ok();
    host.await_standing("pending", "gate partition is closed: `cgpt show -S /dev/vda4`");
    host.write("/successful", "0\n");
    host.await_standing("pending", "has not yet marked /dev/vda4 good");
    stays("the host is up", || host.reboots() == 0);
    host.write("/successful", "1\n");
    host.await_reboots(1);
}
