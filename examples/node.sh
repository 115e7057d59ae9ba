# shellcheck shell=bash
# Starts a throwaway node for the script that sources this, and gives it `logmill` and `expect`.
# LOGMILL_BIN names the binary. Without it, one is built.
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
if [ -z "${LOGMILL_BIN:-}" ]; then
    LOGMILL_BIN=$(cd "$root" && tools/scripts/setup >&2 && cargo build --release --locked --package logmill >&2 &&
        realpath "${CARGO_TARGET_DIR:-target}/release/logmill")
fi
logmill() { "$LOGMILL_BIN" "$@"; }

scratch=$(mktemp -d)
touch "$scratch/log"
LOGMILL_LOG=logmill=info "$LOGMILL_BIN" serve --data-dir "$scratch/data" \
    --listen 127.0.0.1:0 --kafka-listen 127.0.0.1:0 2>"$scratch/log" &
node=$!
trap 'kill $node 2>/dev/null && wait $node; rm -rf "$scratch"' EXIT
until LOGMILL_SERVER=$(grep -oP 'ready on \K\S+' "$scratch/log"); do
    kill -0 $node || { cat "$scratch/log" >&2 && exit 1; }
    sleep 0.05
done
export LOGMILL_SERVER

# Prints a topic's values, and fails unless they are the lines of a file, in any order.
expect() {
    echo "--- $1"
    logmill consume "$1" | LC_ALL=C sort | tee "$scratch/found"
    diff -u "$2" "$scratch/found"
}
