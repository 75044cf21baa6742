#include <sys/mman.h>
#include <unistd.h>

#include <vector>

#include "tools/target/backing_store.hpp"
#include "tools/target/store/written_pages.hpp"
#include "transport/io/page_buffer.hpp"

namespace twinpath::target {
namespace {

// Beyond this size, scattered writes must not cost a huge page each. Below it the system decides:
// huge pages are faster, but in a virtual machine each first touch can stall for milliseconds.
constexpr uint64_t kMaxSizeWithHugePages = 4 * kGiB;

// `extent` starts on a page boundary.
void release(Bytes extent, size_t offset, size_t length) {
    static const auto page_size = static_cast<size_t>(sysconf(_SC_PAGESIZE));
    const size_t end = offset + length;
    const size_t first_page = (offset + page_size - 1) / page_size * page_size;
    const size_t last_page = end / page_size * page_size;
    const bool released =
        first_page < last_page &&
        madvise(extent.data() + first_page, last_page - first_page, MADV_DONTNEED) == 0;
    if (released) {
        std::memset(extent.data() + offset, 0, first_page - offset);
        std::memset(extent.data() + last_page, 0, end - last_page);
    } else {
        std::memset(extent.data() + offset, 0, length);
    }
}

class MemoryStore final : public BackingStore {
public:
    explicit MemoryStore(uint64_t seed) : wwid_(Wwid::derived_from(bytes_of(Be64(seed)))) {}

    std::string name() const override { return "memory"; }
    Wwid wwid() const override { return wwid_; }
    uint64_t size() const override { return size_; }
    bool is_read_only() const override { return false; }
    Bytes contents() override { return extents_.front().bytes(); }
    void abandon_requests() override {}

    void submit(StoreRequest& request) override {
        assert(fits_within(request.offset, request.length, size_));
        const ByteRange range{request.offset, request.offset + request.length};
        if (request.operation == StoreOperation::map) {
            written_.find_holes(request);
        } else if (request.operation == StoreOperation::discard) {
            written_.remove(range);
        } else if (request.operation != StoreOperation::read) {
            written_.add(range);
        }
        uint64_t offset = request.offset;
        uint64_t done = 0;
        for (auto extent = extents_.begin(); done < request.length; ++extent) {
            const Bytes bytes = extent->bytes();
            if (offset >= bytes.size()) {
                offset -= bytes.size();
                continue;
            }
            const size_t length = std::min(request.length - done, bytes.size() - offset);
            apply(request, done, bytes, offset, length);
            done += length;
            offset = 0;
        }
        request.on_store_done(StoreResult::ok);
    }

    Result<void> grow(uint64_t size) override {
        if (size <= size_) {
            return {};
        }
        auto extent = PageBuffer::allocate(size - size_);
        TWINPATH_TRY(extent);
        if (size > kMaxSizeWithHugePages) {
            madvise(extent->bytes().data(), extent->bytes().size(), MADV_NOHUGEPAGE);
        }
        extents_.push_back(*std::move(extent));
        written_.grow(size);
        size_ = size;
        return {};
    }

private:
    static void apply(const StoreRequest& request, size_t done, Bytes extent, size_t offset,
                      size_t length) {
        switch (request.operation) {
            case StoreOperation::read:
                copy_bytes(extent.subspan(offset, length), request.data.subspan(done));
                break;
            case StoreOperation::write:
                copy_bytes(request.data.subspan(done, length), extent.subspan(offset));
                break;
            case StoreOperation::discard:
            case StoreOperation::zero:
                release(extent, offset, length);
                break;
            case StoreOperation::flush:
            case StoreOperation::map:
                break;
        }
    }

    Wwid wwid_;
    uint64_t size_ = 0;
    // Growing adds an extent, because an HCA may be reading the earlier ones.
    std::vector<PageBuffer> extents_;
    WrittenPages written_;
};

}  // namespace

Result<std::shared_ptr<BackingStore>> open_memory_store(uint64_t size, uint64_t wwid_seed) {
    if (size == 0) {
        return Error{Errc::invalid_argument,
                     "a memory LUN cannot be empty; give it a size, as in mem:1G"};
    }
    auto store = std::make_shared<MemoryStore>(wwid_seed);
    TWINPATH_TRY(store->grow(size));
    return store;
}

}  // namespace twinpath::target
