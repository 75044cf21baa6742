# shellcheck shell=bash
# shellcheck disable=SC2154,SC2016  # support.sh sets the variables, and jq expands its own
# Configuration files, events, top, metrics, doctor, and life as a service.

configuration_attaches_two_targets_with_settings_for_each_disk() {
    prepare
    printf '%s\r\n' $'\xef\xbb\xbf# from Windows' "LISTEN = $net.21" "Control=$work/target.control" \
        '[LUN my disk.img]' 'Size = 8 MiB' 'block_size = 4096  # large' '[lun mem:4M]' >target.conf
    serve target twinpath target --config target.conf
    serve other twinpath target --listen "$net.22" --lun mem:16M --control other.control
    cat >attach.conf <<EOF
policy = round-robin
fence = reset
[target left]
path = $net.11, $net.21
priority = 7
[target right]
path = $net.12, $net.22
[disk 1]
policy = Failover
read-only = yes
EOF
    start_attach --config attach.conf --fence relogin --disk 1
    await_status '.disks | length == 3'
    expect_status '[.disks | sort_by(.size)[] | [.block_size, .policy, .read_only, .fence, .paths[0].priority]] == [
        [512, "failover", true, "relogin", 7], [4096, "round-robin", false, "relogin", 7],
        [512, "round-robin", false, "relogin", 0]]'
    nbdinfo --is read-only "$nbd"
    [ "$(stat -c %s 'my disk.img')" = $((8 << 20)) ]
}
run_case configuration_attaches_two_targets_with_settings_for_each_disk

a_disk_has_its_own_no_path_timeout() {
    prepare
    start_target --lun mem:8M --lun mem:8M
    start_attach "${both_paths[@]}" --no-path-timeout forever --disk-settings 1,no-path-timeout=50ms
    twinpath fault all down
    await_status '[.disks[].state] == ["queueing", "failed"]'
}
run_case a_disk_has_its_own_no_path_timeout

# config_refused COMMAND PART_OF_MESSAGE LINE...
config_refused() {
    printf '%s\n' "${@:3}" >bad.conf
    refuses 2 "bad.conf, $2" twinpath "$1" --config bad.conf --print-config
}

configuration_errors_name_the_line() {
    prepare
    config_refused lab "line 2: 'polcy' is not a setting of lab; did you mean 'policy'?" '' 'polcy = failover'
    config_refused lab "line 1: policy: 'round-robbin' is not a policy" 'policy = round-robbin'
    refuses 2 "did you mean 'round-robin'?" twinpath lab --config bad.conf
    config_refused lab "line 3: lun: 'lots' is not a size" 'lun = mem:1M' '#' 'lun = mem:lots'
    config_refused lab "line 1: seed: 'any' is not a seed" 'seed = any'
    config_refused lab "line 1: scenario: cannot read the scenario 'cable-pul'" 'scenario = cable-pul'
    config_refused lab "line 1: link: 'wifi'" 'link = wifi'
    config_refused lab "line 2: fence is already set on line 1" 'fence = none' 'fence = reset'
    config_refused lab "line 1: read-only: 'maybe'" 'read-only = maybe'
    config_refused lab "line 1: nbd needs a value" 'nbd ='
    config_refused lab "line 1: overwrite cannot be set in a file" 'overwrite = yes'
    config_refused lab "line 3: no-path-timeout: '5' is not a time" '[disk 0]' 'read-only' 'no-path-timeout = 5'
    config_refused lab "line 2: fence cannot be set for one disk" '[disk 0]' 'fence = none'
    config_refused lab "line 1: disk: 'database' is not a disk" '[disk database]'
    config_refused target "line 1: 'disk' is not a kind of section" '[disk 0]'
    config_refused attach "line 1: this target has no path" '[target a]' 'weight = 2'
    refuses 1 "cannot read 'missing.conf'" twinpath lab --config missing.conf
    refuses 2 "too large" twinpath lab --config /dev/zero
}
run_case configuration_errors_name_the_line

