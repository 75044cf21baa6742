#pragma once

#include <string>

#include "transport/io/result.hpp"

// Views of the status JSON, for a terminal.
namespace twinpath::monitor {

Result<std::string> status_text(const std::string& json);
Result<std::string> hca_text(const std::string& json);
Result<std::string> discovery_text(const std::string& json);
Result<std::string> reservation_text(const std::string& json);

}  // namespace twinpath::monitor
