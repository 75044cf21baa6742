# shellcheck shell=bash
# The simulator, as a user runs it.

five_hundred_seeds_pass() {
    local output
    output=$(twinpath sim --seeds 1..500) || fail "$output"
    [[ $output == *"500 passed, 0 failed" ]]
}
run_case five_hundred_seeds_pass

a_seed_replays_in_another_process() {
    prepare
    twinpath sim --seed 42 --packets >first
    twinpath sim --seed 42 --packets >second
    grep -q ' packet ' first
    cmp first second
    # Tracing does not change the run.
    [[ $(tail -n 2 first) == "$(twinpath sim --seed 42)" ]]
}
run_case a_seed_replays_in_another_process

the_simulator_finds_a_ghost_write_without_a_fence() {
    local output
    output=$(exits_with 1 twinpath sim --seeds 1..500 --fence none)
    [[ $output =~ seed\ ([0-9]+)\ FAILED.*rule\ 4 ]]
    output=$(twinpath sim --seed "${BASH_REMATCH[1]}" --fence none --trace) || true
    [[ $output == *"FAILED  rule 4"* ]]
}
run_case the_simulator_finds_a_ghost_write_without_a_fence

wrong_seeds_are_named() {
    refuses 2 "--seed N or --seeds" twinpath sim
    refuses 2 "--seed N or --seeds" twinpath sim --seed 1 --seeds 1..2
    refuses 2 "not a seed" twinpath sim --seed 18446744073709551616
    refuses 2 "not a seed" twinpath sim --seeds 1..
    refuses 2 "1..500" twinpath sim --seeds 500
    refuses 2 "lower seed first" twinpath sim --seeds 9..1
    twinpath sim --seeds 18446744073709551615..18446744073709551615
}
run_case wrong_seeds_are_named
