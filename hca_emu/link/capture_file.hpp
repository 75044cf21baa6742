#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hca_emu/wire/icrc.hpp"
#include "transport/io/file_descriptor.hpp"
#include "transport/io/pinned.hpp"

namespace twinpath::emu {

// A pcap of RoCEv2 packets, which several links may share. The IP and UDP headers are
// rebuilt: all that the ICRC covers is as it was on the wire, and TTL and TOS are nominal.
class CaptureFile : Pinned {
public:
    // Replaces the file. A new one is for its owner's eyes only, as packets carry disk data.
    static Result<std::shared_ptr<CaptureFile>> create(const std::string& path);
    // Adds to one that create() made. Several processes may, as each writes whole records.
    static Result<std::shared_ptr<CaptureFile>> join(const std::string& path);
    ~CaptureFile() { flush(); }

    // `payload` is a packet with its ICRC. After a write error, records are discarded.
    void record(const Datagram& datagram, ConstBytes payload);
    void flush();

private:
    CaptureFile(std::string path, FileDescriptor file);
    void append(ConstBytes bytes);
    void write_buffer();

    std::string path_;
    FileDescriptor file_;
    std::vector<std::byte> buffer_;
};

}  // namespace twinpath::emu
