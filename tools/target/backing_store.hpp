#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/target/reservation_store.hpp"
#include "transport/io/byte_range.hpp"
#include "transport/io/bytes.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/intrusive_list.hpp"
#include "transport/io/pinned.hpp"
#include "transport/io/result.hpp"

namespace twinpath::target {

// The world-wide name of a logical unit: an NAA designator of type 6.
struct Wwid {
    // The same bytes always give the same name.
    static Wwid derived_from(ConstBytes identity);
    // 32 hex digits, or the 33 that status shows, in either case and with or without 0x or naa.
    static Result<Wwid> parse(std::string_view text);
    // 32 hex digits.
    std::string to_string() const;
    // With the designator's type in front, as initiators and status have it.
    std::string as_shown() const { return "3" + to_string(); }

    bool operator==(const Wwid&) const = default;

    std::array<uint8_t, 16> naa{};
};

enum class StoreOperation {
    read,
    write,
    flush,    // makes durable all that completed before it was submitted
    discard,  // gives the range's space back, as far as Unmapping says, and never takes any
    zero,     // the range reads as zeros afterwards, and keeps its space if possible
    map,      // finds holes
};

// What a discard does.
enum class Unmapping {
    nothing,
    leaves_anything,  // as a block device's does
    leaves_zeros,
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
    // For a map, and empty at first. The store lists, in order, parts of the range that it knows
    // to take no space and to read as zeros. If it stops early, it shortens `length`.
    std::vector<ByteRange> holes;
    size_t max_holes = 0;

protected:
    ~StoreRequest() = default;
};

// A memory store that nobody has mapped.
struct MemoryImage {
    FileDescriptor pages;  // a memfd, of which all after `size` is ignored
    uint64_t size = 0;
    Wwid wwid;
    std::vector<std::byte> written_pages;
};

// The bytes behind a LUN. Requests in flight together may take effect in any order.
class BackingStore : Pinned {
public:
    virtual ~BackingStore() = default;

    virtual std::string name() const = 0;
    virtual Wwid wwid() const = 0;
    virtual uint64_t size() const = 0;
    virtual bool is_read_only() const = 0;
    virtual Unmapping unmapping() const { return Unmapping::leaves_zeros; }

    // The range must lie within size(). The request may complete inside this call.
    virtual void submit(StoreRequest& request) = 0;
    // Forgets all requests in flight, without completing them. Their data is not touched again.
    virtual void abandon_requests() = 0;

    // Never shrinks. Errc::unsupported where others decide the size, as for a block device.
    virtual Result<void> grow(uint64_t size) = 0;
    // Takes up growth that others have made. Fails if they have cut the store short.
    virtual Result<void> rescan() { return {}; }
    // Looks at once for damage by others, of which the next request would learn anyway.
    virtual void inspect() {}

    // The contents from offset 0, as far as reading them in place is as good as a read request.
    // They stay where they are when the store grows.
    virtual Bytes contents() { return {}; }
    // Whether this part of contents() can be read without making the store take more space.
    virtual bool is_in_place(ByteRange /*range*/) const { return true; }

    // Only a memory store has one. It takes no request afterwards.
    virtual std::optional<MemoryImage> release_memory() { return std::nullopt; }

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
Result<std::shared_ptr<BackingStore>> adopt_memory_store(MemoryImage image);

}  // namespace twinpath::target
