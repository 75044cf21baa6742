# shellcheck shell=bash
# The workloads by which stacks are compared, and the arithmetic on their results.
# shellcheck disable=SC2034  # for the benchmarks

workloads=(read-4k-1 read-4k-32 write-4k-32 read-1m-8 write-1m-8)

# workload_options WORKLOAD: for fio. Small requests are random, and large ones sequential.
workload_options() {
    local direction size depth
    IFS=- read -r direction size depth <<<"$1"
    [ "$size" = 1m ] || direction=rand$direction
    printf '%s\n' --rw="$direction" --bs="$size" --iodepth="$depth" --norandommap --time_based \
        --lat_percentiles=1 --clat_percentiles=0 --percentile_list=99
}

# Turns what fio prints with --output-format=json into a result.
fio_result() {
    sed -n '/^{/,$p' | jq -cen 'input.jobs[0] | select(.error == 0) | [.read, .write] | max_by(.total_ios) |
        {iops, ios: .total_ios, p99_us: (.lat_ns.percentile["99.000000"] / 1000)}'
}

# For jq programs whose input is the array of all results, each with its stack and workload.
# shellcheck disable=SC2016  # jq's variables
jq_statistics='
    def median: sort | (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;
    def runs($stack; $workload): map(select(.stack == $stack and .workload == $workload));
    def grouped: round | tostring | if length > 3 then (.[:-3] | tonumber | grouped) + "," + .[-3:] else . end;
    def fixed($places): pow(10; $places) as $scale | (. * $scale | floor) as $whole |
        "\($whole / $scale | floor).\($whole % $scale + $scale | tostring | .[1:])";
    def figure: if . < 100 then fixed(1) else grouped end;
    def speed: map(.iops) | "\(median | figure) (\(min | figure) to \(max | figure))";
    def ratio($other): (map(.iops) | median) / ($other | map(.iops) | median);
    def title: split("-") | if .[1] == "4k" then "4 KiB \(.[0]), depth \(.[2]), IOPS"
                            else "1 MiB \(.[0]), depth \(.[2]), MiB/s" end;
    def row: "| " + join(" | ") + " |";'

describe_machine() {
    echo "$(nproc) cores of $(sed -n 's/^model name[^:]*: //p;T;q' /proc/cpuinfo), Linux $(uname -r)," \
        "$(fio --version), load average $(cut -d' ' -f1 /proc/loadavg) at the start"
}
