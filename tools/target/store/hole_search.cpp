#include "tools/target/store/hole_search.hpp"

#include <unistd.h>

#include <cerrno>

namespace twinpath::target {
namespace {

struct FoundHoles {
    std::vector<ByteRange> holes;
    uint64_t searched_to = 0;
};

// Whatever a seek fails to tell is left out, and so is all beyond the file's end.
FoundHoles seek_holes(int file, ByteRange range, size_t max_holes) {
    FoundHoles found{.searched_to = range.end};
    for (auto next = static_cast<off_t>(range.start); std::cmp_less(next, range.end);) {
        const off_t start = lseek(file, next, SEEK_HOLE);
        if (start < next || std::cmp_greater_equal(start, range.end)) {
            break;
        }
        if (found.holes.size() == max_holes) {
            found.searched_to = start;
            break;
        }
        // Measured first, since a write may extend a file that was cut.
        const off_t length = lseek(file, 0, SEEK_END);
        next = lseek(file, start, SEEK_DATA);
        if (next < 0 && errno == ENXIO) {
            next = length;
        }
        if (next <= start) {
            break;
        }
        found.holes.push_back({static_cast<uint64_t>(start), std::min<uint64_t>(next, range.end)});
    }
    return found;
}

}  // namespace

BackgroundQueue::Job plan_hole_search(const BackingFile& file, StoreRequest& request,
                                      std::function<void()> on_found) {
    const ByteRange range{request.offset, request.offset + request.length};
    const auto found = std::make_shared<FoundHoles>();
    const auto search = [found, range, data = file.data.get(), max_holes = request.max_holes] {
        *found = seek_holes(data, range, max_holes);
        return Result<void>{};
    };
    const auto report = [found, &request, on_found = std::move(on_found)](const Result<void>&) {
        request.holes = std::move(found->holes);
        request.length = found->searched_to - request.offset;
        on_found();
    };
    return {search, report};
}

}  // namespace twinpath::target
