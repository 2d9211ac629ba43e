#!/bin/sh
# Prints what a survey of storage reads from /proc and /sys, in the form that tests/storage/ loads.
links() { for link; do [ ! -L "$link" ] || echo "@ $link -> $(readlink "$link")"; done; }
files() { for file; do [ ! -f "$file" ] || { echo "@ $file" && cat "$file"; }; done; }

for process in /proc/[0-9]*; do
    [ -e "$process/exe" ] || continue
    namespace=$(readlink "$process/ns/mnt")
    links "$process/ns/mnt" "$process/cwd" "$process/exe"
    files "$process/stat" "$process/cgroup"
    case ${seen:-} in *"$namespace"*) ;; *) files "$process/mountinfo" ;; esac
    seen="${seen:-} $namespace"
done
for disk in /sys/block/*; do
    [ "$(cat "$disk/size")" != 0 ] || continue
    links "$disk"
    disk=$(realpath "$disk")
    links "$disk/device" "$disk"/holders/* "$disk"/*/holders/* "$(realpath "$disk/device")"/nvme[0-9]
    files "$disk/dev" "$disk/pid" "$disk/dm/name" "$disk/loop/backing_file" "$disk/${disk##*/}"*/dev
    files "$(realpath "$disk/device")/subsysnqn"
done
files /sys/bus/rbd/devices/*/pool /sys/bus/rbd/devices/*/pool_ns /sys/bus/rbd/devices/*/name
files /sys/class/iscsi_session/*/targetname /sys/class/nvme/*/transport
