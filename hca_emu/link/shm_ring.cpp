#include "hca_emu/link/shm_ring.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

namespace twinpath::emu::shm {
namespace {

constexpr size_t kOverhang = 64 * kKiB;
constexpr size_t kMappedSize = kRingFileSize + kOverhang;

constexpr size_t record_size(size_t packet_size) {
    return (sizeof(RecordWord) + packet_size + kCacheLine - 1) / kCacheLine * kCacheLine;
}
static_assert(record_size(kLongestPacket) <= kOverhang);

std::atomic_ref<RecordWord> word_of(std::byte* record) {
    return std::atomic_ref(*reinterpret_cast<RecordWord*>(record));
}

// The caller has just stored its position. The sleeper looks at that after it has set the flag.
bool take_flag(std::atomic<uint32_t>& sleeps) {
    return sleeps.load() != 0 && sleeps.exchange(0) != 0;
}

}  // namespace

Result<FileDescriptor> RingMemory::create_file() {
    FileDescriptor file(memfd_create("twinpath-ring", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (!file || ftruncate(file.get(), kRingFileSize) != 0 ||
        fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
        return system_error(errno, "cannot create shared memory");
    }
    return file;
}

Result<RingMemory> RingMemory::map(const FileDescriptor& file) {
    const int seals = fcntl(file.get(), F_GET_SEALS);
    struct stat status{};
    struct statfs file_system{};
    // Huge pages can be sealed too, but one that is punched out may be impossible to replace.
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(file.get(), &status) != 0 ||
        status.st_size != kRingFileSize || fstatfs(file.get(), &file_system) != 0 ||
        file_system.f_type != TMPFS_MAGIC) {
        return Error{Errc::malformed, "the peer's ring is not sealed memory of the right size"};
    }
    constexpr int kAccess = PROT_READ | PROT_WRITE;
    void* start = mmap(nullptr, kMappedSize, kAccess, MAP_SHARED, file.get(), 0);
    if (start == MAP_FAILED) {
        return system_error(errno, "cannot map shared memory");
    }
    RingMemory memory;
    memory.start_.reset(static_cast<std::byte*>(start));
    if (mmap(memory.start_.get() + kRingFileSize, kOverhang, kAccess, MAP_SHARED | MAP_FIXED,
             file.get(), kRecordsOffset) == MAP_FAILED) {
        return system_error(errno, "cannot map shared memory");
    }
    return memory;
}

void RingMemory::Unmap::operator()(std::byte* start) const {
    munmap(start, kMappedSize);
}

bool RingWriter::try_write(const OutboundPacket& packet, size_t size) {
    assert(size >= kShortestPacket && size <= kLongestPacket);
    const auto has_room = [&] {
        // A position that is ahead of ours makes this huge, so the ring is full.
        return written_ - known_read_ <= kRingCapacity - record_size(size);
    };
    if (!has_room()) {
        known_read_ = memory_.header().read.load(std::memory_order_acquire);
        if (!has_room()) {
            return false;
        }
    }
    std::byte* record = memory_.record_at(written_);
    word_of(record).store(static_cast<RecordWord>(size) | (packet.damaged_bit ? kDamagedRecord : 0),
                          std::memory_order_relaxed);
    Bytes rest(record + sizeof(RecordWord), size);
    for (const ConstBytes piece : packet.pieces) {
        rest = rest.subspan(copy_bytes(piece, rest));
    }
    written_ += record_size(size);
    return true;
}

bool RingWriter::publish() {
    published_ = written_;
    memory_.header().written = written_;
    return take_flag(memory_.header().reader_sleeps);
}

bool RingWriter::has_drained() const {
    return written_ - memory_.header().read.load() <= kRingCapacity * 3 / 4;
}

void RingReader::catch_up() {
    const uint64_t written = memory_.header().written.load(std::memory_order_acquire);
    is_corrupt_ |= written - read_ > kRingCapacity;
    known_written_ = is_corrupt_ ? read_ : written;
}

std::optional<RingReader::Record> RingReader::next() {
    if (read_ == known_written_) {
        return std::nullopt;
    }
    std::byte* record = memory_.record_at(read_);
    const RecordWord word = word_of(record).load(std::memory_order_relaxed);
    const size_t size = word & ~kDamagedRecord;
    if (size < kShortestPacket || size > kLongestPacket ||
        record_size(size) > known_written_ - read_) {
        is_corrupt_ = true;
        return std::nullopt;
    }
    read_ += record_size(size);
    return Record{{record + sizeof(RecordWord), size}, (word & kDamagedRecord) != 0};
}

bool RingReader::release() {
    released_ = read_;
    memory_.header().read = read_;
    return take_flag(memory_.header().writer_sleeps);
}

}  // namespace twinpath::emu::shm
