#include "hca_emu/engine.hpp"

namespace twinpath::emu {

verbs::QpNumber Engine::add_queue_pair(QueuePair& queue_pair) {
    constexpr uint64_t kNumberMask = (uint64_t{1} << kQpNumberBits) - 1;
    return static_cast<verbs::QpNumber>(*queue_pairs.insert(&queue_pair) & kNumberMask);
}

void Engine::remove_queue_pair(verbs::QpNumber number) {
    queue_pairs.erase(to_underlying(number));
}

}  // namespace twinpath::emu
