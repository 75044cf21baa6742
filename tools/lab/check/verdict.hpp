#pragma once

#include "tools/lab/check/checker.hpp"

namespace twinpath::lab {

// What `twinpath check` has to say at its end.
struct CheckVerdict {
    bool passed() const { return result.passed(allow_errors); }

    // "no damage", or "2 lost, 1 stale, 3 I/O errors"
    std::string problems() const;
    std::string headline() const;
    std::string text() const;
    std::string json() const;

    const CheckResult& result;
    uint64_t seed = 0;
    bool allow_errors = false;
    Duration elapsed{};
};

}  // namespace twinpath::lab
