#include "tools/common/oom_exemption.hpp"

#include <fcntl.h>

#include <array>
#include <string_view>

#include "transport/io/file_descriptor.hpp"

namespace twinpath::tools {
namespace {

constexpr const char* kOomScoreFile = "/proc/self/oom_score_adj";
constexpr std::string_view kExemptScore = "-1000";

bool set_oom_score(std::string_view score) {
    const FileDescriptor file(open(kOomScoreFile, O_WRONLY | O_CLOEXEC));
    return file && write(file.get(), score.data(), score.size()) > 0;
}

}  // namespace

bool claim_oom_exemption() {
    return set_oom_score(kExemptScore);
}

void give_up_oom_exemption() {
    const FileDescriptor file(open(kOomScoreFile, O_RDONLY | O_CLOEXEC));
    std::array<char, kExemptScore.size()> score{};
    if (file && read(file.get(), score.data(), score.size()) > 0 &&
        std::string_view(score.data(), score.size()) == kExemptScore) {
        set_oom_score("0");
    }
}

}  // namespace twinpath::tools
