#pragma once

// The RDMA interface, with its two providers: emu::create_hca() and ibverbs::open_device().

#include <twinpath/event_loop.hpp>

#include "hca_emu/hca.hpp"
#include "hca_emu/link/roce_link.hpp"
#include "transport/ibverbs/provider.hpp"
#include "transport/verbs/context.hpp"
#include "transport/verbs/device.hpp"
