#include "transport/io/events.hpp"
