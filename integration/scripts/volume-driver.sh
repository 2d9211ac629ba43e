#!/bin/bash
# A FlexVolume driver for the lab's virtual machines. Like a CSI driver it stages a volume, binds it
# into the pod, and unstages it only after the pod has gone. A volume's name starts with its kind.
set -euo pipefail

readonly command=$1 target=${2:-}
readonly name=${target##*/}
readonly staging=/var/lib/kubelet/plugins/kubernetes.io/lab/$name/globalmount
server=$(</etc/lab-server)
readonly server

rbd_id() {
    grep --files-with-matches --line-regexp "$name" /sys/bus/rbd/devices/*/name | cut --delimiter=/ --fields=6
}

map_rbd() {
    modprobe rbd
    echo "$server:6789 name=admin rbd $name" >/sys/bus/rbd/add_single_major
    echo "/dev/rbd$(rbd_id)"
}

# A daemon that would live in a CSI driver's container.
in_container() {
    systemd-run --quiet --scope --unit="cri-containerd-$(sha256sum <<<"$name" | cut --characters=-64)" \
        "$@" --conf=/dev/null --mon-host="v1:$server:6789" --auth-client-required=none </dev/null
}

await() {
    until compgen -G "$1"; do sleep 0.5; done
}

mount_ext4() {
    [[ $(blkid --probe --output=value --match-tag=TYPE "$1") == ext4 ]] || mkfs.ext4 -q "$1"
    mount -t ext4 "$1" "$staging"
}

stage() {
    case $name in
    rbd*) mount_ext4 "$(map_rbd)" ;;
    crypt*)
        cryptsetup open --type=plain --cipher=aes-xts-plain64 --key-size=256 --key-file=/usr/bin/busybox "$(map_rbd)" "$name"
        mount_ext4 "/dev/mapper/$name"
        ;;
    lvm*)
        local disk
        disk=$(map_rbd)
        if [[ ! -e ${disk}p1 ]]; then
            sfdisk --quiet --wipe=always "$disk" <<<,
            vgcreate "$name" "${disk}p1"
            lvcreate --yes --extents=100%FREE --name=data "$name"
        fi
        vgchange --activate=y "$name"
        mount_ext4 "/dev/$name/data"
        ;;
    nbd*) mount_ext4 "$(in_container rbd-nbd map "$name")" ;;
    cephfs*) modprobe ceph && mount --internal-only -t ceph -o name=admin "$server:6789:/" "$staging" ;;
    fuse*) in_container ceph-fuse "$staging" ;;
    nfs*) mount -t nfs4 "$server:/lab" "$staging" ;;
    iscsi*)
        iscsiadm --mode=node --targetname=iqn.2026-01.lab:disk --portal="$server" --op=new
        iscsiadm --mode=node --login
        mount_ext4 "$(await /dev/sda)"
        ;;
    nvme*) connect_nvme && mount_ext4 "$(await '/dev/nvme1n?')" ;;
    esac
}

# The kernel's own NVMe target, serving a file over TCP to the same machine.
connect_nvme() {
    modprobe --all nvmet-tcp nvme-tcp
    truncate --size=32M /var/nvme.img
    cd /sys/kernel/config/nvmet
    mkdir --parents subsystems/lab/namespaces/1 ports/1
    echo 1 >subsystems/lab/attr_allow_any_host
    echo -n /var/nvme.img >subsystems/lab/namespaces/1/device_path
    echo 1 >subsystems/lab/namespaces/1/enable
    local setting
    for setting in trtype=tcp adrfam=ipv4 traddr=127.0.0.1 trsvcid=4420; do echo "${setting#*=}" >"ports/1/addr_${setting%=*}"; done
    ln --symbolic "$PWD/subsystems/lab" ports/1/subsystems/
    echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn=lab >/dev/nvme-fabrics
}

case $command in
init) ;;
mount)
    mkdir --parents "$staging" "$target"
    mountpoint --quiet "$staging" || stage >>/var/log/volume-driver.log 2>&1
    mount --bind "$staging" "$target"
    ;;
unmount)
    umount "$target"
    # Late and in the background, so that the pod is gone while the kernel still has its volume.
    # A test that must see a step holds it with a file, as a slow kubelet outlasts any delay.
    if [[ $name == rbd* ]]; then
        systemd-run --quiet sh -c "
            sleep 10; while [ -e /run/keep-mounted ]; do sleep 1; done; umount $staging
            sleep 5; while [ -e /run/keep-mapped ]; do sleep 1; done; echo $(rbd_id) >/sys/bus/rbd/remove_single_major" || true
    fi
    ;;
*) exec echo '{"status": "Not supported"}' ;;
esac
echo '{"status": "Success", "capabilities": {"attach": false, "fsGroup": false}}'
