#include "tools/monitor/status_text.hpp"

#include <fmt/core.h>

#include "tools/monitor/json_view.hpp"
#include "tools/monitor/lines.hpp"

namespace twinpath::monitor {
namespace {

std::string size_of(const Json& object) {
    return format_size(object.at("size").get<uint64_t>());
}

std::string table(const std::vector<Row>& rows) {
    std::string text;
    for (const std::string& line : aligned(rows)) {
        text += "  " + line + "\n";
    }
    return text;
}

// One row for each object, with a column for each of the named fields.
std::string table(const Json& objects, const Row& names) {
    std::vector<Row> rows{names};
    for (std::string& heading : rows.front()) {
        for (char& letter : heading) {
            letter = letter == '_' ? ' ' : static_cast<char>(std::toupper(letter));
        }
    }
    for (const Json& object : objects) {
        Row& row = rows.emplace_back();
        for (const std::string& name : names) {
            row.push_back(name == "size" ? size_of(object) : field(object, name));
        }
    }
    return table(rows);
}

std::string paths_text(Json paths) {
    std::string reasons;
    for (Json& path : paths) {
        const std::chrono::duration<double> age(path.at("state_seconds").get<double>());
        path["path"] = path.at("id");
        path["for"] = format_duration(std::chrono::duration_cast<Duration>(age));
        if (!field(path, "reason").empty()) {
            reasons += fmt::format("  {}: {}\n", field(path, "id"), field(path, "reason"));
        }
    }
    return table(paths, {"path", "state", "for", "access", "priority", "reads", "writes", "logins",
                         "failures"}) +
           reasons;
}

std::string faults_text(const Json& owner, const std::string& name) {
    const Json& faults = owner.at("faults");
    return faults.empty() ? "" : fmt::format("fault on {}: {}\n", name, text_of(faults));
}

std::string initiator_text(const Json& status) {
    std::string text;
    for (const Json& disk : status.at("disks")) {
        text += fmt::format("{}  LUN {}  {} {}\n  {}  size={}  block={}  policy={}  fence={}{}\n",
                            field(disk, "wwid"), field(disk, "lun"), field(disk, "vendor"),
                            field(disk, "product"), field(disk, "state"), size_of(disk),
                            field(disk, "block_size"), field(disk, "policy"), field(disk, "fence"),
                            disk.at("read_only") == true ? "  read-only" : "");
        if (!field(disk, "note").empty()) {
            text += fmt::format("  {}\n", field(disk, "note"));
        }
        text += paths_text(disk.at("paths"));
    }
    return text.empty() ? "no disk yet\n" + paths_text(status.at("pending_paths")) : text;
}

std::string allowed_hosts_text(const Json& luns) {
    std::string text;
    for (const Json& lun : luns) {
        if (const Json allowed = lun.value("allow", Json::array()); !allowed.empty()) {
            text += fmt::format("  LUN {} is only for {}\n", field(lun, "lun"), text_of(allowed));
        }
    }
    return text;
}

std::string target_text(const Json& status) {
    return fmt::format("target {}\n", field(status, "target_port_id")) +
           table(status.at("luns"), {"lun", "wwid", "size", "reads", "writes", "errors", "store"}) +
           allowed_hosts_text(status.at("luns")) + "channels\n" +
           table(status.at("channels"),
                 {"port", "peer", "initiator_port_id", "state", "commands", "deepest_queue"}) +
           faults_text(status, "the target");
}

std::string program_text(const Json& status) {
    Json hcas = status.at("hcas");
    for (Json& hca : hcas) {
        hca.update(Json(hca.at("objects")));
        hca.update(Json(hca.at("counters")));
        hca["process"] = hca.at("process").is_null() ? "none" : hca.at("process");
    }
    return field(status, "command") + "\n" +
           table(hcas, {"name", "address", "port_state", "process", "queue_pairs", "packets_sent",
                        "packets_received", "retransmitted_packets"});
}

std::string controllers_text(const Json& status, const Json& hca) {
    std::string text;
    for (const Json& controller : status.value("controllers", Json::array())) {
        if (controller.at("hca") != hca.at("name")) {
            continue;
        }
        text +=
            fmt::format("  I/O unit {}\n    controller {}  {}\n", field(controller, "unit_guid"),
                        field(controller, "ioc_guid"), field(controller, "name"));
        for (const Json& path : controller.at("paths")) {
            text += fmt::format("      {}  target port ID {}\n", field(path, "target"),
                                field(path, "target_port_id"));
        }
    }
    return text;
}

std::string one_hca_text(const Json& hca) {
    std::vector<Row> rows;
    for (const auto& [name, value] : hca.items()) {
        if (value.is_object()) {
            rows.push_back({name + ":"});
            for (const auto& [inner_name, inner_value] : value.items()) {
                rows.push_back({"  " + printable(inner_name), text_of(inner_value)});
            }
        } else if (name != "name") {
            rows.push_back({printable(name), value.empty() ? "none" : text_of(value)});
        }
    }
    return field(hca, "name") + "\n" + table(rows);
}

}  // namespace

Result<std::string> status_text(const std::string& json) {
    return render(json, [](const Json& status) {
        const Json& role = status.at("role");
        std::string text = role == "target" ? target_text(status)
                           : role == "exec" ? program_text(status)
                                            : initiator_text(status);
        for (const Json& hca : status.at("hcas")) {
            text += faults_text(hca, field(hca, "name"));
        }
        return status.contains("io_backend")
                   ? text + "I/O runs on " + field(status, "io_backend") + "\n"
                   : text;
    });
}

Result<std::string> hca_text(const std::string& json) {
    return render(json, [](const Json& status) {
        std::string text;
        for (const Json& hca : status.at("hcas")) {
            text += one_hca_text(hca) + controllers_text(status, hca);
        }
        return text;
    });
}

Result<std::string> reservation_text(const std::string& json) {
    return render(json, [](const Json& status) {
        const auto or_none = [](const Json& value) {
            return value.empty() ? "none" : text_of(value);
        };
        std::string reservation = "none";
        if (const Json& held = status.at("reservation"); !held.is_null()) {
            const bool is_shared = held.at("holder").is_null();
            reservation =
                field(held, "type") + (is_shared ? "" : ", held by " + field(held, "holder"));
        }
        return table({{"our key", or_none(status.at("own_key"))},
                      {"keys, by path", or_none(status.at("keys"))},
                      {"reservation", reservation}});
    });
}

Result<std::string> discovery_text(const std::string& json) {
    return render(json, [](const Json& status) {
        std::string text;
        for (const Json& hca : status.at("hcas")) {
            text += fmt::format("{}  {}  CA GUID {}\n{}", field(hca, "name"), field(hca, "address"),
                                field(hca, "ca_guid"), controllers_text(status, hca));
        }
        if (!status.at("disks").empty()) {
            text += "disks\n" + table(status.at("disks"),
                                      {"lun", "wwid", "size", "block_size", "vendor", "product"});
        }
        return text;
    });
}

}  // namespace twinpath::monitor
