#pragma once

#include "tools/lab/recorder.hpp"

namespace twinpath::lab {

// An SVG of faults, states, throughput and latency on one time axis. Its classes get their
// colours from the page.
std::string draw_chart(const Recording& recording);

}  // namespace twinpath::lab
