# Git LFS's clean filter: keeps the content on stdin as an LFS object, and prints its pointer.
# The command in .git/config sets git_dir.
set -e
input=$git_dir/filters/tmp/$$
trap '[ ! -e "$input" ] || rm -f "$input"' EXIT
cat >"$input"
size=$(($(wc -c <"$input")))
version='version https://git-lfs.github.com/spec/v1'

# An empty file, and a file that is a pointer already, are stored as they are.
first_line=
[ "$size" -ge 1024 ] || read -r first_line <"$input" || true
if [ "$size" = 0 ] || [ "$first_line" = "$version" ]; then
    cat "$input"
    exit
fi

oid=$(sha256sum <"$input")
oid=${oid%% *}
after_two=${oid#??}
directory=$git_dir/lfs/objects/${oid%"$after_two"}/${after_two%"${after_two#??}"}
if [ ! -f "$directory/$oid" ]; then
    mkdir -p "$directory"
    mv "$input" "$directory/$oid"
fi
printf '%s\noid sha256:%s\nsize %s\n' "$version" "$oid" "$size"
