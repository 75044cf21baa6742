#include "tools/common/memory_pressure.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <array>
#include <string_view>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/log.hpp"

namespace twinpath::tools {
namespace {

constexpr const char* kOomScoreFile = "/proc/self/oom_score_adj";
constexpr std::string_view kExemptScore = "-1000";

bool set_oom_score(std::string_view score) {
    const FileDescriptor file(open(kOomScoreFile, O_WRONLY | O_CLOEXEC));
    return file && write(file.get(), score.data(), score.size()) > 0;
}

}  // namespace

void prepare_for_memory_pressure() {
    if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) < 0) {
        log::debug("not marked as an I/O flusher, which needs CAP_SYS_RESOURCE");
    }
    // Killing it would free no dirty page, and lose them all.
    if (!set_oom_score(kExemptScore)) {
        log::debug("not exempt from out-of-memory kills, which needs CAP_SYS_RESOURCE");
    }
    if (mlockall(MCL_CURRENT | MCL_ONFAULT) < 0) {
        log::debug("not locked into memory, which needs CAP_IPC_LOCK");
    }
}

void give_up_memory_privileges() {
    prctl(PR_SET_IO_FLUSHER, 0, 0, 0, 0);
    const FileDescriptor file(open(kOomScoreFile, O_RDONLY | O_CLOEXEC));
    std::array<char, kExemptScore.size()> score{};
    if (file && read(file.get(), score.data(), score.size()) > 0 &&
        std::string_view(score.data(), score.size()) == kExemptScore) {
        set_oom_score("0");
    }
}

}  // namespace twinpath::tools
