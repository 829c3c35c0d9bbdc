# Removes each of Python's `.pth` files that is a start-up hook, and prints its name followed by NUL.
# The first argument lists the system's modules. The other arguments are the files.
modules=$1
shift
export LC_ALL=C

# The lines of code that setuptools writes: for an editable install, for distutils, and for a
# namespace package.
known="^import (__editable__[[:alnum:]_]+); \\1\\.install\\(\\)[[:space:]]*$
^import os; var = 'SETUPTOOLS_USE_DISTUTILS'; enabled = os\\.environ\\.get\\(var, '[a-z]+'\\) == 'local'; enabled and __import__\\('_distutils_hack'\\)\\.add_shim\\(\\);[[:space:]]*$
^import sys, types, os;.*sys\\._getframe\\(1\\)\\.f_locals\\['sitedir'\\]"

has_code() {
    grep -aE '(^|[^[:print:]])import[[:blank:]]' "$1" | grep -aqvE "$known"
}

# Whether the file adds a directory with a module that Python runs at its start. A user's
# directories come before the system's, so there a module of the system's counts too.
adds_hook() {
    names='sitecustomize usercustomize'
    case $1 in */.local/*) names="$names $modules" ;; esac
    while read -r directory || [ -n "$directory" ]; do
        case $directory in '' | '#'*) continue ;; /*) ;; *) directory=${1%/*}/$directory ;; esac
        for name in $names; do
            for module in "$directory/$name/__init__.py" "$directory/$name".*py "$directory/$name".*pyc "$directory/$name".*so; do
                [ ! -e "$module" ] || return 0
            done
        done
    done < "$1"
    return 1
}

for file; do
    if [ -f "$file" ] && { has_code "$file" || adds_hook "$file"; }; then
        rm -f "$file"
        printf '%s\0' "$file"
    fi
done
