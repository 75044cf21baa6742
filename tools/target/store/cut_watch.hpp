#pragma once

#include <map>

#include "tools/target/file_store.hpp"

namespace twinpath::target {

// Ranges of bytes, kept apart and in order.
class RangeSet {
public:
    bool empty() const { return ends_.empty(); }
    bool overlaps(ByteRange range) const;
    void add(ByteRange range);
    // Returns whether any of it was there.
    bool remove(ByteRange range);
    // Beyond `limit` ranges, the last one covers all the rest.
    std::vector<ByteRange> list(size_t limit) const;

private:
    std::map<uint64_t, uint64_t> ends_;  // by start
};

// Notices that somebody has cut a served file short, and knows which blocks went with it. The
// file's length alone does not tell for long: the next write extends it again, with zeros.
class CutWatch {
public:
    CutWatch(const BackingFile& file, const std::vector<ByteRange>& lost);

    // The store has this size from now on, and the file was just seen to have it too.
    void set_size(uint64_t size);
    // Costs one system call. Returns where the file was cut, if that is news. `in_flight` gives
    // the writes that may or may not have happened yet.
    std::optional<uint64_t> check(const std::function<std::vector<ByteRange>()>& in_flight);
    void note_write(ByteRange range);

    RangeSet& lost() { return lost_; }
    const RangeSet& lost() const { return lost_; }

private:
    uint64_t end_of_old_data(uint64_t length) const;

    const BackingFile& file_;
    uint64_t size_ = 0;
    uint64_t length_ = 0;  // what the file has at least, up to `size_`, unless it has been cut
    std::vector<ByteRange> writes_since_check_;
    RangeSet lost_;
};

}  // namespace twinpath::target
