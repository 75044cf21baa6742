#pragma once

#include <boost/intrusive/list.hpp>

namespace twinpath {

// Derive from ListHook to be queued without allocation. An object leaves its list when it is
// destroyed, or by unlink().
using ListHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename T>
using IntrusiveList = boost::intrusive::list<T, boost::intrusive::constant_time_size<false>>;

template <typename T>
T& take_front(IntrusiveList<T>& list) {
    T& first = list.front();
    list.pop_front();
    return first;
}

}  // namespace twinpath
