#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "transport/io/file_descriptor.hpp"
#include "transport/io/result.hpp"

namespace twinpath::tools {

using SharedDescriptor = std::shared_ptr<const FileDescriptor>;
// Null for one that is not open.
SharedDescriptor share(FileDescriptor descriptor);

// Named values and descriptors, as they pass from one of Twinpath's processes to another. The two
// may be of different versions, so a name keeps its meaning, and one that is missing reads as
// empty.
class Parcel {
public:
    static constexpr size_t kMaxSize = 65536;
    static constexpr size_t kMaxDescriptors = 16;

    // Neither a name nor a value may hold a NUL. Setting nothing, false or null erases the name.
    Parcel& set(const std::string& name, const std::optional<std::string>& value);
    Parcel& set_number(const std::string& name, uint64_t value);
    Parcel& set_flag(const std::string& name, bool value);
    Parcel& set_descriptor(const std::string& name, SharedDescriptor descriptor);
    Parcel& set_list(const std::string& name, const std::vector<std::string>& values);

    std::optional<std::string> find(const std::string& name) const;
    std::string text(const std::string& name) const { return find(name).value_or(""); }
    std::optional<uint64_t> find_number(const std::string& name) const;
    uint64_t number(const std::string& name) const { return find_number(name).value_or(0); }
    bool flag(const std::string& name) const { return values_.contains(name); }
    SharedDescriptor descriptor(const std::string& name) const;
    std::vector<std::string> list(const std::string& name) const;

    // The text names the descriptors in the order of their names.
    std::string encode() const;
    static std::optional<Parcel> decode(std::string_view text,
                                        std::vector<FileDescriptor> descriptors = {});

    enum class Transfer { done, would_block, closed };
    // On a SOCK_SEQPACKET socket. `flags` are those of send(2) and recv(2). Whatever is not a whole
    // parcel counts as the end of the connection.
    Transfer send(int socket, int flags = 0) const;
    Transfer receive(int socket, int flags = 0);

private:
    std::map<std::string, std::string> values_;
    std::map<std::string, SharedDescriptor> descriptors_;
};

// The two ends of a blocking socket for parcels.
Result<std::pair<FileDescriptor, FileDescriptor>> parcel_channel();

}  // namespace twinpath::tools
