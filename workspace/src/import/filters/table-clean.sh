# Stands in for a clean filter of the host. For the content of an imported file it prints the form
# that Git stores, and any other content unchanged. The command in .git/config sets git_dir.
set -e
input=$git_dir/filters/tmp/$$
trap 'rm -f "$input"' EXIT
cat >"$input"
row=$git_dir/filters/stored/$(git hash-object --no-filters "$input")
if [ -f "$row" ]; then
    read -r stored <"$row"
    git cat-file blob "$stored"
else
    cat "$input"
fi
