# shellcheck shell=bash
# Definitions that several scripts share.

# Tools and builds that outlive a checkout are kept here.
cache="${LOGMILL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/logmill}"

# Runs the command that follows the name, and says how long it took.
stage() {
    local name=$1 began=$SECONDS
    shift
    echo "==> $name" >&2
    "$@"
    echo "<== $name: $((SECONDS - began)) s" >&2
}

# Puts one version of a Cargo subcommand on the PATH. Without micromamba, which has it ready-made, it is compiled once.
use_cargo_tool() {
    local name=$1 version=$2 folder="$cache/$1-$2"
    if [ -x "$folder/bin/$name" ]; then
        :
    elif command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$name=$version" >&2
    else
        cargo install --locked --debug --root "$folder" "$name@$version"
    fi
    PATH="$folder/bin:$PATH"
}
