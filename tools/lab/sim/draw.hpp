#pragma once

#include <initializer_list>

#include "transport/io/random.hpp"
#include "transport/io/time.hpp"

namespace twinpath::sim {

// Draw at most once among the arguments of a call: compilers evaluate them in different orders,
// and a seed must mean the same everywhere.
template <typename T>
T pick(Random& random, std::initializer_list<T> choices) {
    return choices.begin()[random.below(choices.size())];
}

inline Duration up_to(Random& random, Duration most) {
    return Duration(random.below(most.count() + 1));
}

}  // namespace twinpath::sim