the_command_line_wins_over_the_example_files() {
    prepare
    local examples=$here/../../tools/packaging/examples
    twinpath attach --config "$examples/attach.conf" --print-config >printed.conf
    grep -Fx 'disk-settings = 0,no-path-timeout=forever' printed.conf
    twinpath attach --config printed.conf --print-config | cmp - printed.conf
    twinpath attach --config "$examples/attach.conf" --no-path-timeout 5s --path ::1,::2 --print-config >changed.conf
    [ "$(grep -E '^(no-)?path|^disk' changed.conf)" = $'path = ::1,::2\nno-path-timeout = 5s\ndisk-settings = 0' ]
    twinpath target --config "$examples/target.conf" --size 2G --print-config | grep 'img,block-size=512$'
}
run_case the_command_line_wins_over_the_example_files

metric() { awk -v name="$1" 'index($1, name) == 1 { sum += $2 } END { print sum + 0 }' metrics.txt; }

a_failover_shows_in_events_top_and_metrics() {
    start_both --policy failover
    twinpath events --follow --json >events.json &
    local follower=$!
    defer end_process "$follower"
    on_target fault target hold-write
    disk_io -c 'write 0 64k' &
    wait_until 15 target_status_is '.held_writes == 1'
    twinpath fault hca0 cut
    wait_until 15 grep -q fence_started events.json
    on_target fault target release
    wait "$!"
    disk_io -c 'read 0 4k' -c 'read 4k 4k'

    twinpath events | grep -E '^[0-9-]{10} [0-9:.]{12}  path_failed +path hca0/'
    on_target events | grep "fence from $net.12"
    twinpath top --interval 100ms >top.txt
    grep -E '^LUN 0 .* degraded' top.txt
    grep -E '^ hca0/.* failed' top.txt
    grep 'fault on hca0: cut' top.txt
    if grep $'\e' top.txt; then fail "there is colour in a file"; fi
    on_target top --interval 100ms | grep "^$net.12 *open"

    twinpath metrics >metrics.txt
    [ "$(metric twinpath_path_reads_total) $(metric twinpath_path_written_bytes_total)" = "2 65536" ]
    [ "$(metric twinpath_path_command_duration_seconds_count)" = 3 ]
    grep -E '^twinpath_disk_state\{.*state="degraded"\} 1$' metrics.txt
    on_target metrics | grep -E '^twinpath_lun_written_bytes_total\{.*\} 65536$'

    twinpath detach
    wait "$follower"
    jq -se 'map(.sequence) == [range(1; length + 1)] and
        map(select(.path | startswith("hca0")) | .kind | select(test("failed|fence")))
            == ["path_failed", "fence_started", "fence_finished"]' events.json
}
run_case a_failover_shows_in_events_top_and_metrics

waiting_for_credits_is_counted() {
    prepare
    start_target --lun mem:8M --request-limit 2
    start_attach "${both_paths[@]}"
    expect_status '[.disks[0].paths[].credit_stalls] == [0, 0]'
    disk_io -c 'write 0 8M'
    expect_status '[.disks[0].paths[].credit_stalls] | add > 0'
}
run_case waiting_for_credits_is_counted

http_get() {
    local connection
    exec {connection}<>"/dev/tcp/$net.31/9791"
    printf 'GET %s HTTP/1.1\r\nHost: test\r\n\r\n' "$1" >&"$connection"
    cat <&"$connection" >response.txt
    head -n 1 response.txt
}

is_unavailable() { [[ $(http_get /metrics) == *503* ]]; }

metrics_are_served_past_silent_clients() {
    start_both
    serve metrics twinpath metrics --listen "$net.31"
    local silent
    # shellcheck disable=SC2034  # they only stay open
    for _ in {1..70}; do exec {silent}<>"/dev/tcp/$net.31/9791"; done
    [[ $(http_get /) == *404* && $(http_get /metrics) == *200* ]]
    grep -E '^twinpath_disk_size_bytes\{.*\} 67108864$' response.txt
    twinpath detach
    wait_until 5 is_unavailable
}
run_case metrics_are_served_past_silent_clients

