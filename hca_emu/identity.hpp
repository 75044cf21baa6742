#pragma once

#include <string_view>

#include "transport/io/address.hpp"
#include "transport/verbs/types.hpp"

// What the HCA says of itself.
namespace twinpath::emu {

constexpr std::string_view kModel = "Twinpath emulated HCA";
constexpr std::string_view kFirmwareVersion = "1.0.0";

verbs::Guid guid_for(const IpAddress& address);
bool is_twinpath_guid(verbs::Guid guid);

using ConfigurationSpace = std::array<std::byte, 256>;

// A PCI type 0 header, and a vendor-specific capability that holds the GUID.
ConfigurationSpace configuration_space(verbs::Guid guid);

}  // namespace twinpath::emu
