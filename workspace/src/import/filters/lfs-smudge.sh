# Git LFS's smudge filter: prints the LFS object that the pointer on stdin names. Nothing is
# downloaded. The command in .git/config sets git_dir.
set -e
input=$git_dir/filters/tmp/$$
trap 'rm -f "$input"' EXIT
cat >"$input"

output=$input version= oid=
[ $(($(wc -c <"$input"))) -ge 1024 ] || { read -r version && read -r oid; } <"$input" || true
if [ "$version" = 'version https://git-lfs.github.com/spec/v1' ]; then
    oid=${oid#oid sha256:}
    after_two=${oid#??}
    object=$git_dir/lfs/objects/${oid%"$after_two"}/${after_two%"${after_two#??}"}/$oid
    if [ -f "$object" ]; then
        output=$object
    else
        echo "The LFS object $oid is not in this sandbox, so its pointer is checked out." \
            "Run 'git lfs fetch --all' on the host before cloning to bring it in." >&2
    fi
fi
cat "$output"
