#include "tools/monitor/metrics.hpp"

#include <fmt/core.h>

#include <set>
#include <span>

#include "tools/monitor/json_view.hpp"

namespace twinpath::monitor {
namespace {

// A field of the status. It is a counter if its name ends in "_total".
struct Metric {
    const char* field;
    const char* name;
    const char* help;
};

constexpr std::array<Metric, 3> kDiskMetrics{{
    {"size", "disk_size_bytes", "The size of the disk."},
    {"requests_in_flight", "disk_requests_in_flight", "Requests that are queued or running."},
    {"failed_requests", "disk_failed_requests_total", "Requests that ended in an error."},
}};
constexpr std::array<Metric, 9> kPathMetrics{{
    {"reads", "path_reads_total", "Read commands completed."},
    {"writes", "path_writes_total", "Commands completed that changed data."},
    {"read_bytes", "path_read_bytes_total", "Bytes read."},
    {"written_bytes", "path_written_bytes_total", "Bytes written, zeroed or trimmed."},
    {"in_flight", "path_commands_in_flight", "Commands sent and not yet answered."},
    {"logins", "path_logins_total", "Logins that succeeded."},
    {"failures", "path_failures_total", "Times that the path failed."},
    {"retransmitted_packets", "path_retransmitted_packets_total",
     "Packets sent again since the login, for all disks of the path."},
    {"credit_stalls", "path_credit_stalls_total",
     "Times that I/O waited while the path had no credit."},
}};
constexpr std::array<Metric, 7> kLunMetrics{{
    {"size", "lun_size_bytes", "The size of the LUN."},
    {"reads", "lun_reads_total", "Read commands completed."},
    {"writes", "lun_writes_total", "Write commands completed."},
    {"read_bytes", "lun_read_bytes_total", "Bytes read."},
    {"written_bytes", "lun_written_bytes_total", "Bytes written."},
    {"flushes", "lun_flushes_total", "Flushes completed."},
    {"errors", "lun_errors_total", "Commands answered with another status than GOOD."},
}};
constexpr std::array<Metric, 2> kHcaMetrics{{
    {"dma_mappings", "hca_dma_mappings", "Live mappings of callers' buffers."},
    {"dma_faults", "hca_dma_faults_total", "Accesses to memory that was not mapped."},
}};

constexpr std::array kDiskStates{"healthy", "degraded", "queueing", "failed"};
constexpr std::array kPathStates{"connecting", "active", "standby",
                                 "suspect",    "failed", "disabled"};

// Powers of two, which are limits of the status's buckets too.
constexpr uint64_t kFirstLimitMicros = 16;
constexpr uint64_t kLastLimitMicros = 1 << 26;

std::string label(const std::string& name, const std::string& printable_value) {
    std::string text = name + "=\"";
    for (const char character : printable_value) {
        text += character == '"' || character == '\\' ? "\\" : "";
        text += character;
    }
    return text + '"';
}

// The format wants all samples of a metric together, under one description.
class Exposition {
public:
    void add(const std::string& name, const char* help, const std::string& labels,
             const Json& value) {
        if (value.is_number()) {
            family(name, name.ends_with("_total") ? "counter" : "gauge", help) +=
                sample(name, labels, value);
        }
    }

    void add_fields(std::span<const Metric> metrics, const Json& object,
                    const std::string& labels) {
        for (const Metric& metric : metrics) {
            add(metric.name, metric.help, labels, object.value(metric.field, Json()));
        }
    }

    // One sample for each field, told apart by a label.
    void add_each(const std::string& name, const char* help, const std::string& labels,
                  const std::string& by, const Json& object) {
        for (const auto& [key, value] : object.items()) {
            add(name, help, labels + (labels.empty() ? "" : ",") + label(by, printable(key)),
                value);
        }
    }

    void add_state(const std::string& name, std::span<const char* const> states, const Json& object,
                   const std::string& labels) {
        for (const char* state : states) {
            add(name, "1 for the present state, and 0 for the others.",
                labels + "," + label("state", state), object.at("state") == state ? 1 : 0);
        }
    }

