// All fuzzers in one program, since compiling is most of what a short run costs.
//
//   twinpath_fuzz --list
//   twinpath_fuzz --fuzzer=NAME --write-seeds=DIRECTORY
//   twinpath_fuzz --fuzzer=NAME [LIBFUZZER OPTION]... CORPUS|INPUT...

#include <fmt/core.h>

#include "test/fuzz/fuzzer.hpp"
#include "transport/io/log.hpp"

// In place of the real log, whose library is slow to compile.
void twinpath::log::write(Level /*level*/, std::string_view /*message*/) {}

namespace twinpath::fuzz {
namespace {

Fuzzer chosen_fuzzer;

std::vector<Fuzzer> all_fuzzers() {
    std::vector<Fuzzer> all;
    for (const auto group : {message_fuzzers, rdma_cm_fuzzers, tampering_fuzzers, scsi_fuzzers,
                             nbd_fuzzers, text_fuzzers}) {
        std::ranges::copy(group(), std::back_inserter(all));
    }
    return all;
}

// libFuzzer leaves alone the arguments that start with two dashes.
std::optional<std::string_view> value_of(std::span<char*> arguments, std::string_view prefix) {
    for (const std::string_view argument : arguments) {
        if (argument.starts_with(prefix)) {
            return argument.substr(prefix.size());
        }
    }
    return std::nullopt;
}

void write_seeds(std::string_view directory) {
    size_t number = 0;
    for (const Buffer& seed : chosen_fuzzer.seeds()) {
        std::FILE* file = std::fopen(fmt::format("{}/seed-{}", directory, ++number).c_str(), "wb");
        check(file != nullptr, "a seed's file is made");
        const size_t written = std::fwrite(seed.data(), 1, seed.size(), file);
        check(std::fclose(file) == 0 && written == seed.size(), "a seed is written");
    }
    check(number > 0, "there are seeds");
}

void choose_fuzzer(std::span<char*> arguments) {
    const std::vector<Fuzzer> fuzzers = all_fuzzers();
    if (value_of(arguments, "--list")) {
        for (const Fuzzer& fuzzer : fuzzers) {
            fmt::print("{}\n", fuzzer.name);
        }
        std::exit(0);
    }
    const auto named =
        std::ranges::find(fuzzers, value_of(arguments, "--fuzzer=").value_or(""), &Fuzzer::name);
    if (named == fuzzers.end()) {
        fmt::print(stderr, "give --fuzzer=NAME; --list prints the names\n");
        std::exit(2);
    }
    chosen_fuzzer = *named;
    if (const auto directory = value_of(arguments, "--write-seeds=")) {
        write_seeds(*directory);
        std::exit(0);
    }
}

}  // namespace

void check(bool holds, std::string_view what, std::source_location where) {
    if (!holds) {
        fmt::print(stderr, "{}:{}: not so: {}\n", where.file_name(), where.line(), what);
        std::abort();
    }
}

}  // namespace twinpath::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer names these
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    twinpath::fuzz::choose_fuzzer({*argv, static_cast<size_t>(*argc)});
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
    twinpath::fuzz::chosen_fuzzer.run(std::as_bytes(std::span(data, size)));
    return 0;
}
// NOLINTEND(readability-identifier-naming)
