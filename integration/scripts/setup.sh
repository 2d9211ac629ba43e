#!/bin/bash
# Installs what the named parts need, and says so first. A part that is in place costs nothing.
#   build       the compilers that the crates call
#   lint        shellcheck, mandoc and cargo-deny
#   dist        the tools that make packages
#   arm64       the cross compiler
#   servers     Ceph, Prometheus, QEMU and other servers, and a root file system with an older systemd
#   machines    the root file system of virtual machines
#   uefi        the same for those that boot through OVMF and systemd-boot, with the tools that make their disks
#   updaters    the root file system of container hosts that have ostree, dnf and other updaters
#   databases   the root file system of container hosts that have PostgreSQL and Patroni
#   registry    the root file system of a container host that has skopeo and an image registry
#   zincati     Fedora CoreOS's update agent, from crates.io
#   containers  etcd, Kubernetes, Helm and the root file system of container hosts
set -euo pipefail

readonly cache=${REBOOTD_LAB_CACHE:-/var/cache/rebootd-lab}
readonly kubernetes_version=1.34.3
readonly helm_version=4.2.0
readonly zincati_version=0.0.32
readonly cargo_deny_version=0.19.0
readonly kubernetes_programs=(kube-apiserver kube-controller-manager kube-scheduler kubectl kubelet)

# Before any change, as two runs at once would remove each other's half-built roots. It lasts to the end.
take_turn() {
    [[ -z ${turn:-} ]] || return 0
    exec {turn}<"$0"
    flock "$turn"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo --preserve-env=http_proxy,https_proxy "$@"; fi
}

