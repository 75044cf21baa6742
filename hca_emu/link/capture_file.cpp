#include "hca_emu/link/capture_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>

#include "transport/io/files.hpp"
#include "transport/io/log.hpp"
#include "transport/io/text.hpp"

namespace twinpath::emu {
namespace {

constexpr size_t kFlushSize = 256 * kKiB;

// A pcap may be in either byte order; readers tell which from the magic number.
struct FileHeader {
    Be32 magic = 0xa1b23c4d;  // times are in nanoseconds
    Be16 major_version = 2;
    Be16 minor_version = 4;
    Reserved<8> reserved{};
    Be32 longest_record = 256 * kKiB;
    Be32 link_type = 101;  // raw IPv4 or IPv6
};
static_assert(sizeof(FileHeader) == 24);

struct RecordHeader {
    Be32 seconds;
    Be32 nanoseconds;
    Be32 captured_length;
    Be32 original_length;
};
static_assert(sizeof(RecordHeader) == 16);

RecordHeader stamp(size_t length) {
    const Duration time = std::chrono::system_clock::now().time_since_epoch();
    return {static_cast<uint32_t>(time / 1s), static_cast<uint32_t>((time % 1s).count()),
            static_cast<uint32_t>(length), static_cast<uint32_t>(length)};
}

// pcap in either byte order and with either unit of time, or pcapng.
bool is_capture(const std::string& path) {
    constexpr std::array<uint32_t, 5> kMagicNumbers{0xa1b23c4d, 0x4d3cb2a1, 0xa1b2c3d4, 0xd4c3b2a1,
                                                    0x0a0d0d0a};
    const Result<std::string> start = read_file(path, sizeof(Be32), "cannot read the capture");
    return start && std::ranges::count(kMagicNumbers,
                                       load<Be32>(text_bytes(*start)).value_or(Be32{}).get()) > 0;
}

}  // namespace

Result<std::shared_ptr<CaptureFile>> CaptureFile::create(const std::string& path) {
    struct stat status{};
    if (stat(path.c_str(), &status) == 0 && S_ISFIFO(status.st_mode)) {
        return Error{Errc::invalid_argument,
                     quoted_text(path) + " is a pipe, whose reader could stall I/O; name a file"};
    }
    if (S_ISBLK(status.st_mode) || (status.st_size > 0 && !is_capture(path))) {
        return Error{Errc::invalid_argument,
                     quoted_text(path) + " exists and is no capture; remove it, or name another"};
    }
    FileDescriptor file(
        open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!file) {
        const int cause = errno;
        return system_error(cause, "cannot create the capture " + quoted_text(path),
                            "name a file in a directory that you can write to");
    }
    std::shared_ptr<CaptureFile> capture(new CaptureFile(path, std::move(file)));
    capture->append(bytes_of(FileHeader{}));
    capture->write_buffer();
    return capture;
}

Result<std::shared_ptr<CaptureFile>> CaptureFile::join(const std::string& path) {
    FileDescriptor file(open(path.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC));
    if (!file) {
        const int cause = errno;
        return system_error(cause, "cannot add to the capture " + quoted_text(path));
    }
    return std::shared_ptr<CaptureFile>(new CaptureFile(path, std::move(file)));
}

CaptureFile::CaptureFile(std::string path, FileDescriptor file)
    : path_(std::move(path)), file_(std::move(file)) {
    buffer_.reserve(kFlushSize);
}

void CaptureFile::record(const Datagram& datagram, ConstBytes payload) {
    assert(payload.size() >= kIcrcSize);
    const size_t packet_size = payload.size() - kIcrcSize;
    UdpHeader udp = UdpHeader::around(datagram, packet_size);
    const size_t most_needed = sizeof(RecordHeader) + sizeof(Ipv6Header) + udp.length.get();

    if (buffer_.size() + most_needed > kFlushSize) {
        write_buffer();
    }
    if (!file_) {
        return;
    }
    if (datagram.source.address.is_v4()) {
        Ipv4Header ip = Ipv4Header::around(datagram, packet_size);
        ip.type_of_service = datagram.traffic_class;
        ip.checksum = internet_checksum({bytes_of(ip)});
        append(bytes_of(stamp(ip.total_length.get())));
        append(bytes_of(ip));
    } else {
        constexpr unsigned kFlowLabelBits = 20;
        Ipv6Header ip = Ipv6Header::around(datagram, packet_size);
        ip.version_class_and_flow =
            ip.version_class_and_flow.get() | uint32_t{datagram.traffic_class} << kFlowLabelBits;
        udp.checksum =
            internet_checksum({bytes_of(ip.source), bytes_of(ip.destination), bytes_of(udp.length),
                               bytes_of(Be16(ip.next_header)), bytes_of(udp), payload});
        append(bytes_of(stamp(sizeof(ip) + udp.length.get())));
        append(bytes_of(ip));
    }
    append(bytes_of(udp));
    append(payload);
}

void CaptureFile::flush() {
    write_buffer();
}

void CaptureFile::append(ConstBytes bytes) {
    buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void CaptureFile::write_buffer() {
    if (file_ && !write_all(file_.get(), buffer_)) {
        const int cause = errno;
        const Error error = system_error(cause, "cannot write the capture " + quoted_text(path_),
                                         "capturing has stopped, and I/O goes on");
        log::write(log::Level::warning, error.message);
        file_.close();
    }
    buffer_.clear();
}

}  // namespace twinpath::emu
