#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/target/backing_store.hpp"
#include "tools/target/store/written_pages.hpp"

namespace twinpath::target {
namespace {

struct UnmapPages {
    void operator()(std::byte* pages) const { munmap(pages, size); }
    size_t size;
};
using MappedPages = std::unique_ptr<std::byte, UnmapPages>;

// The pages are a memfd's, so that they can outlast an exec. Such a page takes memory even if it is
// only read, so those that were never written are not touched.
class MemoryStore final : public BackingStore {
public:
    MemoryStore(FileDescriptor pages, const Wwid& wwid) : pages_(std::move(pages)), wwid_(wwid) {}

    std::string name() const override { return "memory"; }
    Wwid wwid() const override { return wwid_; }
    uint64_t size() const override { return size_; }
    bool is_read_only() const override { return false; }
    Bytes contents() override { return {first_.get(), first_.get_deleter().size}; }
    void abandon_requests() override {}

    bool is_in_place(ByteRange range) const override {
        return written_.end_of_run(range, true) == range.end;
    }

    void submit(StoreRequest& request) override {
        assert(fits_within(request.offset, request.length, size_));
        const ByteRange range{request.offset, request.offset + request.length};
        switch (request.operation) {
            case StoreOperation::read:
                read(range, request.data);
                break;
            case StoreOperation::write:
                written_.add(range);
                copy_bytes(request.data, bytes_in(range));
                break;
            case StoreOperation::discard:
                clear(range);
                written_.remove(range);
                break;
            case StoreOperation::zero:
                clear(range);
                written_.add(range);
                break;
            case StoreOperation::map:
                written_.find_holes(request);
                break;
            case StoreOperation::flush:
                break;
        }
        request.on_store_done(StoreResult::ok);
    }

    Result<void> grow(uint64_t size) override {
        if (size <= size_) {
            return {};
        }
        void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, pages_.get(), 0);
        MappedPages mapping(start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start), {size});
        if (!mapping || ftruncate(pages_.get(), static_cast<off_t>(size)) != 0) {
            const int cause = errno;
            return system_error(cause, "cannot allocate " + std::to_string(size) + " bytes",
                                "ask for less, or raise the limits on memory and file size");
        }
        // A core dump would read every page.
        madvise(start, size, MADV_DONTDUMP);
        (first_ ? grown_ : first_) = std::move(mapping);
        written_.grow(size);
        size_ = size;
        return {};
    }

    bool load_written_pages(ConstBytes saved) { return written_.load(saved); }

    std::optional<MemoryImage> release_memory() override {
        return MemoryImage{std::move(pages_), size_, wwid_, written_.save()};
    }

private:
    Bytes bytes_in(ByteRange range) const {
        return {(grown_ ? grown_ : first_).get() + range.start, range.end - range.start};
    }

    void read(ByteRange range, Bytes data) const {
        for (bool is_written = true; range.start < range.end; is_written = !is_written) {
            const Bytes run = bytes_in({range.start, written_.end_of_run(range, is_written)});
            if (is_written) {
                copy_bytes(run, data);
            } else {
                std::memset(data.data(), 0, run.size());
            }
            data = data.subspan(run.size());
            range.start += run.size();
        }
    }

    void clear(ByteRange range) {
        const Bytes bytes = bytes_in(range);
        if (fallocate(pages_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      static_cast<off_t>(range.start), static_cast<off_t>(bytes.size())) != 0) {
            std::memset(bytes.data(), 0, bytes.size());
        }
    }

    FileDescriptor pages_;
    Wwid wwid_;
    uint64_t size_ = 0;
    // Both start at offset 0. The first stays when the store grows, as an HCA may be reading it.
    MappedPages first_;
    MappedPages grown_;
    WrittenPages written_;
};

}  // namespace

Result<std::shared_ptr<BackingStore>> open_memory_store(uint64_t size, uint64_t wwid_seed) {
    if (size == 0) {
        return Error{Errc::invalid_argument,
                     "a memory LUN cannot be empty; give it a size, as in mem:1G"};
    }
    FileDescriptor pages(memfd_create("twinpath-lun", MFD_CLOEXEC));
    if (!pages) {
        return system_error(errno, "cannot create a memory LUN", "raise the limit on open files");
    }
    return adopt_memory_store({.pages = std::move(pages),
                               .size = size,
                               .wwid = Wwid::derived_from(bytes_of(Be64(wwid_seed)))});
}

Result<std::shared_ptr<BackingStore>> adopt_memory_store(MemoryImage image) {
    auto store = std::make_shared<MemoryStore>(std::move(image.pages), image.wwid);
    TWINPATH_TRY(store->grow(image.size));
    if (image.size == 0 || !store->load_written_pages(image.written_pages)) {
        return Error{Errc::malformed, "its memory is damaged; write its data again"};
    }
    return store;
}

}  // namespace twinpath::target