    void add_latency(const std::string& name, const char* help, const Json& object,
                     const std::string& labels) {
        if (!object.contains("latency")) {
            return;
        }
        const LatencyBuckets buckets = buckets_of(object);
        auto next = buckets.begin();
        uint64_t count = 0;
        const auto count_up_to = [&](uint64_t limit) {
            for (; next != buckets.end() && next->first <= limit; ++next) {
                count += static_cast<uint64_t>(next->second);
            }
            return count;
        };
        std::string& text = family(name, "histogram", help);
        for (uint64_t limit = kFirstLimitMicros; limit <= kLastLimitMicros; limit *= 2) {
            const std::string seconds = fmt::format("{}", static_cast<double>(limit) / 1e6);
            text +=
                sample(name + "_bucket", labels + "," + label("le", seconds), count_up_to(limit));
        }
        text +=
            sample(name + "_bucket", labels + "," + label("le", "+Inf"), count_up_to(UINT64_MAX));
        text += sample(name + "_sum", labels, object["latency"].at("seconds").get<double>());
        text += sample(name + "_count", labels, count);
    }

    std::string text() const {
        std::string all;
        for (const auto& [name, lines] : families_) {
            all += lines;
        }
        return all;
    }

private:
    static std::string sample(const std::string& name, const std::string& labels,
                              const Json& value) {
        return fmt::format("twinpath_{}{} {}\n", name, labels.empty() ? "" : "{" + labels + "}",
                           value.dump());
    }

    std::string& family(const std::string& name, const char* type, const char* help) {
        std::string& text = families_[name];
        if (text.empty()) {
            text =
                fmt::format("# HELP twinpath_{0} {1}\n# TYPE twinpath_{0} {2}\n", name, help, type);
        }
        return text;
    }

    std::map<std::string, std::string> families_;
};

void add_disk_metrics(Exposition& metrics, const Json& disk) {
    const std::string of_disk = label("wwid", field(disk, "wwid"));
    metrics.add_fields(kDiskMetrics, disk, of_disk);
    metrics.add_state("disk_state", kDiskStates, disk, of_disk);
    metrics.add_latency("disk_request_duration_seconds",
                        "From submission to completion, with any failover.", disk, of_disk);
    std::multiset<std::string> seen;
    for (const Json& path : disk.at("paths")) {
        // One address may lead to several controllers, and a series must not be there twice.
        std::string id = field(path, "id");
        seen.insert(id);
        id += seen.count(id) == 1 ? "" : fmt::format("#{}", seen.count(id));
        const std::string of_path = of_disk + "," + label("path", id);
        metrics.add_fields(kPathMetrics, path, of_path);
        metrics.add_state("path_state", kPathStates, path, of_path);
        metrics.add_latency("path_command_duration_seconds",
                            "From sending a command to its good answer.", path, of_path);
    }
}

void add_target_metrics(Exposition& metrics, const Json& status) {
    for (const Json& lun : status.at("luns")) {
        metrics.add_fields(
            kLunMetrics, lun,
            label("lun", field(lun, "lun")) + "," + label("wwid", field(lun, "wwid")));
    }
    uint64_t in_flight = 0;
    for (const Json& channel : status.at("channels")) {
        in_flight += channel.at("in_flight").get<uint64_t>();
    }
    metrics.add("target_channels", "Channels that are open or draining.", "",
                status.at("channels").size());
    metrics.add("target_commands_in_flight", "Commands received and not yet answered.", "",
                in_flight);
    metrics.add_each("target_events_total", "The target's counters, as status shows them.", "",
                     "name", status.at("counters"));
}

}  // namespace

Result<std::string> metrics_text(const std::string& status_json) {
    return render(status_json, [](const Json& status) {
        Exposition metrics;
        if (status.at("role") == "target") {
            add_target_metrics(metrics, status);
        } else {
            for (const Json& disk : status.at("disks")) {
                add_disk_metrics(metrics, disk);
            }
        }
        for (const Json& hca : status.at("hcas")) {
            const std::string of_hca = label("hca", field(hca, "name"));
            metrics.add_fields(kHcaMetrics, hca, of_hca);
            metrics.add("hca_port_up", "1 if the port is active.", of_hca,
                        hca.at("port_state") == "active" ? 1 : 0);
            metrics.add_each("hca_events_total",
                             "The HCA's counters, as 'twinpath hca' shows them.", of_hca, "name",
                             hca.at("counters"));
        }
        metrics.add_each("events_total", "Entries made in the event log.", "", "kind",
                         status.at("events"));
        return metrics.text();
    });
}

}  // namespace twinpath::monitor