# series_of FILE VALUES: each sample that the rules may use, for promtool, with "@" for its value.
series_of() {
    grep -E '^twinpath_(disk_state|disk_failed|events|lun_size)' "$1" | jq -R --arg values "$2" '
        capture("(?<labels>.*)} (?<value>.*)") as $sample |
        {series: ($sample.labels + ",job=\"twinpath\",instance=\"host\"}"), values: ($values | gsub("@"; $sample.value))}'
}

up_is() { jq -n --arg values "$1" '{series: "up{job=\"twinpath\",instance=\"host\"}", values: $values}'; }

# alerts_are NAME...: those that fire after ten minutes of the series on standard input.
alerts_are() {
    jq -s '{rule_files: ["rules.yml"], tests: [{interval: "1m", input_series: ., promql_expr_test: [{
        expr: "count by (alertname) (ALERTS{alertstate=\"firing\"})", eval_time: "10m",
        exp_samples: [$ARGS.positional[] | {labels: "{alertname=\"\(.)\"}", value: 1}]}]}]}' --args "$@" >test.yml
    promtool test rules test.yml
}

the_manuals_alerts_fire() {
    command -v promtool >/dev/null || skip "it needs promtool"
    start_both
    sed -n '/^```yaml/,/^```$/{/^```/!p}' "$here/../../docs/operating.md" >rules.yml
    await_status '.disks[0].state == "healthy"'
    twinpath metrics >well
    on_target metrics >target
    promtool check metrics <well
    twinpath fault hca0 down
    await_status '.disks[0].state == "degraded"'
    twinpath metrics >degraded

    { up_is 1x10 && series_of well @x10; } | alerts_are
    { up_is 1x10 && series_of degraded @x10; } | alerts_are TwinpathPathMissing
    # The attach dies, and the exporter answers 503; or it finds a target instead; or it is gone.
    { up_is '1x4 0x5' && series_of well '@x4 stale'; } | alerts_are TwinpathDown
    { up_is 1x10 && series_of target @x10; } | alerts_are TwinpathDown
    alerts_are TwinpathNotScraped </dev/null
    local counter
    for counter in failed_requests:IoErrors {cache_lost,key_lost,store_failed}:DataAtRisk; do
        grep -h "${counter%:*}" well target >rising
        grep -v "${counter%:*}" well >steady
        { up_is 1x10 && series_of steady @x10 && series_of rising '0x8 1 1'; } | alerts_are "Twinpath${counter#*:}"
    done
}
run_case the_manuals_alerts_fire

doctor_finds() { json_is "any(.checks[]; $1)" doctor.json; }

doctor_says_what_to_mend() {
    prepare
    start_target --lun mem:8M --allow "$net.11"
    printf 'nbd = unused\npath = %s\n' "$net.11,$net.21" >attach.conf
    twinpath doctor --config attach.conf --json >doctor.json
    doctor_finds '.check == "socket directory" and .result == "ok"'
    doctor_finds '(.check | startswith("MTU")) and (.detail | contains("4096"))'
    twinpath doctor --path "$net.12,$net.21" --json >doctor.json && fail "a refused path passed"
    doctor_finds '.result == "failed" and (.detail | contains("denies access")) and .advice != ""'
}
run_case doctor_says_what_to_mend

doctor_finds_a_route_that_drops_large_packets() {
    prepare
    start_target --lun mem:8M
    twinpath fault all drop-large 3K --control "$work/target.control"
    twinpath doctor --path "$net.11,$net.21" --json >doctor.json
    doctor_finds '.result == "warning" and (.detail | contains("only 2048")) and (.advice | contains("--mtu 2048"))'
}
run_case doctor_finds_a_route_that_drops_large_packets

