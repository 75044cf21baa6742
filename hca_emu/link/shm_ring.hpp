#pragma once

#include <atomic>
#include <memory>

#include "hca_emu/link/link.hpp"
#include "transport/io/file_descriptor.hpp"

// A ring of packets in memory that two processes share, one writing and one reading. Either must
// expect the other to change any byte at any time. So each keeps its own position in private, and
// checks whatever it loads.
namespace twinpath::emu::shm {

constexpr size_t kCacheLine = 64;
constexpr size_t kRingCapacity = kMiB;
constexpr size_t kShortestPacket = 12;  // a BTH
constexpr size_t kLongestPacket = to_underlying(verbs::Mtu::b32768) + 64;

// The start of the file. Positions count bytes, and never wrap.
struct RingHeader {
    alignas(2 * kCacheLine) std::atomic<uint64_t> written;
    alignas(2 * kCacheLine) std::atomic<uint64_t> read;
    // Set by a side before it sleeps, and taken by the other, which then wakes it.
    alignas(2 * kCacheLine) std::atomic<uint32_t> reader_sleeps;
    alignas(2 * kCacheLine) std::atomic<uint32_t> writer_sleeps;
};

// A multiple of any page size.
constexpr size_t kRecordsOffset = 64 * kKiB;
constexpr size_t kRingFileSize = kRecordsOffset + kRingCapacity;

// A record starts on a cache line, with a word that holds the packet's size and this flag.
using RecordWord = uint32_t;
constexpr RecordWord kDamagedRecord = 1U << 31;

// The mapped file. The first records are mapped again after the last, so none is ever split.
class RingMemory {
public:
    static Result<FileDescriptor> create_file();
    // Refuses a file that could shrink, or for any other reason fault when it is touched.
    static Result<RingMemory> map(const FileDescriptor& file);

    RingHeader& header() const { return *reinterpret_cast<RingHeader*>(start_.get()); }
    std::byte* record_at(uint64_t position) const {
        return start_.get() + kRecordsOffset + position % kRingCapacity;
    }

private:
    struct Unmap {
        void operator()(std::byte* start) const;
    };

    std::unique_ptr<std::byte, Unmap> start_;
};

class RingWriter {
public:
    explicit RingWriter(RingMemory memory) : memory_(std::move(memory)) {}

    // Returns false if there is no room. The reader sees the packet after publish().
    bool try_write(const OutboundPacket& packet, size_t size);
    size_t unpublished() const { return written_ - published_; }
    // Returns whether the reader must be woken.
    bool publish();

    // Whether the reader has made enough room to be worth going on.
    bool has_drained() const;
    void set_sleeping(bool sleeping) { memory_.header().writer_sleeps = sleeping ? 1 : 0; }

private:
    RingMemory memory_;
    uint64_t written_ = 0;
    uint64_t published_ = 0;
    uint64_t known_read_ = 0;
};

class RingReader {
public:
    struct Record {
        ConstBytes packet;  // in the shared memory
        bool is_damaged = false;
    };

    explicit RingReader(RingMemory memory) : memory_(std::move(memory)) {}

    bool has_news() const { return memory_.header().written.load() != read_; }
    // Makes what has been published so far available to next().
    void catch_up();
    // Valid until release(). Empty at the end, or if the ring makes no sense.
    std::optional<Record> next();
    bool is_corrupt() const { return is_corrupt_; }

    size_t unreleased() const { return read_ - released_; }
    // Returns whether the writer must be woken.
    bool release();
    void set_sleeping(bool sleeping) { memory_.header().reader_sleeps = sleeping ? 1 : 0; }

private:
    RingMemory memory_;
    uint64_t known_written_ = 0;
    uint64_t read_ = 0;
    uint64_t released_ = 0;
    bool is_corrupt_ = false;
};

}  // namespace twinpath::emu::shm
