# Sourced by .ci/run. Runs commands as timed stages, and lists the times at the end.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
logs=$(mktemp -d)
background=()

# stage COMMAND
stage() {
    local began=$SECONDS status=0 verdict=ok
    printf '\n==== %s\n' "$1"
    timeout --foreground --verbose --kill-after=10 30m bash -ec "$1" </dev/null || status=$?
    ((status == 0)) || verdict=FAILED
    printf '%5d s  %-6s  %s\n' $((SECONDS - began)) $verdict "$1" | tee -a "$logs/times"
    return $status
}

# in_background COMMAND...: those stages in turn, beside what follows. Their output is held back.
in_background() {
    for command; do stage "$command"; done >"$logs/${#background[@]}" 2>&1 &
    background+=($!)
}

# Prints the output of the background stages, and fails if any of them did.
await_background() {
    local index status=0
    for index in "${!background[@]}"; do
        wait "${background[index]}" || status=$?
        cat "$logs/$index"
    done
    background=()
    return $status
}

finish() {
    local status=$?
    await_background || status=$?
    printf '\n==== Stages, in the order of their ends\n'
    cat "$logs/times"
    printf '%5d s  in all\n' $SECONDS
    rm -r "$logs"
    exit $status
}
trap finish EXIT
