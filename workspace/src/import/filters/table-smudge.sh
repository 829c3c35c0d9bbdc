# Stands in for a smudge filter of the host. For the stored form of an imported file it prints that
# file's content, and any other content unchanged. The command in .git/config sets git_dir.
set -e
input=$git_dir/filters/tmp/$$
trap 'rm -f "$input"' EXIT
cat >"$input"
real=$git_dir/filters/real/$(git hash-object --no-filters "$input")
[ -f "$real" ] || real=$input
cat "$real"
