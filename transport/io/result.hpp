#pragma once

#include <cassert>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

namespace twinpath {

enum class Errc {
    invalid_argument,
    invalid_state,
    invalid_handle,  // closed, or owned by another context or HCA
    permission_denied,
    not_found,
    in_use,
    exhausted,
    unsupported,
    malformed,
    unreachable,
    rejected,
    timed_out,
    io_error,
};

// An expected failure. The message is written for the user: the cause, then the next step.
struct Error {
    Errc code;
    std::string message;
};

// "<action>: <strerror>", followed by "; <next_step>" if there is one.
Error system_error(int error_number, std::string_view action, std::string_view next_step = {});

template <typename T>
class [[nodiscard]] Result {
public:
    template <typename U = T>
        requires std::is_convertible_v<U&&, T>
    Result(U&& value) : state_(std::in_place_index<0>, std::forward<U>(value)) {}
    Result(Error error) : state_(std::in_place_index<1>, std::move(error)) {}

    explicit operator bool() const { return state_.index() == 0; }

    T& operator*() & { return std::get<0>(state_); }
    const T& operator*() const& { return std::get<0>(state_); }
    T&& operator*() && { return std::get<0>(std::move(state_)); }
    T* operator->() { return &**this; }
    const T* operator->() const { return &**this; }

    const Error& error() const { return std::get<1>(state_); }

private:
    std::variant<T, Error> state_;
};

template <>
class [[nodiscard]] Result<void> {
public:
    Result() = default;
    Result(Error error) : error_(std::move(error)) {}

    explicit operator bool() const { return !error_.has_value(); }

    const Error& error() const {
        assert(error_.has_value());
        return *error_;
    }

private:
    std::optional<Error> error_;
};

}  // namespace twinpath

// Returns the error of a failed Result from the enclosing function.
#define TWINPATH_TRY(expression)                   \
    do {                                           \
        if (auto&& tried = (expression); !tried) { \
            return tried.error();                  \
        }                                          \
    } while (false)

// Moves the value of a Result into `variable`, or returns its error from the enclosing function.
#define TWINPATH_ASSIGN(variable, expression) \
    do {                                      \
        auto&& assigned = (expression);       \
        TWINPATH_TRY(assigned);               \
        (variable) = *std::move(assigned);    \
    } while (false)
