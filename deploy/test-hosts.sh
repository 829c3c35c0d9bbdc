#!/bin/sh
# Installs the archive from dist/ in a clean Debian 13, which has a newer glibc, QEMU and firmware, and
# no apt sources. A user who is not root then does the main job there, and boots the guest with
# initramfs sizes on both sides of a page's last bytes. Linux on x86-64 only, and it needs root.
set -eu
cd "$(dirname "$0")/.."
. deploy/system-packages.sh
stage=$(mktemp -d /var/tmp/dynocap-hosts.XXXXXX)
root=$stage/root
trap 'as_root rm -rf --one-file-system "$stage"' EXIT
chmod 755 "$stage"

# The hook copies this host's own root certificates, for a host behind a proxy that reads TLS.
as_root mmdebstrap --quiet --variant=apt --include=ca-certificates,git,nodejs,qemu-system-x86 \
    --customize-hook='cp /etc/ssl/certs/ca-certificates.crt "$1/etc/ssl/certs"; cp /etc/hosts "$1/etc"' \
    --customize-hook='rm -rf "$1"/etc/apt/sources.list* "$1"/var/lib/apt/lists/*' trixie "$root"
as_root tar -xzf dist/dynocap-*.tar.gz -C "$root/usr/local" --strip-components 1
as_root install -D tests/src/agent/fake-claude.sh "$root/opt/harness/claude"
as_root install -t "$root/opt" deploy/use-package.sh deploy/boot-with-sizes.sh
as_root install -d -o nobody "$root/home/user"

in_root() {
    as_root env -i HOME=/home/user PATH=/usr/local/bin:/usr/bin:/opt/harness ANTHROPIC_API_KEY=not-a-key \
        unshare --mount --pid --fork --kill-child --mount-proc="$root/proc" sh -ec '
            mount --rbind /dev "$0/dev"
            exec /usr/sbin/chroot --userspec=nobody:nogroup "$0" "$@"' "$root" "$@"
}
in_root qemu-system-x86_64 --version
in_root sh /opt/use-package.sh
in_root sh /opt/boot-with-sizes.sh
printf '\nThe archive works on Debian 13.\n'
