#include "transport/io/spelling.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

#include "transport/io/text.hpp"
#include "transport/io/units.hpp"

namespace twinpath {
namespace {

constexpr size_t kLongestName = 64;
constexpr size_t kShortestFragment = 4;

// Insertions, deletions, replacements and swaps of neighbours.
size_t edit_distance(std::string_view from, std::string_view to) {
    std::vector<size_t> before_last(to.size() + 1);
    std::vector<size_t> last(to.size() + 1);
    std::vector<size_t> row(to.size() + 1);
    std::iota(last.begin(), last.end(), 0);
    for (size_t i = 1; i <= from.size(); ++i) {
        row[0] = i;
        for (size_t j = 1; j <= to.size(); ++j) {
            const size_t replaced = last[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1);
            row[j] = std::min({replaced, last[j] + 1, row[j - 1] + 1});
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
                row[j] = std::min(row[j], before_last[j - 2] + 1);
            }
        }
        before_last.swap(last);
        last.swap(row);
    }
    return last.back();
}

}  // namespace

std::string did_you_mean(std::string_view word, std::span<const std::string> names) {
    const std::string typed = lower_case(word.substr(0, kLongestName));
    const std::string* nearest = nullptr;
    size_t shortest = SIZE_MAX;
    for (const std::string& name : names) {
        const size_t distance = edit_distance(typed, name);
        const bool is_fragment = typed.size() >= kShortestFragment && name.find(typed) != name.npos;
        if (distance < shortest && (is_fragment || distance <= (name.size() + 1) / 3)) {
            nearest = &name;
            shortest = distance;
        }
    }
    return nearest == nullptr ? "" : "; did you mean " + quoted_text(*nearest) + "?";
}

std::string list_of_choices(std::span<const std::string_view> names) {
    std::string list;
    for (size_t place = 0; place < names.size(); ++place) {
        if (place > 0) {
            list += place + 1 < names.size() ? ", " : " or ";
        }
        list += names[place];
    }
    return list;
}

}  // namespace twinpath
