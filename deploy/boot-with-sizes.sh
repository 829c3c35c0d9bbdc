#!/bin/sh
# Boots a guest with several sizes of initramfs. With SeaBIOS, QEMU cannot boot one that ends late in
# a page, so this fails if the firmware is ever left to QEMU's default again.
set -eu
work=$(mktemp -d)
trap 'dynocap daemon --stop; rm -rf "$work"' EXIT

# Pads the initramfs with zeroes, which the kernel skips, until its size has the wanted remainder.
cat > "$work/qemu" <<'WRAPPER'
#!/bin/bash
arguments=("$@")
for index in "${!arguments[@]}"; do
    [ "${arguments[index]}" = -initrd ] || continue
    padded=$(mktemp -p "${0%/*}")
    cat "${arguments[index + 1]}" > "$padded"
    truncate --size %4096 "$padded"
    truncate --size "+$(cat "${0%/*}/remainder")" "$padded"
    arguments[index + 1]=$padded
done
exec qemu-system-x86_64 "${arguments[@]}"
WRAPPER
chmod +x "$work/qemu"

export DYNOCAP_QEMU="$work/qemu"
for remainder in 0 2000 2800 3600 4000; do
    echo "$remainder" > "$work/remainder"
    dynocap run --cold --name sized > /dev/null
    dynocap exec sized --no-input -- echo "Booted with a remainder of $remainder"
    dynocap rm --force --purge sized > /dev/null
done
