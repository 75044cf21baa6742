#pragma once

#include <source_location>
#include <string_view>
#include <vector>

#include "transport/io/bytes.hpp"

namespace twinpath::fuzz {

using Buffer = std::vector<std::byte>;
using Seeds = std::vector<Buffer>;

struct Fuzzer {
    std::string_view name;
    void (*run)(ConstBytes input);
    // Valid inputs to start from.
    Seeds (*seeds)();
};

std::vector<Fuzzer> message_fuzzers();
std::vector<Fuzzer> rdma_cm_fuzzers();
std::vector<Fuzzer> scsi_fuzzers();
std::vector<Fuzzer> tampering_fuzzers();
std::vector<Fuzzer> nbd_fuzzers();
std::vector<Fuzzer> text_fuzzers();

// Ends the process, which makes libFuzzer keep the input.
void check(bool holds, std::string_view what,
           std::source_location where = std::source_location::current());

inline Buffer join(std::initializer_list<ConstBytes> parts) {
    Buffer whole;
    for (const ConstBytes part : parts) {
        whole.insert(whole.end(), part.begin(), part.end());
    }
    return whole;
}

// Cuts an input into pieces, from the front.
class Reader {
public:
    explicit Reader(ConstBytes input) : rest_(input) {}

    template <WireLayout T>
    std::optional<T> take() {
        return load<T>(take_bytes(sizeof(T)));
    }

    // Fewer if the input ends.
    ConstBytes take_bytes(size_t count) {
        const ConstBytes taken = rest_.first(std::min(count, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }

private:
    ConstBytes rest_;
};

}  // namespace twinpath::fuzz
