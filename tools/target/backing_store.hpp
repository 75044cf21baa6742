#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tools/target/reservation_store.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/intrusive_list.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath {
class EventLoop;
}

namespace twinpath::target {

// The world-wide name of a logical unit: an NAA designator of type 6.
struct Wwid {
    // The same bytes always give the same name.
    static Wwid derived_from(ConstBytes identity);
    // 32 hex digits.
    std::string to_string() const;

    bool operator==(const Wwid&) const = default;

    std::array<uint8_t, 16> naa{};
};

enum class StoreOperation {
    read,
    write,
    flush,    // makes durable all that completed before it was submitted
    discard,  // the range reads as zeros afterwards, and its space is given back if possible
    zero,     // the range reads as zeros afterwards, and keeps its space if possible
};

enum class StoreResult { ok, no_space, io_error };

// It stays in place, and its data untouched, from submit() until on_store_done(). Meanwhile the
// store may use its list hook.
class StoreRequest : public ListHook {
public:
    // May submit the request again.
    virtual void on_store_done(StoreResult result) = 0;

    StoreOperation operation = StoreOperation::read;
    uint64_t offset = 0;
    uint64_t length = 0;
    Bytes data;            // `length` bytes, for a read or a write
    bool durable = false;  // a change completes only once it would survive a power cut

protected:
    ~StoreRequest() = default;
};

// The bytes behind a LUN. Requests in flight together may take effect in any order.
class BackingStore : Pinned {
public:
    virtual ~BackingStore() = default;

    virtual std::string name() const = 0;
    virtual Wwid wwid() const = 0;
    virtual uint64_t size() const = 0;
    virtual bool is_read_only() const = 0;

    // The range must lie within size(). The request may complete inside this call.
    virtual void submit(StoreRequest& request) = 0;
    // Forgets all requests in flight, without completing them. Their data is not touched again.
    virtual void abandon_requests() = 0;

    // Never shrinks. Errc::unsupported where others decide the size, as for a block device.
    virtual Result<void> grow(uint64_t size) = 0;
    // Brings size() up to date with a change made by others.
    virtual Result<void> rescan() { return {}; }

    // The contents from offset 0, as far as reading them in place is as good as a read request.
    // They stay where they are when the store grows.
    virtual Bytes contents() { return {}; }

    // They belong to the medium, so whoever serves it next finds them. At first they are in memory.
    ReservationStore& reservations() const { return *reservations_; }
    // Only while no target has the store.
    void keep_reservations_in(std::unique_ptr<ReservationStore> other) {
        reservations_ = std::move(other);
    }

private:
    std::unique_ptr<ReservationStore> reservations_ = std::make_unique<ReservationStore>();
};

// Sparse: a page takes memory from when it is written until it is discarded. Each seed gives
// another WWID, so pass a random one.
Result<std::shared_ptr<BackingStore>> open_memory_store(uint64_t size, uint64_t wwid_seed);

struct FileStoreOptions {
    // A missing file is created, sparse, with this size. An existing one is left as it is.
    std::optional<uint64_t> create_size;
    bool read_only = false;
};

// A regular file or a block device, locked against other stores. Its WWID is the same whenever it
// is opened, and differs from that of a copy and of a later file at the same path.
Result<std::shared_ptr<BackingStore>> open_file_store(EventLoop& loop, const std::string& path,
                                                      const FileStoreOptions& options = {});

// For TargetOptions::cache_incarnation. File stores are cached by the kernel, which outlives this
// process, so it is derived from the kernel's boot ID.
Result<uint64_t> kernel_cache_incarnation();

}  // namespace twinpath::target
