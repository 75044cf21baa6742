# shellcheck shell=bash
# shellcheck disable=SC2154  # run sets the variables
# The walls between the folders.

# folders_seen_by LIBRARY FOLDER...: asks the very command that compiles the library in this build.
folders_seen_by() {
    local command folder headers
    command=$(jq -er --arg objects "CMakeFiles/twinpath_$1.dir/" \
        'first(.[].command | select(contains($objects))) | sub(" -o .*"; "")' \
        "$build/compile_commands.json") || return
    for folder in "${@:2}"; do
        headers=("$here/../../$folder"/*.hpp)
        [ -f "${headers[0]}" ] || fail "$folder has no header"
        printf '#if __has_include(<%s>)\n"%s"\n#endif\n' "$folder/${headers[0]##*/}" "$folder"
    done | sh -c "$command -E -P -x c++ -" | xargs
}

# library_sees_only LIBRARY FOLDER_BELOW FOLDER_OUT_OF_REACH...
library_sees_only() {
    local seen
    seen=$(folders_seen_by "$@")
    [ "$seen" = "$2" ] || fail "of ${*:2}, $1 should find only the first, but finds: $seen"
}

an_include_against_the_arrows_finds_no_header() {
    library_sees_only transport transport/io hca_emu initiator tools/common
    library_sees_only mpio initiator hca_emu tools/common
    library_sees_only common transport/io tools/host tools/stack mpio
    library_sees_only target_host tools/host initiator mpio tools/stack
    library_sees_only stack tools/host tools/{target,export,daemon,options}
    library_sees_only export tools/common tools/{host,stack,daemon}
    library_sees_only daemon tools/export tools/{target,lab,cli}
}
run_case an_include_against_the_arrows_finds_no_header