doctor_notices_that_io_uring_is_forbidden() {
    prepare
    env -u TWINPATH_IO "$build/test/without-io-uring" twinpath doctor --json >doctor.json
    doctor_finds '.check == "io_uring" and .result == "warning" and (.detail | contains("epoll"))'
    TWINPATH_IO=io_uring exits_with 1 "$build/test/without-io-uring" twinpath doctor --json >doctor.json
    doctor_finds '.check == "io_uring" and (.advice | contains("io_uring_disabled"))'
    TWINPATH_IO=io_uring twinpath doctor --json >doctor.json || skip "io_uring is refused here"
    doctor_finds '.check == "io_uring" and .result == "ok"'
}
run_case doctor_notices_that_io_uring_is_forbidden

a_full_log_pipe_holds_up_nothing() {
    prepare
    start_target --lun mem:8M
    mkfifo log
    local unread
    # shellcheck disable=SC2034  # it only stays open
    exec {unread}<>log
    dd if=/dev/zero of=log bs=4k oflag=nonblock 2>/dev/null || true
    start_attach "${both_paths[@]}" 2>log
    twinpath fault hca0 down
    disk_io -c 'write -P 7 0 64k' -c 'read -P 7 0 64k'
    kill -TERM "$attach_pid"
    wait_until 15 has_ended "$attach_pid"
    wait "$attach_pid"
}
run_case a_full_log_pipe_holds_up_nothing

has_heard() { [ "$(cat heard)" = "$1" ]; }

the_service_manager_hears_of_start_and_stop() {
    prepare
    socat -u UNIX-RECV:notify OPEN:heard,creat &
    defer end_process "$!"
    wait_until 5 test -S notify -a -e heard
    # Neither lab's target nor the command may speak for it.
    NOTIFY_SOCKET=$work/notify twinpath lab --lun mem:8M --run '[ -z "$NOTIFY_SOCKET" ]'
    wait_until 5 has_heard READY=1STOPPING=1
    NOTIFY_SOCKET=$work/notify start_target --lun mem:8M
    wait_until 5 has_heard READY=1STOPPING=1READY=1
}
run_case the_service_manager_hears_of_start_and_stop

sockets_and_state_are_private_whatever_the_umask() {
    umask 0
    prepare
    start_target --lun disk.img --size 8M
    start_attach "${both_paths[@]}"
    compgen -G 'state/*.nexus'
    [ -z "$(find nbd ./*.control state disk.img -perm /077)" ]
    mkdir open
    refuses 1 "only you can write" twinpath attach --path "$net.13,$net.21" --nbd other --state-dir open
}
run_case sockets_and_state_are_private_whatever_the_umask

an_initiator_id_is_claimed_before_its_login() {
    prepare
    start_target --lun mem:8M
    local id
    id=$(printf '%016x%016x' "$$" "$RANDOM")
    start_attach --path "$net.11,$net.21" --initiator-id "$id" --read-only
    local second=(--path "$net.12,$net.22" --initiator-id "$id")
    refuses 1 "initiator port ID $id is in use by" twinpath discover "${second[@]}"
    refuses 1 "is in use by process" twinpath attach "${second[@]}" --nbd other --state-dir elsewhere
    [ "$(twinpath discover "${second[@]}" --print-ids)" = "$id" ]
    target_status_is '.counters.logins == 1'
    twinpath path remove hca0
    twinpath discover "${second[@]}"
}
run_case an_initiator_id_is_claimed_before_its_login

# The target stays frozen throughout, so an answer that depended on it would never come.
status_answers_while_the_target_is_frozen() {
    start_both --stall-timeout 1h
    kill -STOP "$target_pid"
    disk_io -c 'write 0 4k' &
    await_status '.disks[0].requests_in_flight > 0'
    twinpath events
    twinpath metrics | grep -E '^twinpath_disk_requests_in_flight\{.*\} 1$'
    kill -CONT "$target_pid"
    wait "$!"
}
run_case status_answers_while_the_target_is_frozen
