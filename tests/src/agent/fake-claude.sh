#!/bin/sh
# Stands in for Claude Code. Each line of the prompt is a shell command that it runs and reports,
# and the last one's output is its answer. A line that starts with `!` is run by this script itself,
# unreported, so that it can write events, exit or hang.
[ "$1" != --version ] || { echo '1.2.3 (fake)'; exit; }
quoted() {
    printf '%s\n' "$1" | sed 's/[\\"]/\\&/g; s/\t/\\t/g; s/\x1b/\\u001b/g; s/\r/\\r/g' | awk '
        { text = text (NR > 1 ? "\\n" : "") $0 } END { printf "\"%s\"", text }'
}
finish() { printf '{"type":"result","result":%s,"usage":{"input_tokens":7,"output_tokens":2}}\n' "$(quoted "$answer")"; }
settle() { finish; echo '{"type":"system","subtype":"session_state_changed","state":"idle"}'; }
while IFS= read -r line || [ "$line" ]; do
    case $line in '!'*) eval "${line#!}" </dev/null; continue; esac
    count=$((count + 1))
    printf '{"type":"assistant","message":{"content":[{"type":"tool_use","id":"%s","name":"Bash","input":{"command":%s}}]}}\n' \
        "$count" "$(quoted "$line")"
    if answer=$(sh -c "$line" 2>&1 </dev/null); then failed=false; else failed=true; fi
    printf '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"%s","is_error":%s,"content":%s}]}}\n' \
        "$count" "$failed" "$(quoted "$answer")"
done
finish
