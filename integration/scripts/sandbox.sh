#!/bin/bash
# Runs a command as root, with its own processes, mounts, network and cgroups.
# However it ends, the kernel takes away everything that it started.
set -euo pipefail

if ((EUID != 0)); then
    exec sudo --preserve-env "$0" "$@"
fi

if [[ ${REBOOTD_LAB_SANDBOX:-} == entering ]]; then
    mount -t cgroup2 lab /sys/fs/cgroup
    mount -t tmpfs -o mode=755 lab /run
    ip link set lo up
    unset {http,https,all,no}_proxy {HTTP,HTTPS,ALL,NO}_PROXY
    # Not compiled in, as checkouts share the build cache.
    REBOOTD_LAB_CHECKOUT=$(realpath "$(dirname "$0")/../..")
    export REBOOTD_LAB_CHECKOUT
    # Not exec, as PID 1 must reap orphans.
    REBOOTD_LAB_SANDBOX=inside "$@"
    exit
fi

cgroup=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET)/rebootd-lab-$$
mkdir "$cgroup"

clean_up() {
    echo 1 >"$cgroup/cgroup.kill"
    while grep --quiet 'populated 1' "$cgroup/cgroup.events"; do sleep 0.1; done
    find "$cgroup" -depth -type d -delete
}
trap clean_up EXIT
trap 'exit 130' INT TERM HUP

# In the background, so that a signal reaches the traps at once.
(
    echo "$BASHPID" >"$cgroup/cgroup.procs"
    REBOOTD_LAB_SANDBOX=entering exec unshare --pid --fork --kill-child --mount-proc --net --cgroup "$0" "$@"
) &
wait $!
