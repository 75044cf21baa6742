#include "tools/stack/survey_client.hpp"

#include "tools/host/status_parts.hpp"
#include "tools/stack/routes.hpp"

namespace twinpath::stack {
namespace {

using host::Json;

// Beyond the time that the attach may take to try a path.
constexpr Duration kAnswerPatience = 5s;

struct AttachAnswer {
    pid_t process = 0;
    IpAddress local;
    std::string text;
};

std::optional<IpAddress> local_of(const PathSpec& path, const host::HcaSetOptions& hcas) {
    if (!path.follows_route) {
        return path.local;
    }
    const Result<IpAddress> local = local_address_for(path.portal.address, hcas);
    return local ? std::optional(*local) : std::nullopt;
}

// The path goes after the request's first word.
std::optional<AttachAnswer> ask_attach(host::Words request, const PathSpec& path,
                                       const host::HcaSetOptions& hcas, Duration timeout) {
    const std::optional<IpAddress> local = local_of(path, hcas);
    if (!local || hcas.provider != host::Provider::emulated) {
        return std::nullopt;
    }
    const std::optional<pid_t> process = host::holder_of(*local, hcas).process;
    const std::optional<std::string> control =
        process ? host::control_path_of(*process) : std::nullopt;
    if (!control) {
        return std::nullopt;
    }
    std::string text = local->to_string() + "," + path.portal.to_string();
    text += path.settings.initiator_id ? ",initiator-id=" + path.settings.initiator_id->to_string()
                                       : "";
    text += path.target_id ? ",target-id=" + path.target_id->to_string() : "";
    request.insert(request.begin() + 1, text);
    const Result<std::string> answer =
        host::send_control_request(*control, request, timeout + kAnswerPatience);
    return answer ? std::optional(AttachAnswer{*process, *local, *answer}) : std::nullopt;
}

template <typename Predicate>
void keep_if(Json& list, const Predicate& is_wanted) {
    std::erase_if(list.get_ref<Json::array_t&>(), std::not_fn(is_wanted));
}

// Returns the path as a disk shows it, if it is down and so lists none.
std::optional<Json> keep_only_path(Json& status, const IpAddress& local, const Endpoint& portal) {
    keep_if(status.at("hcas"),
            [&](const Json& hca) { return hca.at("address") == local.to_string(); });
    const Json hca = status.at("hcas").at(0).at("name");
    const auto leads_there = [&](const Json& path) {
        return path.at("target") == portal.to_string();
    };
    const auto is_it = [&](const Json& path) { return path.at("hca") == hca && leads_there(path); };
    keep_if(status.at("pending_paths"), is_it);
    for (Json& controller : status.at("controllers")) {
        keep_if(controller.at("paths"), leads_there);
    }
    keep_if(status.at("controllers"), [&](const Json& controller) {
        return controller.at("hca") == hca && !controller.at("paths").empty();
    });
    std::optional<Json> down;
    for (Json& disk : status.at("disks")) {
        for (const Json& path : disk.at("paths")) {
            if (is_it(path) && !path.contains("mtu")) {
                down = path;
            }
        }
        keep_if(disk.at("paths"),
                [&](const Json& path) { return is_it(path) && path.value("listed", false); });
    }
    keep_if(status.at("disks"), [](const Json& disk) { return !disk.at("paths").empty(); });
    return down;
}

Error problem_of(const Json& path) {
    const std::string reason = path.at("reason");
    return {Errc::unreachable,
            reason.empty() ? "no answer yet; check the address and the target" : reason};
}

PathSurvey read_survey(const AttachAnswer& answer, const Endpoint& portal) {
    PathSurvey survey{.process = answer.process, .local = answer.local};
    Json status = Json::parse(answer.text);
    if (status.contains("problem")) {
        survey.problem = Error{Errc::rejected, status["problem"]};
        return survey;
    }
    if (status.contains("expected_mtu")) {
        survey.expected_mtu = status["expected_mtu"].get<uint32_t>();
        status.erase("expected_mtu");
    }
    const std::optional<Json> down = keep_only_path(status, answer.local, portal);
    Error problem = down ? problem_of(*down)
                         : Error{Errc::not_found, "the target shows no disk; give it a LUN"};
    for (const Json& path : status["pending_paths"]) {
        problem = problem_of(path);
    }
    // What a path listed before it failed is no longer known.
    keep_if(status["disks"], [&](const Json& disk) {
        for (const Json& path : disk.at("paths")) {
            if (path.contains("mtu")) {
                survey.mtu = path["mtu"].get<uint32_t>();
                return true;
            }
            problem = problem_of(path);
        }
        return false;
    });
    survey.disks = status["disks"].size();
    if (survey.disks == 0) {
        survey.problem = problem;
    }
    survey.status = host::dump(status);
    return survey;
}

// An HCA's name is the whole of these fields, or all before their first slash.
void rename_hcas(Json& value, const std::map<std::string, std::string>& names) {
    for (const char* field : {"hca", "id", "location"}) {
        if (value.contains(field)) {
            auto& text = value[field].get_ref<std::string&>();
            if (const auto name = names.find(text.substr(0, text.find('/'))); name != names.end()) {
                text.replace(0, name->first.size(), name->second);
            }
        }
    }
}

// Adds the element, or else its "paths" to those of the one that has the same `key`.
void merge_into(Json& list, const Json& element, const char* key) {
    const auto same = std::ranges::find_if(list.get_ref<Json::array_t&>(), [&](const Json& other) {
        return other[key] == element[key];
    });
    if (same == list.get_ref<Json::array_t&>().end()) {
        list.push_back(element);
    } else if (element.contains("paths")) {
        (*same)["paths"].insert((*same)["paths"].end(), element["paths"].begin(),
                                element["paths"].end());
    }
}

}  // namespace

std::optional<PathSurvey> ask_attach_to_survey(const PathSpec& path,
                                               const host::HcaSetOptions& hcas, Duration timeout) {
    const auto answer =
        ask_attach({"survey", std::to_string(timeout / 1ms) + "ms"}, path, hcas, timeout);
    try {
        return answer ? std::optional(read_survey(*answer, path.portal)) : std::nullopt;
    } catch (const Json::exception&) {
        return std::nullopt;
    }
}

std::optional<srp::PortId> ask_attach_for_id(const PathSpec& path,
                                             const host::HcaSetOptions& hcas) {
    const auto answer = ask_attach({"initiator-id"}, path, hcas, {});
    const Result<srp::PortId> id = srp::PortId::parse(answer ? answer->text : "");
    return id ? std::optional(*id) : std::nullopt;
}

std::string merge_statuses(std::span<const std::string> statuses, std::span<const PathSpec> paths,
                           const host::HcaSetOptions& hcas) {
    std::map<std::string, std::string> by_address;
    for (const PathSpec& path : paths) {
        const std::optional<IpAddress> local = local_of(path, hcas);
        by_address.try_emplace(local ? local->to_string() : path.portal.to_string(),
                               host::HcaSet::name_of(by_address.size()));
    }
    Json all{{"role", "initiator"}, {"events", Json::object()}};
    for (const char* list : {"disks", "pending_paths", "controllers", "hcas"}) {
        all[list] = Json::array();
    }
    for (const std::string& text : statuses) {
        Json status = Json::parse(text);
        all["events"] = status["events"];
        std::map<std::string, std::string> names;
        for (Json& hca : status["hcas"]) {
            hca["name"] = names[hca["name"]] = by_address[hca["address"]];
            merge_into(all["hcas"], hca, "name");
        }
        for (Json& path : status["pending_paths"]) {
            rename_hcas(path, names);
            all["pending_paths"].push_back(path);
        }
        for (Json& controller : status["controllers"]) {
            rename_hcas(controller, names);
            merge_into(all["controllers"], controller, "location");
        }
        for (Json& disk : status["disks"]) {
            for (Json& path : disk["paths"]) {
                rename_hcas(path, names);
            }
            merge_into(all["disks"], disk, "wwid");
        }
    }
    std::ranges::stable_sort(all["hcas"].get_ref<Json::array_t&>(), {}, [](const Json& hca) {
        const std::string name = hca["name"];
        return std::pair(name.size(), name);
    });
    return host::dump(all);
}

}  // namespace twinpath::stack
