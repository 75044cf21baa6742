#pragma once

#include <gmock/gmock.h>

#include <stdexcept>

#include "transport/io/result.hpp"

namespace twinpath::test {

// The value of a Result. An error ends the test with its message.
template <typename T>
T must(Result<T> result) {  // NOLINT(performance-unnecessary-value-param): moved from, unless void
    if (!result) {
        throw std::runtime_error(result.error().message);
    }
    return *std::move(result);
}

inline void must(const Result<void>& result) {
    if (!result) {
        throw std::runtime_error(result.error().message);
    }
}

// EXPECT_TRUE(fails_with(result, Errc::in_use, "part of the message"))
template <typename T>
testing::AssertionResult fails_with(const Result<T>& result, Errc code,
                                    std::string_view message_part = {}) {
    if (result) {
        return testing::AssertionFailure() << "it succeeded";
    }
    const Error& error = result.error();
    if (error.code != code || error.message.find(message_part) == std::string::npos) {
        return testing::AssertionFailure()
               << "it failed with code " << static_cast<int>(error.code) << ": " << error.message;
    }
    return testing::AssertionSuccess();
}

}  // namespace twinpath::test