packages() {
    local -a missing=()
    local name
    for name; do
        [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$name" 2>/dev/null) == installed ]] || missing+=("$name")
    done
    ((${#missing[@]})) || return 0
    take_turn
    echo "Installing with apt: ${missing[*]}"
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Builds a Debian root in the cache, so that no server is installed or started on this machine.
root() {
    local -r name=$1 suite=$2 include=$3
    local -r folder=$cache/$name
    [[ $(cat "$folder.contents" 2>/dev/null) == "$suite $include" ]] && return
    echo "Building $folder: Debian $suite with ${include//,/ }"
    as_root rm -rf --one-file-system "$folder" "$folder.contents"
    # Its own namespaces, so that an interrupted build leaves no mount and no process.
    as_root unshare --mount --pid --fork --kill-child --mount-proc \
        mmdebstrap --quiet --variant=apt --keyring=/usr/share/keyrings/debian-archive-keyring.gpg \
        --include="$include" "$suite" "$folder" "${DEBIAN_MIRROR:-http://deb.debian.org/debian}"
    echo "$suite $include" | as_root tee "$folder.contents" >/dev/null
}

kubernetes() {
    local -r bin=$cache/bin
    local program
    [[ -x $bin/${kubernetes_programs[-1]} ]] && return
    as_root mkdir -p "$bin"
    if hash "${kubernetes_programs[@]}" 2>/dev/null; then
        echo "Using Kubernetes from PATH"
        for program in "${kubernetes_programs[@]}"; do as_root ln -sf "$(type -P "$program")" "$bin/"; done
    elif hash micromamba 2>/dev/null; then
        echo "Installing Kubernetes $kubernetes_version with micromamba, into $cache/kubernetes"
        as_root "$(type -P micromamba)" create --quiet --yes --prefix "$cache/kubernetes" --channel conda-forge \
            kubernetes-{server,client,node}="$kubernetes_version"
        for program in "${kubernetes_programs[@]}"; do as_root ln -sf "$cache/kubernetes/bin/$program" "$bin/"; done
    else
        echo "Downloading the Kubernetes $kubernetes_version release into $bin"
        packages curl ca-certificates
        for program in "${kubernetes_programs[@]}"; do
            download "https://dl.k8s.io/release/v$kubernetes_version/bin/linux/$(dpkg --print-architecture)/$program" "$bin/$program"
        done
    fi
}

helm() {
    local -r bin=$cache/bin
    [[ -x $bin/helm ]] && return
    if hash micromamba 2>/dev/null; then
        echo "Installing Helm $helm_version with micromamba, into $cache/helm"
        as_root "$(type -P micromamba)" create --quiet --yes --prefix "$cache/helm" --channel conda-forge "kubernetes-helm=$helm_version"
        as_root ln -sf "$cache/helm/bin/helm" "$bin/"
    else
        echo "Downloading the Helm $helm_version release into $bin"
        packages curl ca-certificates
        local -r platform=linux-$(dpkg --print-architecture)
        download "https://get.helm.sh/helm-v$helm_version-$platform.tar.gz" "$cache/helm.tar.gz"
        as_root tar --extract --file="$cache/helm.tar.gz" --directory="$bin" --strip-components=1 "$platform/helm"
    fi
}

# Only unpacked, as installing it would change this machine's initramfs.
ignition() {
    local -r folder=$cache/ignition
    [[ -x $folder/ignition ]] && return
    echo "Unpacking Ignition into $folder"
    as_root mkdir -p "$folder"
    as_root apt-get update -qq
    (cd "$folder" && as_root apt-get download -qq -o APT::Sandbox::User=root ignition)
    as_root dpkg-deb --extract "$folder"/*.deb "$folder/package"
    as_root find "$folder/package" -type f \( -name ignition -o -name ignition-validate \) -exec cp {} "$folder" \;
}

zincati() {
    [[ -x $cache/bin/zincati ]] && return
    packages libostree-dev libssl-dev libzstd-dev pkg-config
    install_crate zincati "$zincati_version" "$cache/bin"
}

cargo_deny() {
    local -r folder=$cache/cargo-deny
    [[ -x $folder/bin/cargo-deny ]] && return
    take_turn
    if hash micromamba 2>/dev/null; then
        echo "Installing cargo-deny $cargo_deny_version with micromamba, into $folder"
        as_root "$(type -P micromamba)" create --quiet --yes --prefix "$folder" --channel conda-forge "cargo-deny=$cargo_deny_version"
    else
        install_crate cargo-deny "$cargo_deny_version" "$folder/bin"
    fi
}

install_crate() {
    local -r name=$1 version=$2 bin=$3
    echo "Installing $name $version with cargo, into $bin"
    local folder
    folder=$(mktemp --directory)
    # It links to shared libraries, so it must not get the flags of rebootd's static build.
    env -u RUSTFLAGS -u CARGO_BUILD_TARGET -u CARGO_TARGET_DIR CARGO_PROFILE_DEV_DEBUG=false \
        cargo install --quiet --debug --locked --root "$folder" "$name@$version"
    as_root install -D "$folder/bin/$name" "$bin/$name"
    rm -r "$folder"
}

download() {
    local -r url=$1 file=$2
    local checksum
    checksum=$(curl --fail --silent --show-error --location "$url.sha256")
    as_root curl --fail --silent --show-error --location --output "$file.part" "$url"
    echo "$checksum  $file.part" | sha256sum --check --quiet
    as_root chmod +x "$file.part"
    as_root mv "$file.part" "$file"
}

for part; do
    case $part in
    build)
        packages build-essential perl protobuf-compiler libprotobuf-dev
        ;;
    lint)
        packages shellcheck mandoc
        cargo_deny
        ;;
    dist)
        packages rpm squashfs-tools
        ;;
    browser)
        packages chromium fonts-dejavu-core
        ;;
    arm64)
        packages crossbuild-essential-arm64
        ;;
    containers)
        take_turn
        packages mmdebstrap debian-archive-keyring systemd-container iproute2
        as_root mkdir -p "$cache"
        root container trixie systemd,systemd-sysv,dbus,iproute2,procps,libpam-systemd,etcd-server,etcd-client,curl
        kubernetes
        helm
        ignition
        ;;
    servers)
        take_turn
        root servers trixie qemu-system-x86,ceph-mon,ceph-osd,ceph-mgr,ceph-mds,ceph-common,tgt,nfs-ganesha,nfs-ganesha-vfs,e2fsprogs,prometheus,prometheus-alertmanager,cloud-init,haproxy
        root bookworm bookworm systemd
        ;;
    updaters)
        take_turn
        root updaters trixie systemd,systemd-sysv,dbus,iproute2,procps,curl,ostree,ostree-boot,systemd-container,dnf,dnf-plugins-core,rpm,zypper,nix-bin,unattended-upgrades
        ;;
    databases)
        take_turn
        root databases trixie systemd,systemd-sysv,dbus,postgresql,patroni,python3-etcd
        ;;
    registry)
        take_turn
        root registry trixie systemd,systemd-sysv,dbus,skopeo,docker-registry
        ;;
    zincati)
        take_turn
        zincati
        ;;
    machines)
        take_turn
        packages e2fsprogs
        root machine trixie systemd,systemd-sysv,udev,dbus,kmod,iproute2,procps,iptables,linux-image-cloud-amd64,tiny-initramfs,containerd,runc,busybox-static,e2fsprogs,cryptsetup-bin,dmsetup,nfs-common,open-iscsi,lvm2,fdisk,ceph-fuse,rbd-nbd,systemd-container
        ;;
    uefi)
        take_turn
        packages e2fsprogs
        root uefi trixie systemd,systemd-sysv,udev,dbus,kmod,iproute2,busybox-static,linux-image-cloud-amd64,tiny-initramfs,systemd-container,systemd-boot,systemd-boot-efi,systemd-ukify,ovmf,mtools,fdisk
        ;;
    *)
        echo "$0: unknown part: $part" >&2
        exit 2
        ;;
    esac
done
