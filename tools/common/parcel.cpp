#include "tools/common/parcel.hpp"

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "transport/io/units.hpp"

namespace twinpath::tools {
namespace {

// Each item is its kind, its name, a NUL, its value and a NUL.
constexpr char kValueItem = 'v';
constexpr char kDescriptorItem = 'd';

struct alignas(cmsghdr) DescriptorRoom {
    std::array<char, CMSG_SPACE(Parcel::kMaxDescriptors * sizeof(int))> bytes{};
};

std::optional<std::string> take_until_nul(std::string_view& text) {
    const size_t end = text.find('\0');
    if (end == std::string_view::npos) {
        return std::nullopt;
    }
    std::string taken(text.substr(0, end));
    text.remove_prefix(end + 1);
    return taken;
}

std::vector<FileDescriptor> descriptors_in(msghdr& message) {
    std::vector<FileDescriptor> descriptors;
    const cmsghdr* header = CMSG_FIRSTHDR(&message);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS) {
        for (size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
            int fd = -1;
            std::memcpy(&fd, CMSG_DATA(header) + at, sizeof(fd));
            descriptors.emplace_back(fd);
        }
    }
    return descriptors;
}

Parcel::Transfer failed_transfer() {
    return errno == EAGAIN ? Parcel::Transfer::would_block : Parcel::Transfer::closed;
}

std::string item_name(const std::string& list, size_t index) {
    return list + '.' + std::to_string(index);
}

}  // namespace

SharedDescriptor share(FileDescriptor descriptor) {
    return descriptor ? std::make_shared<const FileDescriptor>(std::move(descriptor)) : nullptr;
}

Parcel& Parcel::set(const std::string& name, const std::optional<std::string>& value) {
    if (value) {
        assert(value->find('\0') == std::string::npos);
        values_[name] = *value;
    } else {
        values_.erase(name);
    }
    return *this;
}

Parcel& Parcel::set_number(const std::string& name, uint64_t value) {
    return set(name, std::to_string(value));
}

Parcel& Parcel::set_flag(const std::string& name, bool value) {
    return set(name, value ? std::optional<std::string>("") : std::nullopt);
}

Parcel& Parcel::set_descriptor(const std::string& name, SharedDescriptor descriptor) {
    if (descriptor) {
        descriptors_[name] = std::move(descriptor);
    } else {
        descriptors_.erase(name);
    }
    return *this;
}

Parcel& Parcel::set_list(const std::string& name, const std::vector<std::string>& values) {
    for (size_t index = 0; index < values.size(); ++index) {
        set(item_name(name, index), values[index]);
    }
    return set(item_name(name, values.size()), std::nullopt);
}

std::optional<std::string> Parcel::find(const std::string& name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<uint64_t> Parcel::find_number(const std::string& name) const {
    return parse_digits<uint64_t>(text(name));
}

SharedDescriptor Parcel::descriptor(const std::string& name) const {
    const auto found = descriptors_.find(name);
    return found == descriptors_.end() ? nullptr : found->second;
}

std::vector<std::string> Parcel::list(const std::string& name) const {
    std::vector<std::string> values;
    while (std::optional<std::string> value = find(item_name(name, values.size()))) {
        values.push_back(*std::move(value));
    }
    return values;
}

std::string Parcel::encode() const {
    std::string text;
    for (const auto& [name, value] : values_) {
        text.append(1, kValueItem).append(name).append(1, '\0').append(value).append(1, '\0');
    }
    for (const auto& [name, descriptor] : descriptors_) {
        text.append(1, kDescriptorItem).append(name).append(2, '\0');
    }
    return text;
}

std::optional<Parcel> Parcel::decode(std::string_view text,
                                     std::vector<FileDescriptor> descriptors) {
    Parcel parcel;
    size_t descriptors_named = 0;
    while (!text.empty()) {
        const std::optional<std::string> name = take_until_nul(text);
        const std::optional<std::string> value = take_until_nul(text);
        if (value && name->starts_with(kValueItem)) {
            parcel.set(name->substr(1), value);
        } else if (value && name->starts_with(kDescriptorItem) &&
                   descriptors_named < descriptors.size()) {
            parcel.set_descriptor(name->substr(1),
                                  share(std::move(descriptors[descriptors_named++])));
        } else {
            return std::nullopt;
        }
    }
    return parcel;
}

Parcel::Transfer Parcel::send(int socket, int flags) const {
    std::string text = encode();
    assert(!text.empty() && descriptors_.size() <= kMaxDescriptors);
    iovec part{text.data(), text.size()};
    msghdr message{.msg_iov = &part, .msg_iovlen = 1};
    DescriptorRoom room;
    if (!descriptors_.empty()) {
        message.msg_control = room.bytes.data();
        message.msg_controllen = CMSG_SPACE(descriptors_.size() * sizeof(int));
        cmsghdr* header = CMSG_FIRSTHDR(&message);
        header->cmsg_len = CMSG_LEN(descriptors_.size() * sizeof(int));
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        unsigned char* next = CMSG_DATA(header);
        for (const auto& [name, descriptor] : descriptors_) {
            const int fd = descriptor->get();
            std::memcpy(std::exchange(next, next + sizeof(fd)), &fd, sizeof(fd));
        }
    }
    const ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(socket, &message, flags | MSG_NOSIGNAL));
    return sent < 0 ? failed_transfer() : Transfer::done;
}

Parcel::Transfer Parcel::receive(int socket, int flags) {
    std::string text(kMaxSize, '\0');
    iovec part{text.data(), text.size()};
    DescriptorRoom room;
    msghdr message{.msg_iov = &part,
                   .msg_iovlen = 1,
                   .msg_control = room.bytes.data(),
                   .msg_controllen = room.bytes.size()};
    ssize_t size = 0;
    // A reset says that the peer left something unread. What it sent is still to come.
    do {
        size = recvmsg(socket, &message, flags | MSG_CMSG_CLOEXEC);
    } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
    if (size < 0) {
        return failed_transfer();
    }
    text.resize(size);
    std::optional<Parcel> parcel = decode(text, descriptors_in(message));
    if (size == 0 || !parcel || (message.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0) {
        return Transfer::closed;
    }
    *this = *std::move(parcel);
    return Transfer::done;
}

Result<std::pair<FileDescriptor, FileDescriptor>> parcel_channel() {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) < 0) {
        return system_error(errno, "cannot create a socket", "raise the limit on open files");
    }
    return std::pair(FileDescriptor(ends[0]), FileDescriptor(ends[1]));
}

}  // namespace twinpath::tools
