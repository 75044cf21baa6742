#pragma once

#include <infiniband/verbs.h>

#include "transport/io/result.hpp"

namespace twinpath::preload {

// What a queue pair's attributes become by ibv_modify_qp(). Refuses a change of state that there is
// not, and a mask that lacks what the change needs or has what it does not take.
Result<ibv_qp_attr> attributes_after(const ibv_qp_attr& now, ibv_qp_type type,
                                     const ibv_qp_attr& given, int mask);

}  // namespace twinpath::preload
