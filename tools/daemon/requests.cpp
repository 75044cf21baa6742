#include "tools/daemon/requests.hpp"

namespace twinpath::daemon {
namespace {

using host::Words;

const char* manner(bool force) {
    return force ? "force" : "gently";
}

struct Encoder {
    // A parcel's text is itself words that each end with a NUL.
    Words operator()(const AddExport& request) const {
        tools::Parcel parcel;
        request.spec.pack(parcel);
        Words words = *host::decode_request(parcel.encode());
        words.insert(words.begin(), {"export", "add"});
        return words;
    }
    Words operator()(const RemoveExport& request) const {
        return {"export", "remove", request.disk, manner(request.force)};
    }
    Words operator()(ListExports /*request*/) const { return {"export", "list"}; }
    Words operator()(Detach request) const { return {"detach", manner(request.force)}; }
    Words operator()(Restart /*request*/) const { return {"restart"}; }
    Words operator()(AwaitReady /*request*/) const { return {"ready"}; }
};

std::optional<Request> decode_addition(const Words& words) {
    const auto parcel = tools::Parcel::decode(host::encode_request(words));
    const ExportSpec spec = ExportSpec::unpack(parcel.value_or(tools::Parcel()));
    const bool is_whole = spec.is_wanted() && spec.place().value_or("/").starts_with('/') &&
                          !(spec.file && (spec.block || spec.mount_dir));
    return is_whole ? std::optional<Request>(AddExport{spec}) : std::nullopt;
}

}  // namespace

Words encode(const Request& request) {
    return std::visit(Encoder{}, request);
}

std::optional<Request> decode(const Words& words) {
    const std::string& name = words.front();
    const std::string action = name == "export" && words.size() > 1 ? words[1] : "";
    const bool force = words.back() == manner(true);
    if (action == "add") {
        return decode_addition({words.begin() + 2, words.end()});
    }
    if (action == "remove" && words.size() == 4) {
        return RemoveExport{words[2], force};
    }
    if (action == "list") {
        return ListExports{};
    }
    if (name == "detach") {
        return Detach{force};
    }
    if (name == "restart") {
        return Restart{};
    }
    return name == "ready" ? std::optional<Request>(AwaitReady{}) : std::nullopt;
}

}  // namespace twinpath::daemon
