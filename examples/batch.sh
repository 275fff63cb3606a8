#!/bin/sh
# Run `roadseg predict` on every GeoTIFF in a directory tree, in parallel processes.
#
#   examples/batch.sh INPUT_DIRECTORY OUTPUT_DIRECTORY [options for roadseg predict]
#
# A rerun skips the scenes whose outputs exist. One JSON line per scene is appended to
# OUTPUT_DIRECTORY/results.jsonl, and the exit status is 1 if any scene failed.
#
# Environment variables:
#   COPIES  number of concurrent roadseg processes (default 2)
#   CHUNK   maximum number of scenes per process (default 50)
set -eu

[ $# -ge 2 ] || { echo "usage: $0 INPUT_DIRECTORY OUTPUT_DIRECTORY [options for roadseg predict]" >&2; exit 2; }
[ -d "$1" ] || { echo "$1: no such directory" >&2; exit 1; }
input_directory=$1 output_directory=$2
shift 2
process_count=${COPIES:-2}
cores_per_process=$(($(getconf _NPROCESSORS_ONLN) / process_count))
[ "$cores_per_process" -ge 1 ] || cores_per_process=1

# Apply the `find` action in "$@" to each GeoTIFF, excluding hidden files and roadseg's own rasters.
find_scenes() {
    find "$input_directory" -mindepth 1 -name '.*' -prune -o ! -type d \( -iname '*.tif' -o -iname '*.tiff' \) \
        ! -name '*.mask.tif' ! -name '*.probability.tif' "$@"
}

# Outputs are named after the input's stem, so --skip-existing would skip a second scene with the same stem.
duplicate_stems=$(find_scenes -print | sed 's|.*/||; s|\.[^.]*$||' | sort | uniq -d)
if [ -n "$duplicate_stems" ]; then
    printf 'duplicate scene names; process them into separate output directories:\n%s\n' "$duplicate_stems" >&2
    exit 2
fi

mkdir -p "$output_directory"
find_scenes -print0 | xargs -0 -r -n "${CHUNK:-50}" -P "$process_count" \
    roadseg predict -o "$output_directory/" --skip-existing --json -j "$cores_per_process" "$@" -- \
    >>"$output_directory/results.jsonl" || exit 1
