#pragma once

namespace twinpath::exports {

// The whole life of a HelperProcess.
[[noreturn]] void run_helper();

}  // namespace twinpath::exports
