#pragma once

// Result, Error, Duration, Timer and EventLoop.

#include "transport/io/event_loop_interface.hpp"
