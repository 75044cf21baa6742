#pragma once

#include "transport/io/result.hpp"

namespace twinpath::monitor {

// An answer to "status", in Prometheus's text format.
Result<std::string> metrics_text(const std::string& status_json);

}  // namespace twinpath::monitor
