#include "tools/target/host/memory_bequest.hpp"

#include "tools/target/host/lun_files.hpp"
#include "transport/io/files.hpp"

namespace twinpath::target {
namespace {

// The file is the data, the map of written pages, a ReservationRecord, and this. The record's
// version is that of the whole.
struct MemoryFooter {
    Be64 data_size;
    Be64 map_size;
};

bool read_at(const FileDescriptor& file, uint64_t offset, Bytes bytes) {
    return std::cmp_equal(pread(file.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)),
                          bytes.size());
}

}  // namespace

Result<FileDescriptor> bequeath_memory(MemoryImage image, const ReservationState& reservations) {
    const std::string record =
        text_of(ReservationRecord{.wwid = image.wwid, .state = reservations});
    const MemoryFooter footer{image.size, image.written_pages.size()};
    const int fd = image.pages.get();
    if (lseek(fd, static_cast<off_t>(image.size), SEEK_SET) < 0 ||
        !write_all(fd, image.written_pages) || !write_all(fd, text_bytes(record)) ||
        !write_all(fd, bytes_of(footer))) {
        return system_error(errno, "cannot hand its memory over", "write its data again");
    }
    return std::move(image.pages);
}

Result<std::shared_ptr<BackingStore>> inherit_memory(FileDescriptor file) {
    const Error unreadable{Errc::malformed,
                           "this version cannot take over its memory; write its data again"};
    const off_t footer_offset =
        lseek(file.get(), -static_cast<off_t>(sizeof(MemoryFooter)), SEEK_END);
    MemoryFooter footer;
    if (footer_offset < 0 ||
        !read_at(file, footer_offset, std::as_writable_bytes(std::span(&footer, 1))) ||
        !fits_within(footer.data_size.get(), footer.map_size.get(), footer_offset)) {
        return unreadable;
    }
    MemoryImage image{.size = footer.data_size.get()};
    image.written_pages.resize(footer.map_size.get());
    const uint64_t record_offset = image.size + image.written_pages.size();
    std::string text(std::min<uint64_t>(footer_offset - record_offset, kMaxLunFileSize), '\0');
    if (!read_at(file, image.size, image.written_pages) ||
        !read_at(file, record_offset, std::as_writable_bytes(std::span(text)))) {
        return unreadable;
    }
    const Result<ReservationRecord> record = parse_reservation_record(text);
    if (!record || !record->state) {
        return unreadable;
    }
    image.pages = std::move(file);
    image.wwid = record->wwid;
    Result<std::shared_ptr<BackingStore>> store = adopt_memory_store(std::move(image));
    TWINPATH_TRY(store);
    (*store)->keep_reservations_in(std::make_unique<ReservationStore>(*record->state));
    return store;
}

}  // namespace twinpath::target
